from fuzz.checks import usable_samples
from fuzz.shrinking import shrunk
from fuzz.verdicts import Case, Verdict

SOURCE = """\
import numpy as np
def program(x, y, a, s, index, k):
    t = np.sin(s) + 1
    for i in range(3):
        y = y * t
        x[0] = np.cos(a[i, 0] * t) + 2
    return t, y
"""


def fails_if_x_is_written(case):
    samples = [sample for sample in usable_samples(case) if sample.error is None]
    is_written = any((sample.arguments[0] != sample.written[0]).any() for sample in samples)
    return Verdict("failed" if is_written else "clean")


def test_only_what_the_failure_needs_is_left():
    case = Case(SOURCE, ((9, 4, 0), (5, 3, 1)), ())
    small = shrunk(case, Verdict("failed"), fails_if_x_is_written)
    assert small.sizes == ((3, 2, 0),)
    assert [line.split()[0] for line in small.source.splitlines()[-2:]] == ["x[0]", "return"]
    assert "for" not in small.source
    assert fails_if_x_is_written(small).outcome == "failed"
