"""The thresholds of the passes. None of them changes a result but for rounding."""

import math
from typing import Any, NamedTuple

from ad_compiler.ir import sizes


class Target(NamedTuple):
    """The thresholds in which a CPU and a GPU differ."""

    # A batch of merged products has at most so many rows, and its stacks have at most so many
    # elements more than the matrices.
    most_rows: int
    stack_room: int


CPU = Target(most_rows=64, stack_room=1 << 17)
GPU = Target(most_rows=1 << 24, stack_room=1 << 28)

# A run-time extent or trip count is taken to be this large, and one that comes from data this.
TYPICAL_EXTENT = 64
TYPICAL_RAGGED_EXTENT = 8


def typical_size(shape: sizes.Shape) -> int:
    typical: Any = (sizes.substitute(extent, lambda _: TYPICAL_EXTENT) for extent in shape)
    return math.prod(max(extent, 1) for extent in typical)


# What an adjoint keeps. Costs are in additions.
KEEP_TINY = 3  # for each element
KEEP_LARGE = 8
KEEP_LARGE_IN_CALL = 2  # where a model's layer stores it in any case
KEEP_BLOCK = 40  # for each array or tape that is kept
# To a scalar loop, having no tape at all is worth this factor more arithmetic.
TAPE_FREE_FACTOR = 2.5
# An array is copied for the adjoint of a nest, if it has at most so many elements for each read.
MOST_COPIED_PER_READ = 4
# In elements: a cheap value, and a patch matrix, that are made again for the adjoint.
SMALLEST_REMADE = 1 << 16
LARGEST_KEPT_PATCHES = 1 << 22

# Maps that run in batches, with a lane for each iteration.
LANES = 32
FEWEST_LANES = 8
# For a map without a chain: its lanes, the least cost of its dear operations, its largest value.
SCALAR_LANES = 128
LEAST_LANE_WORK = 15
LARGEST_SCALAR_LANE = 16
LARGEST_LANE = 512  # elements of a value in an inner loop
MOST_BATCHED_NODES = 2000
SMALLEST_BATCHED_PRODUCT = 64  # elements of a shared matrix, below which plain loops multiply
MOST_UNROLLED_TERMS = 8

# Calls that stay calls. Sizes are in nodes, with those of all callees.
# A smaller program compiles quickly as it is.
SMALLEST_PROGRAM = 600
# What a function must spare the compiler, to be worth the fusion that its borders prevent.
LEAST_SAVING = 100
# Where a loop is inside it or around it, the borders also keep tapes from being optimised.
LEAST_SAVING_BY_LOOPS = 500
SMALLEST_IN_A_LOOP = 100

# Simplification.
# Work up to this cost may be done although the branch that wants it is not taken.
SPECULATED_COST = 4
# How many nodes before a write are searched for one that it makes needless.
LOOK_BACK = 32
MOST_ROUNDS = 5

# The dependence test compares each pair of accesses to one array in a loop.
MOST_COMPARED_ACCESSES = 12

# Stencils.
# A view that leaves out more of an axis than this stands alone, at the cost of its own size.
WIDEST_MARGIN = 16
MOST_SHARES = 32  # that one pass gathers

# Merged products.
# A matrix with fewer elements than this gains nothing, nor does one with a shorter side than this.
SMALLEST_MATRIX = 1024
SHORTEST_SIDE = 8
FEWEST_TRIPS = 4
# A product with so many rows is fast as it is. So is a sum of products that are so deep.
THICK = 16
DEEP = 128

# A loop with fewer iterations is not moved inward.
SHORTEST_INNER_LOOP = 8

# Wavefronts. A recurrence is skewed if the chain from cell to cell costs this many additions.
SHORTEST_CHAIN = 4
SHORTEST_WAVE_ROW = 16
LONGEST_LAG = 4

# Elements of a scalar loop's total. More would not fit in the registers.
LARGEST_TOTAL = 16

# A recursion's cache has 2 ** this many entries. In a loop it must fit on the stack.
CACHE_BITS = 10
CACHE_BITS_IN_A_LOOP = 6

# Weights are updated during the adjoint if the arrays that a program changes have so many elements.
SMALLEST_EARLY_UPDATES = 1 << 20

# Arrays that are computed while compiling.
LARGEST_TABLE = 4096

# Passes for a GPU.
# Without cuDNN, the adjoint of attention computes the scores again if a head has this many.
FEWEST_REMADE_SCORES = 256 * 256
# A mask that fills in a higher score than this does not hide it.
HIGHEST_FILL = -1000
# The memory that is worth one more addition in a kernel.
BYTES_PER_ADDITION = 1 / 64
