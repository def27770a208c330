"""The thresholds of lowering, which all targets share."""

# Fusion.
# How far back an item looks, which keeps scheduling linear.
WINDOW = 48
# More stores than this in one nest exhaust the registers and the prefetcher.
MOST_STORES = 32

# What is stored, and the order of loops.
# A lazy expression is cut at this cost, so that no tree grows without bound.
COSTLIEST_LAZY = 200
# A function of one array up to this cost is computed again for each use, and never stored.
CHEAPER_THAN_MEMORY = 2
# So is one up to this cost of arrays that are all smaller than it, as `a[:, None] - b` is.
CHEAPER_THAN_EXPANSION = 6
FEWEST_EXPANDED = 4096
# What makes a loop a poor innermost one: each access that jumps, and too few iterations.
JUMP_PENALTY = 3
SHORT_LOOP, SHORT_PENALTY = 8, 4

# Products, and arrays that are read from their parts.
# Up to this many multiplications, plain loops beat a call of the library's matrix product.
LARGEST_LOOPED_PRODUCT = 256
MOST_PIECES = 3

# Recursion.
# In bytes. The frames of a recursion stay small, since a thread's stack may be.
LARGEST_FRAME = 256

# Powers.
LARGEST_UNROLLED_POWER = 16
FEWEST_VECTOR_POWERS = 8
