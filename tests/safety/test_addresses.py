"""Native code is given addresses, so memory that is replaced between calls must not be used again.

`tests/frontend/guards/test_staleness.py` has the changes that need another compile.
"""

import types

import numpy as np
import pytest

import ad_compiler as ad

X = np.array([0.5, -1.5, 2.0])


def _moved(state):
    """The same ndarray, with its data elsewhere."""
    state.table.resize(1 << 16, refcheck=False)
    state.table.resize(3, refcheck=False)
    state.table[0] = 7


CHANGES = {
    "the storage of a Parameter": lambda state: state.weight.set_data(X * 3),
    "the content of a Parameter": lambda state: state.weight.__setitem__(1, 9.0),
    "a loaded checkpoint": lambda state: ad.load_param_into_net(
        state.cell, {"weight": ad.Parameter(X * 4, name="weight")}
    ),
    "the content of a captured array": lambda state: state.table.fill(5),
    "the address of a captured array": _moved,
    "a captured array, for a view with gaps": lambda state: setattr(
        state, "table", np.arange(6.0)[::-2]
    ),
    "a captured array, for the argument itself": lambda state: setattr(state, "table", X),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_native_gradient_sees(change, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    cell = ad.nn.Cell()
    cell.weight = ad.Parameter(np.ones(3), name="weight")
    state = types.SimpleNamespace(cell=cell, weight=cell.weight, table=np.full(3, 2.0))
    gradient = ad.grad(lambda x: (cell.weight * x * state.table).sum())
    assert gradient(X).tolist() == [2, 2, 2]
    CHANGES[change](state)
    expected = cell.weight.asnumpy() * state.table
    assert gradient(X).tolist() == expected.tolist() != [2, 2, 2]
