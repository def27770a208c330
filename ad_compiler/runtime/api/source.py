"""`source`: the generated code of a function, for reading."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ad_compiler.codegen.readable.module import Readable, readable
from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import get_attribute
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.regions.barriers import Crossing
from ad_compiler.frontend.state.values import StagedParameter
from ad_compiler.ir.nodes import JVP, VJP, Block
from ad_compiler.ir.types import is_differentiable
from ad_compiler.runtime.api import page
from ad_compiler.runtime.api.gradients import Linearisation, staged_form
from ad_compiler.runtime.backends.compile_lock import compiling
from ad_compiler.runtime.jit.compiled import Compiled, backend_for, name_of
from ad_compiler.runtime.objects import context
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.pipeline import Calls


class Source:
    """`forward` and `adjoint` are NumPy; `str()` a module that runs, `lowered` numba's input."""

    def __init__(self, code: Readable, lower: Callable[[], str]) -> None:
        self._code, self._lower = code, lower
        self.forward, self.adjoint = code.forward, code.adjoint

    @functools.cached_property
    def lowered(self) -> str:
        with compiling():
            return self._lower()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the module to a `.py` file, or the page that Jupyter shows to an `.html` file."""
        path = Path(path)
        if path.suffix not in (".py", ".html"):
            raise ValueError(f"the source is saved as a .py or an .html file, not as {path.name!r}")
        read = {each.file for origin in self._code.captions.values() for each in origin.chain()}
        if path.exists() and any(os.path.exists(file) and path.samefile(file) for file in read):
            raise ValueError(f"{path} holds the function itself; save its source elsewhere")
        is_page = path.suffix == ".html"
        text = page.document(path.stem, self._repr_html_()) if is_page else str(self)
        path.write_text(text, encoding="utf-8")

    def annotated(self, columns: Sequence[str], notes: Mapping[page.Place, page.Note]) -> str:
        """The page, with figures beside the user's lines."""
        return page.fragment(self.forward, self.adjoint, self._code.captions, columns, notes)

    def _repr_html_(self) -> str:
        return self.annotated((), {})

    def __str__(self) -> str:
        return self._code.text

    __repr__ = __str__


@staged_form
def _with_all_gradients(
    machine: Machine, fn: Any, weights: Any, /, *args: Any, **kwargs: Any
) -> Any:
    def has_floats(value: Any) -> bool:
        leaves = derivatives.Leaves(machine, value, derivatives.is_differentiable).items
        return any(is_differentiable(leaf.dtype) for leaf in leaves)

    trained = tuple(
        w
        for w in weights
        if isinstance(w, StagedParameter) and get_attribute(machine, w, "requires_grad")
    )
    positions = [position for position, value in enumerate(args) if has_floats(value)]
    try:
        call = Linearisation(machine, fn, args, kwargs, positions, trained, False)
    except Crossing:  # nobody asked for this gradient, so none is shown
        return machine.call(fn, args, kwargs)
    return call.outputs.value, call.gradients(call.ones())


def _has_derivative(body: Block) -> bool:
    return any(node.op in (VJP, JVP) for node in remove_dead_code(body).walk())


def source(f: Any, /, *example_args: Any, **example_kwargs: Any) -> Source:
    """The code that `f` compiles to for arguments like these. Nothing is run.

    If `f` takes no derivative itself, the adjoint is that by its float arguments and its
    trainable Parameters.
    """
    if not callable(f):
        raise TypeError(f"source takes a function or a Cell, not {type(f).__name__}")
    compiled = f if isinstance(f, Compiled) else Compiled(f)
    program, job = compiled.job(example_args, example_kwargs)
    if program.failure is not None:
        raise program.failure
    shown, name = job, name_of(f)
    if not _has_derivative(job.body) and program.results.outputs:
        weights = tuple(entry.example for entry in job.inputs if entry.stable)
        _, shown = Compiled(f, ((_with_all_gradients, weights),)).job(example_args, example_kwargs)
        name = f"{name}_value_and_grad" if _has_derivative(shown.body) else name
    with compiling():
        body = shown.differentiated(Calls.ALL).body
        code = readable(body, name, remove_dead_code, shown.constant_names)
    backend = backend_for(context.chosen_device(compiled._options.get("device")))
    return Source(code, lambda: backend.lowered_source(job))
