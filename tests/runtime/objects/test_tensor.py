"""Tensors and Parameters: their dtypes, and when they share memory."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor


def test_python_values_take_mindspores_dtypes_and_arrays_keep_theirs():
    made = [Tensor(1), Tensor(1.0), Tensor([True]), Tensor(np.ones(1)), Parameter(1)]
    assert [x.dtype for x in made] == [ad.int64, ad.float32, ad.bool_, ad.float64, ad.int32]


def test_what_is_copied_and_what_is_shared():
    array = np.zeros(1)
    copied, shared = Tensor(array), Tensor.from_numpy(array)
    alias, owner = Tensor(shared), Parameter(shared)
    alias.asnumpy()[0] = 1
    assert [x.item() for x in (array, shared, copied, owner)] == [1, 1, 0, 0]


def test_a_tensor_does_not_keep_the_rules_of_an_ndarray_subclass():
    class Marked(np.ndarray):
        pass

    array = np.zeros(2).view(Marked)
    data = Tensor.from_numpy(array).asnumpy()
    assert type(data) is np.ndarray and np.shares_memory(data, array)


def test_only_a_parameter_is_augmented_in_place():
    for kind, expected in [(Tensor, 1), (Parameter, 3)]:
        alias = x = kind(1.0)
        x += 2
        assert (x.item(), alias.item()) == (3, expected)


@pytest.mark.parametrize("init", [ad.initializer.Normal, np.ones_like])
def test_an_initialiser_that_fills_nothing_is_refused(init):
    with pytest.raises(TypeError, match="fills an array in place"):
        Tensor(shape=(2,), init=init)
    assert Tensor(shape=(2,), init=lambda x: np.add(x, 1, out=x)).tolist() == [1, 1]


def test_set_data_keeps_the_shape_and_the_dtype():
    parameter = Parameter(np.zeros(2, np.float16), "w")
    earlier = parameter.asnumpy()
    assert parameter.set_data(np.ones(2)).dtype == ad.float16
    assert (parameter.tolist(), earlier.tolist()) == ([1, 1], [0, 0])
    with pytest.raises(ValueError, match=r"w has shape \(2,\)"):
        parameter.set_data(np.ones(3))


def test_numpy_functions_see_the_data_and_its_operators_give_tensors():
    x = Tensor([1.0, 4.0])
    assert type(np.sqrt(x)) is np.ndarray
    assert type(np.ones(2) - x) is Tensor
    assert (np.ones(2) - x).tolist() == [0, -3]
    assert f"{x.sum():.1f} {x}" == "5.0 [1. 4.]"


def test_a_tensor_that_only_describes_an_input_has_no_values():
    placeholder = Tensor(shape=[None, 3], dtype=ad.float32)
    assert placeholder.shape == (None, 3)
    with pytest.raises(ValueError, match="only a shape"):
        placeholder.asnumpy()


def test_text_is_not_a_tensor():
    with pytest.raises(TypeError, match="holds numbers, not <U1"):
        Tensor(["a"])
