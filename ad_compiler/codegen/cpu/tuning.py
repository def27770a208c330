"""The thresholds of the CPU target."""

# Estimates of work, in additions.
# Less work than this is done before a second thread could start on it.
LEAST_SHARED_WORK = 60_000
MULTIPLICATIONS_PER_ADDITION = 4  # of a matrix product, in the time of an addition elsewhere
STEP_WORK = 2

# Loops that threads share.
CHUNKS_PER_THREAD = 8  # evens out triangular loops
# With fewer iterations than this for each thread, large nests are better shared where they stand.
FEWEST_PER_THREAD = 32
FEWEST_BATCHES_PER_THREAD = 4  # which are equally long
# A loop this short leaves the threads to a loop inside it.
FEW_TRIPS = 8
# Scalar code does less per cycle than the vector loops that the threshold was set for.
SCALAR_SLOWDOWN = 4
UNKNOWN_EXTENT = 16
# So many slight iterations run between two polls, which would keep them from being vectorised.
STRIP = 1024

# The rows of a wavefront that are under way at once.
BAND = 16
# Each is a cache line behind the last, or rows of 4 KiB would compete for one set of the cache.
SPREAD = 8

# Nests.
# A temporary that one iteration of a nest needs goes on the stack up to this many bytes.
LARGEST_STACK_BYTES = 16384
# A nest up to this size stays where it is, so that LLVM can unroll it into registers.
MOST_INLINE_STORES = 160

# Kernels and the code between them.
# So many items on either side of a nest have a say in whether threads share it.
NEIGHBOURS = 12
# With so many kernels to launch, and no loop, the code between them is not worth optimising.
FEWEST_LAUNCHES = 48
MOST_SCALARS_A_LAUNCH = 4
# In a longer function even small nests become kernels, so that equal ones are compiled once.
# Its scalar loops become functions too.
MOST_INLINE_NESTS = 200

# Kernels that take their sizes as arguments.
SMALLEST_ARGUMENT = 32
VECTOR_STEP = 64  # elements that an unrolled vector loop takes at a time, at most

# Small linear algebra.
# For matrices with known sides up to this, these routines have a form that is inlined.
TINY_SIDE = 6
