"""Running a program as machine code."""

from __future__ import annotations

import collections
import ctypes
import functools
import math
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ad_compiler.codegen.cpu.driver import Lowered, formatted, native_source
from ad_compiler.codegen.kernels.lowering import lower
from ad_compiler.codegen.kernels.steps import Kernels, Message, Output
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Block, Function, Node, Var
from ad_compiler.ir.origin import explained
from ad_compiler.ir.types import INDEX, INT64, DType, Type, is_floating
from ad_compiler.primitives import callouts, helpers, memory, messages, views
from ad_compiler.primitives.collectives import DTYPES, OPERATIONS
from ad_compiler.primitives.complexes import as_complex
from ad_compiler.runtime import native, reports
from ad_compiler.runtime.backends import progress
from ad_compiler.runtime.backends.compile_lock import compiling
from ad_compiler.runtime.backends.host_calls import HostCalls
from ad_compiler.runtime.backends.lowering_cache import remembered
from ad_compiler.runtime.backends.protocol import CallSite, Interface, Job, adjoint_job, adjoints_of
from ad_compiler.runtime.native.layout import ALL_REDUCE, FETCH, HOST_TABLES
from ad_compiler.transforms.autodiff.saturation import is_open
from ad_compiler.transforms.pipeline import Calls, optimised


def _is_read_in_part(param: Var, body: Block) -> bool:
    """If so, a dense copy may cost far more than the call. Otherwise it pays for itself."""

    def takes_part(node: Node) -> bool:
        shrinks = node.op is views.index and node.result.type.shape != param.type.shape
        return shrinks or (node.op is memory.gather and node.operands[0] is param)

    users = (node for node in body.walk() if param in node.operands)
    return param.type.is_value and all(map(takes_part, users))


def lowered(
    job: Job, instrument: Callable[[Kernels], None] = lambda _: None
) -> tuple[Lowered, list[int], Interface]:
    """The source, and the positions of the parameters in its table. Parameters come first."""
    body = job.differentiated(Calls.REPEATED).body
    progress.reach("optimising")
    interface, body = Interface.of(body), optimised(body)
    positions = {param: k for k, param in enumerate(body.params)}
    entries = list(zip(body.params, job.inputs, strict=False))
    gapped = (x for x, entry in entries if entry.has_gaps and _is_read_in_part(x, body))
    strided = [x for x in gapped if not interface.parameters[positions[x]].is_complex]
    instrument(kernels := lower(body, [x for x, entry in entries if entry.is_array], strided))
    stable = [param for param, entry in entries if entry.stable]
    result = native_source(kernels, list(dict.fromkeys([*stable, *body.params])))
    for k in (k for k, kind in enumerate(interface.results) if kind.is_complex):
        (_, shape, _), is_known = result.outputs[k]
        result.outputs[k] = Output(Type(interface.results[k].dtype, shape[:-1]), is_known)
    return result, [positions[param] for param in result.inputs], interface


def _lowered_once(job: Job) -> tuple[Lowered, list[int], Interface]:
    if job.debugs_nans:  # its messages have the variables' names
        job = job.differentiated(Calls.REPEATED)
    kinds = [(entry.is_array, entry.stable, entry.has_gaps) for entry in job.inputs]
    return remembered(job.body, (kinds, job.is_differentiated), lambda: lowered(job))


def copied_block(address: int, shape: Sequence[int], dtype: DType) -> np.ndarray[Any, Any]:
    array = np.empty(shape, dtype)
    ctypes.memmove(array.ctypes.data, int(address), math.prod(shape) * dtype.itemsize)
    return array


# Residuals live in a context of their own, as long as the caller keeps them. A few such contexts
# are then kept for reuse, so that a training loop does not ask the system for its tape each step.
_spare_contexts: collections.deque[native.Context] = collections.deque(maxlen=2)


class _Residuals:
    """A context for one forward call, and then the address of its bundle."""

    def __init__(self) -> None:
        try:
            self.context = _spare_contexts.pop()
        except IndexError:
            self.context = native.Context()
        self.address = 0
        weakref.finalize(self, _recycle, self.context).atexit = False


def _is_array(cotangent: Any) -> bool:
    return bool(cotangent.ndim) or cotangent.dtype.kind == "c"


def _recycle(context: native.Context) -> None:
    context.reset()
    _spare_contexts.append(context)


def _values(message: Message, context: native.Context) -> list[Any]:
    words, values = context.words.tolist(), []
    for kind in message.types:
        first, *shape = words[: 1 + kind.rank]
        del words[: 1 + kind.rank]
        number = np.int64(first).view(np.float64 if is_floating(kind.dtype) else np.int64)
        values.append(
            copied_block(first, shape, kind.dtype) if shape else number.astype(kind.dtype)
        )
    return as_complex(values, message.pairs)


class NativeProgram:
    has_machine_code = True

    def __init__(self, job: Job) -> None:
        self.adjoints: dict[int, Function] = {}
        if not job.is_differentiated and is_open(job.body):  # the disk has no adjoint
            job = job.differentiated(Calls.REPEATED)
            self.adjoints = adjoints_of(job.body)
        self.lowered, self.positions, self.interface = self.prepared(job)
        progress.reach("making machine code")
        module = native.load(self.lowered.source)
        self.module, self.entry, self.from_disk = module, module.entry, module.from_disk
        self._adjoint_programs: dict[Function, NativeProgram] = {}
        self._host_calls = HostCalls(self.lowered.host_calls)

    def prepared(self, job: Job) -> tuple[Lowered, list[int], Interface]:
        return _lowered_once(job)

    @classmethod
    def lowered_source(cls, job: Job) -> str:
        return formatted(_lowered_once(job)[0].source)

    def hold(self, *parameters: Any) -> bytes:
        arrays = (np.asarray(parameter._data) for parameter in parameters)
        return struct.pack(f"{len(parameters)}q", *map(id, arrays))

    def write_call(self, site: CallSite) -> None:
        site.make_dense(but=list(map(self.lowered.parameters.index, self.lowered.strided)))
        lowered, constant, lines = self.lowered, site.constant, site.lines
        words, codes = [], ""
        for position in self.positions[len(site.held) :]:
            text, is_array = site.texts[position], position in site.varying
            words.append(f"id({text})" if is_array else text)
            is_float = not is_array and is_floating(self.interface.parameters[position].dtype)
            codes += "d" if is_float else "q"
        words += [str(id(array)) for array in lowered.constants]
        names = dict(zip(lowered.parameters, site.texts, strict=True))
        for k, (kind, is_known) in enumerate(lowered.outputs):
            dtype, shape, _ = kind if is_known else INDEX.with_shape((memory.words_of(kind),))
            extents = "".join(f"{sizes.spell(extent, names.__getitem__)}, " for extent in shape)
            lines.append(f"o{k} = empty(({extents}), {constant(dtype)})")
            words.append(f"id(o{k})")
        table = f"{constant(struct.Struct(codes.ljust(len(words), 'q')).pack)}({', '.join(words)})"
        table = f"current[3] + {table}" if site.held else table
        if self.interface.keeps_residuals:
            lines.append(f"context = (residuals := {constant(_Residuals)}()).context")
        else:
            lines.append(f"context = {constant(native.thread_context)}()")
        lines += [f"{constant(self)}.listen(context)"] * lowered.calls_python
        lines += [f"status = {constant(self.entry)}(context.address, {table})", *site.afterwards]
        lines.append(f"if status: {constant(self)}.fail(context, status)")
        reported = {k: kind for k, (kind, is_known) in enumerate(lowered.outputs) if not is_known}
        for k, kind in reported.items():
            extents = f"o{k}[1:{1 + kind.rank}].tolist()"
            value = f"{constant(copied_block)}(o{k}[0], {extents}, {constant(kind.dtype)})"
            if not kind.is_value:
                lines.append(f"residuals.address = int(o{k}[0])")
                value = f"residuals, {constant(self)}, {constant(self.adjoints[k])}"
            lines.append(f"o{k} = {value}")
        lines += ["context.reset()"] * (bool(reported) and not self.interface.keeps_residuals)

    def pull(self, adjoint: Function, saved: _Residuals, cotangents: Sequence[Any]) -> list[Any]:
        if adjoint not in self._adjoint_programs:
            with compiling(), progress.shown(adjoint.name):
                self._adjoint_programs.setdefault(adjoint, NativeProgram(adjoint_job(adjoint)))
        given = [saved.address]
        for array in cotangents:
            given += [*array.shape, id(array) if _is_array(array) else array.item()]
        return self._adjoint_programs[adjoint]._run(given)

    def _run(self, given: Sequence[Any]) -> list[Any]:
        """A call without a launcher. `given` has a word of the table for each parameter."""
        lowered, context = self.lowered, native.thread_context()
        known = dict(zip(lowered.parameters, given, strict=True))
        extent: Any = functools.partial(sizes.substitute, lookup=known.get)
        results = [
            np.empty(tuple(map(extent, kind.shape)), kind.dtype)
            if is_known
            else np.empty(memory.words_of(kind), INT64)
            for kind, is_known in lowered.outputs
        ]
        words = [given[k] for k in self.positions]
        words += map(id, (*lowered.constants, *results))
        codes = "".join("d" if isinstance(word, float) else "q" for word in words)
        self.listen(context)
        if status := self.entry(context.address, struct.pack(codes, *words)):
            self.fail(context, status)
        for k, (kind, is_known) in enumerate(lowered.outputs):
            if not is_known:
                first, *shape = results[k][: 1 + kind.rank].tolist()
                results[k] = copied_block(first, shape, kind.dtype)
        context.reset()
        return results

    def listen(self, context: native.Context) -> None:
        """Let the program print, communicate and call plain Python."""
        context.callback = functools.partial(self._serve, weakref.proxy(context))

    def _serve(self, context: native.Context, index: int) -> None:
        if index >= HOST_TABLES:
            return self._host_calls.run(index - HOST_TABLES)
        if index == FETCH:
            address, position = context.words[:2].tolist()
            result = callouts.external_result(position)
            ctypes.memmove(address, result.ctypes.data, result.nbytes)
            return None
        if index != ALL_REDUCE:
            message = self.lowered.displays[index]
            return reports.display(message.template, _values(message, context))
        address, count, dtype, operation = context.words[:4].tolist()
        memory = (ctypes.c_byte * (count * DTYPES[dtype].itemsize)).from_address(address)
        helpers.all_reduce(np.frombuffer(memory, DTYPES[dtype]), OPERATIONS[operation])

    def fail(self, context: native.Context, status: int) -> NoReturn:
        error = context.take_exception()
        if error is None:
            message = self.lowered.failures[status - 1]
            assert message.error is not None
            text = messages.render(message.template, _values(message, context))
            error = explained(message.error, text, message.full_origin())
        context.reset()
        if isinstance(error, MemoryError):
            context.trim()
        raise error
