"""What libraries take from inside MindSpore to check and to initialise their layers."""

import importlib

import numpy as np
import pytest


@pytest.fixture(params=["module", "class"])
def validator(mindspore, request):
    module = importlib.import_module("mindspore._checkparam")
    return module.Validator if request.param == "class" else module


def test_a_check_returns_its_value(validator):
    assert validator.check_positive_int(3, "depth") == 3
    assert validator.check_non_negative_float(0.0, "decay") == 0
    assert validator.check_float_range(0.0, 0, 1, validator.INC_LEFT, "rate") == 0
    assert validator.check_int(2, [1, 2], validator.IN, "rank") == 2
    assert validator.check_value_type("shape", (1,), [tuple, list]) == (1,)
    assert validator.check("a", 2, "b", 1, validator.GT) == 2


def test_a_failed_check_names_the_argument(validator):
    for error, call in [
        (ValueError, lambda: validator.check_positive_int(0, "depth")),
        (TypeError, lambda: validator.check_positive_int(True, "depth")),
        (TypeError, lambda: validator.check_positive_float(1, "depth")),
        (ValueError, lambda: validator.check_positive_float(np.inf, "depth")),
        (ValueError, lambda: validator.check_float_range(1.0, 0, 1, validator.INC_LEFT, "depth")),
        (ValueError, lambda: validator.check_positive_int_sequence((1, -1), "depth")),
        (ValueError, lambda: validator.check_string("c", ["a", "b"], "depth")),
    ]:
        with pytest.raises(error, match="`depth`"):
            call()


def test_a_decorator_checks_the_types_of_arguments(validator):
    @validator.args_type_check(depth=int, name=(str, bytes))
    def build(depth, name=None):
        return depth

    assert build(2, None) == build(depth=2, name="a") == 2
    with pytest.raises(TypeError, match="`name`"):
        build(2, 3)


def test_a_registered_initialiser_is_found_by_name(mindspore):
    module = importlib.import_module("mindspore.common.initializer")

    @module._register("all_sevens")
    class Sevens(module.Initializer):
        def _initialize(self, arr):
            arr[...] = 7

    assert [module.initializer(x, (1,)).item() for x in ("sevens", "all_sevens")] == [7, 7]


def test_multi_dot(mindspore):
    ones = [mindspore.ops.ones(shape) for shape in [(1, 2), (2, 3), (3,)]]
    assert importlib.import_module("mindspore.numpy").multi_dot(ones).tolist() == [6]
