"""Past a limit of `docs/language.md`, a refusal comes within a cap on memory and time."""

import sys

import pytest

CAPPED = """
import resource, signal
import numpy as np
import ad_compiler as ad
from fuzz.checks import load

def program(*lines):
    return load("\\n    ".join(["import numpy as np\\ndef f(x):", *lines]))["f"]

with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + (500 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for lines in PROGRAMS:
    signal.setitimer(signal.ITIMER_PROF, 60)  # of processor time; it ends the process
    try:
        print(ad.compile(program(*lines), backend="python")(np.ones(3)))
    except (ad.CompileError, RecursionError) as error:
        print(repr(str(error)))
print(ad.compile(program("return x.sum()"), backend="python")(np.ones(3)))
"""

# What the refusal says, and the body of a function that would never be done with.
TOO_LARGE = {
    "too large": [
        "def tree(depth):",
        "    if depth == '': return 1",
        *["    pass"] * 100,
        "    return tree(depth[1:]) + tree(depth[1:])",
        "return tree('.' * 40)",
    ],
    "needed at compile time": [
        "named = {}",
        "for i in range(1000):",
        "    for j in range(1000):",
        "        named[f'{i} {j}'] = x",
    ],
    "too many to unpack": ["return max(*np.zeros(10**9))"],
    "nested more than 300 deep": [
        "return " + "".join(f"x * {k} if x[0] < {k} else " for k in range(400)) + "x",
    ],
    "nested more than 120 deep": ["def down(s): return down(s + '.')", "return down('')"],
    "change with every iteration": ["while np.sum(x) < 9:", "    x = x[None] * 2", "return x"],
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_each_limit_is_a_refusal_that_names_the_line(child):
    *messages, afterwards = child(f"PROGRAMS = {list(TOO_LARGE.values())}\n{CAPPED}")
    for cause, message in zip(TOO_LARGE, messages, strict=True):
        assert cause in message
        assert 'File "<program' in message
    assert afterwards == "3.0"
