"""What a generated driver calls. A `Run` queues work at once; a `Recording` keeps it."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ad_compiler.codegen.cuda.library import TILE
from ad_compiler.codegen.cuda.maps import EARLIEST
from ad_compiler.codegen.cuda.tuning import (
    ELEMENTS_PER_UPDATE,
    GUESSED_ROOM,
    MAP_SCRATCH,
    ROOM_GROWTH,
    SMALLEST_FACTORISED,
)
from ad_compiler.primitives.complexes import as_complex
from ad_compiler.primitives.core import PRIMITIVES
from ad_compiler.runtime import reports
from ad_compiler.runtime.cuda import memory, proofs, routines
from ad_compiler.runtime.cuda.device import Array, Command, Device, Kernel, error_of
from ad_compiler.runtime.cuda.memory import Address, Block, Pool
from ad_compiler.runtime.cuda.programs import Dense

# A graph reuses none of its temporaries before it has this many bytes of them.
GRAPH_SLACK = 1 << 28
# A map proves itself on so many of its iterations.
PROOF_ITERATIONS = 4
# And a product on these m, n and k.
PROOF_EXTENTS = 24, 40, 16

Matrix = tuple[Address, int, int]  # its first element, and its two strides
# The length of the arrays, those that are written with their dtypes, and the other arguments.
Update = tuple[int, Sequence[tuple[Address, str]], Sequence[int]]

_SOLVED: tuple[str, ...] = ("lu_factor", "lu_solve", "lu_determinant", "solve_triangular")
_SOLVED += ("cholesky", "tried_cholesky", "cholesky_adjoint")


class Run:
    def __init__(self, device: Device) -> None:
        self.device, self.status, self.report = device, device.status, device.report
        self.empty: Callable[[int], Block] = device.pool.empty
        self.queued = 0
        self.has_waited = False

    def queue(self, function: Callable[..., None], arguments: Any, written: Any, read: Any) -> None:
        self.queued += 1
        function(*arguments)

    def launch(self, kernel: Kernel, blocks: int, written: Any, others: Any) -> None:
        if blocks > 0:
            blocks, words = min(blocks, self.device.most_blocks), [*map(int, (*written, *others))]
            arguments = kernel.function, blocks, kernel.threads, words
            self.queue(self.device.launch, arguments, written, others)

    def copy(self, target: Address, source: Address, nbytes: int) -> None:
        self.queue(self.device.copy, (int(target), int(source), nbytes), [target], [source])

    def sequence(self, expected: int) -> memory.Sequence:
        return memory.Sequence(self, expected)

    def read(self, address: Address, dtype: Any, shape: Any = ()) -> Array:
        self.has_waited = True
        self.device.download(array := np.empty(shape, dtype), address)
        self.device.settle()
        return array

    def display(self, number: int, values: Sequence[Any]) -> None:
        reports.display(self.device.messages[number - 1].template, self._typed(number, values))

    def fail(self, number: int, values: Sequence[Any]) -> NoReturn:
        raise error_of(self.device.messages[number - 1], self._typed(number, values))

    def _typed(self, number: int, values: Sequence[Any]) -> list[Any]:
        """A message's values, once it is certain that no earlier check has failed."""
        self.read(self.status, np.int64)
        message = self.device.messages[number - 1]
        given = zip(values, message.types, strict=True)
        typed = [x if kind.shape else np.array(x).astype(kind.dtype)[()] for x, kind in given]
        return as_complex(typed, message.pairs)

    def apart(self) -> Run:
        """For a proof, which is no part of the program."""
        return Run(self.device)

    def both_ways(self, work: Callable[[Run], None]) -> list[Callable[[], None]]:
        """Functions that do some work at once, and as a graph."""

        def replayed() -> None:
            work(recording := Recording(self.device))
            self.device.replay(graph := self.device.graph(recording.commands))
            self.device.synchronize()
            del graph

        return [lambda: work(self.apart()), replayed]

    def vendor(self, name: str, attrs: Any, *arrays: Sequence[Any]) -> None:
        op: Any = PRIMITIVES[name]
        operands, results = ([*map(Dense.of, each)] for each in arrays)
        routines.perform(self, routines.Call(op, attrs, operands, results))

    def _solver(self, name: str, arrays: Sequence[Dense]) -> Any:
        """All the routines on one matrix get the same answer, as its LU factors need."""
        if name not in _SOLVED or arrays[0].shape[-1] < SMALLEST_FACTORISED:
            return None
        solver = arrays[0].dtype == np.float64 and arrays[0].nbytes and self.device.solver
        is_on = solver and proofs.holds(
            self.device, solver, lambda: solver.proves_itself(self.apart())
        )
        return solver if is_on else None

    def routine(self, name: str, attrs: Any, failure: int | None, arrays: Sequence[Any]) -> None:
        """One that has no kernel runs in cuSOLVER or on the host.

        `arrays` describe its operands, and then its result.
        """
        *operands, (result, dtype, shape) = arrays
        op: Any = PRIMITIVES[name]
        self.read(self.status, np.int64)  # an earlier failure must not be taken for this one's
        solver = self._solver(name, described := [*map(Dense.of, arrays)])
        try:
            with np.errstate(all="ignore"):
                if solver and solver.perform(self, name, described, attrs):
                    return
                value = op.evaluate(*(self.read(*x) for x in operands), **attrs)
        except op.raises:
            assert failure is not None
            raise error_of(self.device.messages[failure - 1], []) from None
        self.device.upload(result, np.asarray(np.broadcast_to(value, shape), dtype, order="C"))

    def choose(
        self,
        kernel: Kernel,
        at_once: Callable[[int], None],
        in_turn: Callable[[int], None],
        count: int,
        is_wide: bool,
        changed: Sequence[tuple[Address, str]],
    ) -> None:
        """Run a parallel map, which changes the given arrays."""

        def agrees() -> bool:
            state, few = (self.queued, self.has_waited), min(count, PROOF_ITERATIONS)
            verdict = proofs.agree(
                self.device, lambda: in_turn(few), [lambda: at_once(few)], changed
            )
            self.queued, self.has_waited = state
            return verdict

        if count > 0:
            is_used = count > 1 and is_wide and proofs.holds(self.device, kernel.text, agrees)
            (at_once if is_used else in_turn)(count)

    def table(self, rows: Sequence[Sequence[int]]) -> Block:
        words = np.array(rows, np.int64)
        self.device.upload(block := self.device.pool.empty(words.nbytes), words)
        return block

    def updates(self, alone: Kernel, together: Kernel | None, rows: Sequence[Update]) -> None:
        """Run one element-wise kernel on each of several sets of arrays."""

        def agrees() -> bool:
            few, run = sorted(rows, key=lambda row: row[0])[:PROOF_ITERATIONS], self.apart()
            ways = self.both_ways(lambda each: each._updates_at_once(together, few))
            changed = [array for _, written, _ in few for array in written]
            return proofs.agree(self.device, lambda: run.updates(alone, None, few), ways, changed)

        if together and proofs.holds(self.device, together.text, agrees):
            return self._updates_at_once(together, rows)
        for length, written, others in rows:
            blocks = -(-length // alone.threads)
            self.launch(alone, blocks, [x for x, _ in written], [self.status, *others])

    def _updates_at_once(self, kernel: Any, rows: Sequence[Update]) -> None:
        written = [[x for x, _ in arrays] for _, arrays, _ in rows]
        table = self.table([[*own, *row[2]] for own, row in zip(written, rows, strict=True)])
        share = ELEMENTS_PER_UPDATE * kernel.threads * len(rows)
        blocks = min(sum(row[0] for row in rows) // share + 1, self.device.most_blocks)
        words = [int(self.status), int(table)]
        arguments = kernel.function, (blocks, len(rows)), kernel.threads, words
        read = [self.status, *(x for row in rows for x in row[2])]
        self.queue(self.device.launch, arguments, [*itertools.chain(*written)], read)

    def map_threads(self, count: int, room: int, is_exact: bool) -> int:
        room += 0 if is_exact else GUESSED_ROOM
        most = min(self.device.most_blocks * self.device.threads, MAP_SCRATCH // max(room, 1))
        return max(min(count, most), 1)

    def map(
        self,
        kernel: Kernel,
        reporter: Kernel | None,
        count: int,
        threads: int,
        room: int,
        is_exact: bool,
        written: Sequence[Address],
        others: Sequence[Any],
    ) -> None:
        """Where data decides the room that a thread needs, a guess is tried, and then a larger."""
        room += 0 if is_exact else GUESSED_ROOM
        blocks = [] if is_exact else list({x.root: x.block for x in written}.values())
        copies = [self.empty(block.nbytes) for block in blocks]
        for block, copy in zip(blocks, copies, strict=True):
            self.copy(copy, block, block.nbytes)
        while True:
            width = max(min(threads, MAP_SCRATCH // max(room, 1)), 1)
            shape = (scratch := self.empty(width * room)), room, width, count
            words = [*map(int, (self.status, *written, *others, *shape))]
            arguments = kernel.function, -(-threads // kernel.threads), kernel.threads, words
            changed = [*written, scratch, *[self.status] * bool(reporter)]
            self.queue(self.device.launch, arguments, changed, [self.status, *others])
            if is_exact or self.read(self.status, np.int64, 2)[EARLIEST] <= count:
                break
            self.device.clear_status()
            for block, copy in zip(blocks, copies, strict=True):
                self.copy(block, copy, block.nbytes)
            room *= ROOM_GROWTH
        if reporter:
            self.launch(reporter, 1, [self.status], [self.report, *shape])

    def product(
        self,
        kernel: Kernel,
        dtypes: tuple[str, str],
        batch: Sequence[tuple[int, int, int, int]],
        extents: tuple[int, int, int],
        matrices: Sequence[Matrix],
        accumulate: bool,
        is_callers: bool,
    ) -> None:
        """`batch` has a count and a stride in each matrix for each axis. `dtypes` are those of the
        operands and of the result.

        cuBLAS ignores the status word, so it never writes to an array that `is_callers`.
        """
        work = kernel, dtypes, batch, extents, matrices, accumulate
        blas = None if is_callers else self.device.blas
        if not blas or np.dtype(dtypes[0]).itemsize > 2:
            return self._product(blas, *work)
        if proofs.holds(self.device, dtypes, lambda: self._proves_product(kernel, dtypes)):
            try:
                return self._product(blas, *work)
            except blas.error as error:  # it refuses a call before it writes anything
                self.device.verdicts[dtypes] = proofs.warn(f"raised {error!r}")
        self._product(None, *work)

    def _proves_product(self, kernel: Kernel, dtypes: tuple[str, str]) -> bool:
        (m, n, k), run = PROOF_EXTENTS, self.apart()
        matrices = []
        for seed, shape in enumerate([(m, k), (k, n), (m, n)]):
            array = proofs.noise((2, *shape), np.dtype(dtypes[seed // 2]), seed)
            self.device.upload(block := run.empty(array.nbytes), array)
            matrices.append((block, shape[1], 1))
        work = kernel, dtypes, [(2, m * k, k * n, m * n)], PROOF_EXTENTS, matrices, False
        ways = self.both_ways(lambda each: each._product(self.device.blas, *work))
        changed = [(matrices[2][0], dtypes[1])]
        return proofs.agree(self.device, lambda: run._product(None, *work), ways, changed)

    def _product(
        self,
        blas: Any,
        kernel: Kernel,
        dtypes: tuple[str, str],
        batch: Sequence[tuple[int, int, int, int]],
        extents: tuple[int, int, int],
        matrices: Sequence[Matrix],
        accumulate: bool,
    ) -> None:
        (m, n, k), itemsizes = extents, [np.dtype(x).itemsize for x in (dtypes[0], *dtypes)]
        axes = sorted([(1, 0, 0, 0), (1, 0, 0, 0), *batch], key=lambda axis: axis[0])
        if not (m and n and axes[0][0]):
            return
        call = blas and blas.planned(dtypes, axes[-1], extents, matrices)
        looped = axes[:-1] if call else axes[:-2]
        for indices in itertools.product(*(range(axis[0]) for axis in looped)):
            a, b, c = (
                first.shifted(
                    itemsizes[p - 1] * sum(i * x[p] for i, x in zip(indices, looped, strict=True))
                )
                for p, (first, _, _) in enumerate(matrices, 1)
            )
            if call:
                space = blas.workspace()
                arguments = int(a), int(b), int(c), accumulate, int(space)
                self.queue(call, arguments, [c, space], [a, b])
                continue
            outer, inner = axes[-2:]
            steps = [(outer[p], inner[p], *x[1:]) for p, x in enumerate(matrices, 1)]
            tiles = outer[0] * inner[0] * -(-m // TILE) * -(-n // TILE)
            others = self.status, a, b, outer[0], inner[0], m, n, k, accumulate
            self.launch(kernel, tiles, [c], [*others, *itertools.chain(*steps)])

    def argsort(self, merge: Kernel, result: Address, keys: Address, rows: int, n: int) -> None:
        passes = max((n - 1).bit_length(), 1)
        orders = [result, self.empty(8 * rows * n)]
        for done in range(passes):
            target, source = orders if (passes - done) % 2 else orders[::-1]
            others = self.status, keys, source, rows, n, 1 << done
            self.launch(merge, -(-rows * n // merge.threads), [target], others)


class Recording(Run):
    """Each command follows only those whose memory it shares, so that the others overlap."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.blocks: list[Block] = []  # the graph's own, for as long as it lives
        self.commands: list[Command] = []
        self.empty = Pool(functools.partial(_reserved, device, self.blocks), GRAPH_SLACK).empty
        self._writer: dict[int, int] = {}
        self._readers: dict[int, list[int]] = collections.defaultdict(list)
        self._ancestors: list[int] = []  # of each command, as bits

    def queue(self, function: Callable[..., None], arguments: Any, written: Any, read: Any) -> None:
        written, read = (
            {x.root for x in each if isinstance(x, Address)} for each in (written, read)
        )
        earlier = {self._writer[root] for root in written | read if root in self._writer}
        earlier.update(*(self._readers.pop(root, ()) for root in written))
        implied = functools.reduce(operator.or_, (self._ancestors[k] for k in earlier), 0)
        self._ancestors.append(implied | sum(1 << k for k in earlier))
        self._writer |= dict.fromkeys(written, len(self.commands))
        for root in read - written:
            self._readers[root].append(len(self.commands))
        after = sorted(k for k in earlier if not implied >> k & 1)
        self.commands.append(Command(function, arguments, after))

    def table(self, rows: Sequence[Sequence[int]]) -> Block:
        self.blocks.append(super().table(rows))
        return self.blocks[-1]


def _reserved(device: Device, blocks: list[Block], nbytes: int) -> int:
    blocks.append(device.pool.empty(nbytes))
    return blocks[-1].root
