"""The thresholds of the passes. None of them changes a result but for rounding."""

import math
from typing import Any

from ad_compiler.ir import sizes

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
LARGEST_LANE = 512  # elements of a value in an inner loop
MOST_BATCHED_NODES = 2000
SMALLEST_BATCHED_PRODUCT = 64  # elements of a shared matrix, below which plain loops multiply
MOST_UNROLLED_TERMS = 8
