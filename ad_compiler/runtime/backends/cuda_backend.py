"""Running a program on the device. From its second call with the same sizes, it is one graph."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.codegen.cuda.driver import Lowered, cuda_source
from ad_compiler.codegen.cuda.tuning import BLOCK_THREADS
from ad_compiler.codegen.kernels.lowering import lower
from ad_compiler.frontend.guards.access_paths import Input
from ad_compiler.ir.nodes import Block, Function, type_of
from ad_compiler.ir.types import DType, Type, is_floating
from ad_compiler.runtime.backends import progress
from ad_compiler.runtime.backends.aliasing import write_back
from ad_compiler.runtime.backends.compile_lock import compiling
from ad_compiler.runtime.backends.lowering_cache import remembered
from ad_compiler.runtime.backends.protocol import CallSite, Interface, Job, adjoint_job, adjoints_of
from ad_compiler.runtime.cuda import programs
from ad_compiler.runtime.cuda.arrays import DeviceArray
from ad_compiler.runtime.cuda.memory import Address
from ad_compiler.runtime.cuda.planning import recorded
from ad_compiler.runtime.cuda.run import Run
from ad_compiler.runtime.objects import context
from ad_compiler.tracer.array import Concrete
from ad_compiler.transforms.autodiff.saturation import is_open
from ad_compiler.transforms.pipeline import Calls, optimised

ALL_OFFERS = ("bfloat16", "float16", "attention", "convolution")
MOST_GRAPHS = 8
MOST_GRAPH_COMMANDS = 20_000
MOST_REMEMBERED_SIZES = 256


class _Graph(NamedTuple):
    """It reads `inputs` and writes `outputs`, which every call copies to and from."""

    executable: Any
    held: Sequence[Address]
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    memory: Any


def lowered(
    body: Block, inputs: Sequence[Input], threads: int = BLOCK_THREADS, offers: Collection[str] = ()
) -> tuple[Lowered, list[int]]:
    """The source, and the positions of the parameters that it takes. Parameters come first."""
    flat = optimised(body, on_gpu=True, offers=offers)
    entries = dict(zip(flat.params, inputs, strict=False))
    # A float travels as an array, so that one graph serves all its values.
    arrays = {param for param in flat.params if is_floating(param.type.dtype)}
    arrays.update(param for param, entry in entries.items() if entry.is_array)
    stable = [param for param, entry in entries.items() if entry.stable]
    order = list(dict.fromkeys([*stable, *flat.params]))
    result = cuda_source(lower(flat, arrays), order, threads)
    positions = [flat.params.index(param) for param in result.inputs]
    for k, kind in enumerate(body.params[position].type for position in positions):
        if kind.is_complex:
            result.array_dtypes[k] = kind.dtype
    for k, kind in enumerate(map(type_of, body.results)):
        if kind.is_complex:
            result.outputs[k] = result.outputs[k]._replace(type=Type(kind.dtype, (0,) * kind.rank))
    return result, positions


def _lowered_once(
    job: Job, threads: int, offers: tuple[str, ...]
) -> tuple[Lowered, list[int], Interface]:
    def lower_job() -> tuple[Lowered, list[int], Interface]:
        body = job.differentiated(Calls.NONE, offers).body
        progress.reach("optimising")
        interface = Interface.of(body)
        return *lowered(body, job.inputs, threads, offers), interface

    if job.debugs_nans:  # its messages have the variables' names
        job = job.differentiated(Calls.NONE)
    kinds = [(entry.is_array, entry.stable) for entry in job.inputs]
    return remembered(job.body, ("cuda", threads, offers, kinds, job.is_differentiated), lower_job)


class CudaProgram:
    """Every call is inlined, so that the small work on both sides of it shares a launch."""

    has_machine_code = True

    def __init__(self, job: Job) -> None:
        self.adjoints: dict[int, Function] = {}
        self.device = device = context.gpu()
        if not job.is_differentiated and is_open(job.body):  # the disk has no adjoint
            job = job.differentiated(Calls.NONE, device.offers)
            self.adjoints = adjoints_of(job.body)
        self._adjoint_programs: dict[Function, CudaProgram] = {}
        self.lowered, self.positions, self.interface = _lowered_once(
            job, device.threads, device.offers
        )
        progress.reach("making kernels")
        self._graphs: dict[Any, _Graph] = {}
        self._arrived: list[Any] = []  # Parameters of which the host may have kept a view
        self._seen: dict[Any, bool] = {}  # whether a run with these sizes could have been a graph
        device.programs.add(self)
        with device.active():
            compiles = device.compiles
            self._entry = programs.loaded(device, self.lowered)
            self.from_disk = bool(self.lowered.kernels) and device.compiles == compiles
            self._constants = [self._given(x, x.dtype) for x in self.lowered.constants]

    @classmethod
    def lowered_source(cls, job: Job) -> str:
        """It needs no GPU, so it is for one that has all the libraries."""
        return _lowered_once(job, BLOCK_THREADS, ALL_OFFERS)[0].source

    def write_call(self, site: CallSite) -> None:
        constant, results = site.constant, list(enumerate(self.interface.results))
        for position in filter(site.is_written, site.varying):
            site.lines += site.writing_guards(position, site.texts[position])
        values = "".join(f"{site.texts[k]}, " for k in self.positions[len(site.held) :])
        plain = {k for k, kind in results if kind.is_value and f"o{k}" in site.on_host}
        arguments = f"current[3], ({values}), {constant(plain)}, {site.waits}"
        names = ", ".join(f"o{k}" for k, _ in results)
        site.lines.append(f"[{names}] = {constant(self)}.call({arguments})")
        for k, adjoint in self.adjoints.items():
            site.lines.append(f"o{k} = o{k}, {constant(self)}, {constant(adjoint)}")

    def pull(self, adjoint: Function, saved: Any, cotangents: Sequence[Any]) -> list[Any]:
        with compiling():
            if adjoint not in self._adjoint_programs:
                self._adjoint_programs[adjoint] = CudaProgram(adjoint_job(adjoint))
        program = self._adjoint_programs[adjoint]
        given = [saved, *(part for array in cotangents for part in (*array.shape, array))]
        return program.call((), [given[k] for k in program.positions], ())

    def forget_graphs(self) -> None:
        self._graphs.clear()

    def hold(self, *parameters: Concrete) -> tuple[Address, ...]:
        """Move Parameters to the device, if they are not there."""
        with self.device.active():
            for parameter in parameters:
                data: Any = parameter._data
                if not (isinstance(data, DeviceArray) and data.device is self.device):
                    parameter._data = DeviceArray.adopting(self.device, np.asarray(data))  # type: ignore[assignment]
            self._arrived = [parameter._data for parameter in parameters]
            return tuple(each.on_device() for each in self._arrived)

    def _is_resident(self, value: Any) -> bool:
        return type(value) is DeviceArray and value.is_away and value.device is self.device

    def _given(self, value: Any, dtype: DType | None, place: Any = None) -> Any:
        """An input as the driver takes it: in `place`, if that is given."""
        if dtype is None:
            return value
        if self._is_resident(value):
            block = value.on_device()
            if place is not None:
                self.device.copy(place, block, value.nbytes)
            return block if place is None else place
        array = np.asarray(value, dtype, order="C")
        place = self.device.pool.empty(array.nbytes) if place is None else place
        self.device.upload(place, array)
        return place

    def call(
        self,
        held: tuple[Address, ...],
        values: Sequence[Any],
        wanted: Collection[int],
        waits: bool = False,
    ) -> list[Any]:
        """`values` are the inputs after `held`. The `wanted` outputs are brought to the host.

        Unless the call `waits`, it may return before a failure on the device is known.
        """
        device, dtypes = self.device, self.lowered.array_dtypes[len(held) :]
        sizes = tuple(
            x if dtype is None else getattr(x, "shape", ())
            for x, dtype in zip(values, dtypes, strict=True)
        )
        with device.active():
            device.raise_if_failed()
            graph = self._graphs.get(sizes)
            if graph is None or graph.held != held:
                graph = self._recorded(sizes, held, values) if self._seen.get(sizes) else None
            places = graph.inputs if graph else [None] * len(values)
            written = [k - len(held) for k in self.lowered.written if k >= len(held)]
            on_host = (k for k in written if not self._is_resident(values[k]))
            before = {k: np.array(values[k], dtypes[k], order="C") for k in on_host}
            sent = (before.get(k, value) for k, value in enumerate(values))
            inputs = list(map(self._given, sent, dtypes, places))
            try:
                outputs = self._replayed(graph) if graph else self._run(sizes, held, inputs)
            finally:
                for k in written:
                    self._return(values[k], inputs[k], before.get(k))
                arrived, self._arrived = self._arrived, []
                for each in filter(DeviceArray.is_viewed, arrived):
                    each.on_host()
            if graph and (waits or before):
                device.synchronize()
                device.settle()
            return [x.on_host() if k in wanted else x for k, x in enumerate(outputs)]

    def _return(self, given: Any, place: Address, before: Any) -> None:
        """Pass on what the program wrote to one of its arguments."""
        if before is not None:
            self.device.download(after := np.empty_like(before), place)
            write_back(given, before, after)
            return
        if place is not given.block:
            self.device.copy(given.block, place, given.nbytes)
        if given.is_viewed():
            given.on_host()

    def _run(self, sizes: Any, held: Sequence[Address], inputs: Sequence[Any]) -> list[Any]:
        run = Run(self.device)
        outputs = self._entry(run, *held, *inputs, *self._constants)
        self.device.synchronize()
        self.device.settle()  # first, so that a call which failed is not replayed without waiting
        kinds = [output.type for output in self.lowered.outputs]
        if all(kind.is_value for kind in kinds) and not self.lowered.takes_sequence:
            if len(self._seen) >= MOST_REMEMBERED_SIZES:
                self._seen.clear()
            self._seen[sizes] = not run.has_waited and 0 < run.queued <= MOST_GRAPH_COMMANDS
        return [
            self._result(block, shape, output.type.dtype, not output.is_known)
            if output.type.is_value
            else block
            for (block, shape), output in zip(outputs, self.lowered.outputs, strict=True)
        ]

    def _result(self, block: Address, shape: Any, dtype: DType, is_shared: bool) -> DeviceArray:
        shape = shape[:-1] if dtype.kind == "c" else shape
        if is_shared:
            nbytes = math.prod(shape) * dtype.itemsize
            block, source = self.device.pool.empty(nbytes), block
            self.device.copy(block, source, nbytes)
        return DeviceArray(self.device, block, shape, dtype)

    def _recorded(self, sizes: Any, held: Sequence[Address], values: Sequence[Any]) -> _Graph:
        self._graphs.pop(sizes, None)
        if len(self._graphs) >= MOST_GRAPHS:
            oldest = next(iter(self._graphs))
            del self._graphs[oldest]
            self._seen[oldest] = False
        dtypes = self.lowered.array_dtypes[len(held) :]

        def work(run: Run) -> tuple[list[Any], Any]:
            inputs = [
                x if dtype is None else run.empty(math.prod(shape) * dtype.itemsize)
                for x, shape, dtype in zip(values, sizes, dtypes, strict=True)
            ]
            return inputs, self._entry(run, *held, *inputs, *self._constants)

        recording, (inputs, outputs) = recorded(self.device, work)
        executable = self.device.graph(recording.commands)
        self._graphs[sizes] = graph = _Graph(executable, held, inputs, outputs, recording.blocks)
        return graph

    def _replayed(self, graph: _Graph) -> list[Any]:
        self.device.replay(graph.executable)
        return [
            self._result(block, shape, output.type.dtype, True)
            for (block, shape), output in zip(graph.outputs, self.lowered.outputs, strict=True)
        ]
