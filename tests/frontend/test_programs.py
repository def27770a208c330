"""Programs in many styles agree with plain Python in values, side effects and gradients."""

import types

import numpy as np
import pytest
from frontend.agreement import check_program
from frontend.programs import (
    aliasing,
    control,
    functions,
    keyed,
    objects,
    sequences,
    standard_library,
)

POINTS = [
    np.array([0.71, -0.43, 1.27, 1.93, -1.19, 0.37]),
    np.array([-0.83, 0.59, -0.21, 1.11, 0.47, -1.63]),
]
# Another length makes the length a run-time value.
LONGER = np.array([1.37, 0.91, -0.67, 0.23, 1.57, -0.31, 0.79, -1.41])

PROGRAMS = {
    name: function
    for module in (aliasing, control, functions, keyed, objects, sequences, standard_library)
    for name, function in vars(module).items()
    if isinstance(function, types.FunctionType) and function.__module__ == module.__name__
    if not name.startswith("_")
}


@pytest.fixture(autouse=True)
def verified(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    check_program(PROGRAMS[name], [*POINTS, LONGER])


def several(x):
    return (
        sequences.edit_distance_table(x)
        + sequences.stack_of_arrays(x)
        + sequences.monotone_stack(x)
        + functions.recursion_with_nonlocal_state(x)
    )


def test_as_machine_code():
    check_program(several, [LONGER], backend="numba")
