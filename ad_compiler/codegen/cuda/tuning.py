"""The thresholds of the GPU's schedule. None of them changes a result but for rounding."""

BLOCK_THREADS = 256  # on a real GPU
WARP = 32

# Teams.
# What an extent is taken to be when only the run knows it.
UNKNOWN_EXTENT = 1024
# One block takes a row of up to this many elements, if only the run knows how many rows there are.
LONGEST_ROW = 1 << 18
# One thread does this many iterations sooner than a team could agree on them.
LONGEST_SERIAL_LOOP = 8
# A lane takes this many terms of a reduction before further blocks are asked to help.
TERMS_PER_LANE = 32
MOST_SPLIT_BLOCKS = 1024
# Neighbouring threads that read neighbouring floats fill a 32-byte sector of memory.
SECTOR_ELEMENTS = 8

# Small items that share a kernel.
# One thread runs a nest of up to this many iterations, if that keeps a loop off the host.
LONGEST_SEQUENTIAL_NEST = 256
# Longer kernels take numba more than proportionally longer to compile.
MOST_REGION_ITEMS = 48

# Parallel maps.
# A loop that one thread could run is worth a launch if it fills this share of a block.
LEAST_MAP_SHARE = 1 / 8
# A launch takes as long as one thread needs for this many elements.
ELEMENTS_PER_LAUNCH = 1000
# Python compiles at most 20 nested blocks, and the kernel adds some of its own.
DEEPEST_MAP = 14
# In bytes: the scratch memory of all threads, and a first guess at one's where data decides it.
MAP_SCRATCH = 1 << 28
GUESSED_ROOM = 1 << 12
ROOM_GROWTH = 8

# Attention without cuDNN works on about so many scores at a time.
MOST_SCORES = 1 << 22

# So many updates of the caller's arrays in a row share their launches.
FEWEST_UPDATES = 3
# A thread takes this many elements of an update of their average length.
ELEMENTS_PER_UPDATE = 4

# The host factorises a smaller matrix sooner than cuSOLVER starts to.
SMALLEST_FACTORISED = 128
