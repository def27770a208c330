"""The structures that Python and native code share. Every offset counts 8-byte words."""

# A context.
PUBLIC_WORDS = 64  # the first words belong to the generated code
THREAD_POOL = 64
THREAD_COUNT = 65
LIVE_BYTES = 66
PEAK_BYTES = 67
RESERVED_BYTES = 68
MALLOC_CALLS = 69
ALL_BLOCKS = 70
ATTENTION = 71  # set when it is time to let Python handle signals, or a member may have to stop
OWNER = 72  # three Python objects: the Context, the thread-local that holds it, and None
HOLDER = 73
NONE = 74
CREW_SIZE = 75  # while it leads a crew: see library/crew.py
FAILED_AT = 76
LEADING_THREAD = 77
LEADER = 78  # in a member of a crew, as are the next two
ITERATION = 79
STATUS = 80
POISONS = 81  # whether released blocks are overwritten
PROFILE = 82  # the table of a profiled program: see library/probes.py
RECENT_PEAK = 83  # of the live bytes, since the pool was last found to be in use
QUIET_CALLS = 84
FREE_LISTS = 85
SIZE_CLASSES = 168
CONTEXT_WORDS = 272  # with spare cache lines at the end, since contexts lie side by side

PROFILE_HEADER, PROFILE_ROW = 2, 3

SIGNALS = -1  # the index by which `interrupted` calls Python
ALL_REDUCE = -2  # and that by which `all_reduce` does
FETCH = -3  # and `fetch`
HOST_TABLES = 1 << 60  # `on_host` adds the address of its table to this

# The thread pool is an array of seats, one a thread, each with its own pair of cache lines.
MAX_THREADS = 64
SEAT_WORDS = 16

# The `data` field of a PyArrayObject directly follows the object header.
ARRAY_DATA = object.__basicsize__ // 8
ARRAY_STRIDES = ARRAY_DATA + 3  # after the rank and the shape
