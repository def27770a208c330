"""Lists of Tensors that a compiled loop has appended to, whose length is known only at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import lists
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import grown
from ad_compiler.library.barriers import marking
from ad_compiler.library.conversion import asarray
from ad_compiler.tracer.array import F, Kind
from ad_compiler.tracer.staging import NeedsConstant, require


class RunTimeList:
    """What an operation is given for such a list. Other functions get its items as one array."""

    def __init__(self, machine: Machine, items: list[Any]) -> None:
        self._machine, self._items = machine, items

    def joined(self, join: Callable[..., Any], axis: Any) -> Any:
        """The Tensor that `np.stack` or `np.concatenate` makes of the items."""
        is_filled = lists.length(self._items) > 0
        require(is_filled, ValueError, "need at least one Tensor to join", implicit=False)
        with marking(False):
            return asarray(self._machine.call(join, (self._items, axis)), Kind.TENSOR)

    def __iter__(self) -> NoReturn:
        """Have the loop that filled the list unrolled, if it can be."""
        raise NeedsConstant(
            "this operation needs a list whose length is known at compile time",
            "Call it on each Tensor inside the loop.",
        )


# What an operation that goes through a nest of Tensors takes for a sequence.
SEQUENCES = (list, tuple, RunTimeList)


def pass_run_time_lists(function: F) -> F:
    """Have compiled code give `function` a `RunTimeList` for each such list, within tuples too."""

    def without_form(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    @form(function)
    def call(machine: Machine, /, *args: Any, **kwargs: Any) -> Any:
        def marked(value: Any) -> Any:
            if grown(value):
                return RunTimeList(machine, value)
            return tuple(map(marked, value)) if type(value) is tuple else value

        named = {name: marked(value) for name, value in kwargs.items()}
        return machine.call(without_form, marked(args), named)

    return function
