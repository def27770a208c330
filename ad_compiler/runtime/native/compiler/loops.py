"""What LLVM is told about each loop.

Left alone, it unrolls an inner loop of up to 64 constant trips and then vectorises the outer one
with gathers, which is slow to compile and slow to run.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from llvmlite import ir

from .types import I32

# From this many constant trips, the vectors are best laid along the loop and not across it...
FILLS_A_VECTOR = 8
# ...and from this many, or with none left over, they are best made before it is unrolled.
STAYS_A_LOOP = 16

# Only a short body gains from interleaving. To interleave, LLVM 22 follows every path through what
# it could not hoist, which for a few nested polynomials takes many minutes.
LONGEST_INTERLEAVED = 80
_LENGTH_OF_A_CALL = 40

# Unrolling a loop of unknown length doubles its compile time and gains nothing on modern cores.
_NO_RUNTIME_UNROLLING = "llvm.loop.unroll.runtime.disable"


def _length(block: ir.Block) -> int:
    """In instructions, once the functions that it calls are inlined."""
    calls = (each for each in block.instructions if isinstance(each, ir.CallInstr))
    inlined = sum(not call.callee.name.startswith("llvm.") for call in calls)
    return len(block.instructions) + inlined * _LENGTH_OF_A_CALL


def loop_metadata(
    module: ir.Module,
    blocks: Mapping[int, ir.Block],
    ends: Mapping[int, int],
    trips: Mapping[int, int],
) -> Iterator[tuple[int, Any]]:
    """The `llvm.loop` node of each loop, by the label of its first block.

    `ends` has the label of a loop's last block, and `trips` its trip count if that is constant.
    """
    plain = module.add_metadata([_NO_RUNTIME_UNROLLING])
    lengths = {label: _length(block) for label, block in blocks.items()}
    for first, last in ends.items():
        hints: list[list[Any]] = []
        if any(first < inner <= last and n >= FILLS_A_VECTOR for inner, n in trips.items()):
            hints.append(["llvm.loop.vectorize.width", I32(1)])
        length = sum(n for label, n in lengths.items() if first <= label <= last)
        if length > LONGEST_INTERLEAVED or any(first < inner <= last for inner in ends):
            hints.append(["llvm.loop.interleave.count", I32(1)])
        stays = trips.get(first, 0) >= STAYS_A_LOOP or trips.get(first) == FILLS_A_VECTOR
        if stays and length <= LONGEST_INTERLEAVED:  # a long body is a third slower with these
            vectorised = module.add_metadata(["llvm.loop.isvectorized", I32(1)])
            hints.append(["llvm.loop.unroll.disable"])
            hints.append(["llvm.loop.vectorize.followup_all", vectorised, plain])
        operands = [plain, *map(module.add_metadata, hints)]
        node = ir.MDValue(module, operands, name=str(len(module.metadata)))
        node.operands = (node, *operands)  # it has to begin with itself
        yield first, node
