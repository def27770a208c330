"""The twins notice each kind of fault in a compiler, and excuse only what rounding explains."""

import contextlib
import copy
import textwrap
from pathlib import Path

import numpy as np
import pytest
from fuzz import twins
from fuzz.dialects import usual_surroundings
from fuzz.verdicts import Case, Run

import ad_compiler as ad


def verdict_with(monkeypatch, compiler, body):
    head = "import math\nimport numpy as np\ndef program(x, y, a, s, index, k):\n"
    source = head + textwrap.indent(body, "    ") + usual_surroundings()
    case = Case(source, ((3, 2, 0), (3, 2, 1)), (Run("program"),))
    monkeypatch.setattr(ad, "compile", lambda f: lambda *arguments: compiler(f, *arguments))
    return twins.judge(case, twins.expectations(twins.Standard(floor=0), case))


def plain(f, *arguments):
    return f(*arguments)


def changing(change):
    return lambda f, *arguments: change(f(*arguments))


def swallowing(f, *arguments):
    with contextlib.suppress(ValueError):
        return f(*arguments)


def saving(f, *arguments):
    Path(f.__globals__["FOLDER"], "weights").write_text("untrained")
    raise ad.CompileError("too late")


def in_order(f, x, *_):
    return np.cumsum(np.full(10**5, x[0], np.float32))[-1]


FAULTS = {
    "identity of a result": (changing(copy.copy), "return x"),
    "memory of a result": (changing(copy.copy), "return x[1:]"),
    "type of a result": (changing(float), "return k"),
    "missing ValueError": (swallowing, "return math.sqrt(-1 - k)"),
    "IndexError in place of ZeroDivisionError": (lambda *_: [][0], "return 1 / (k - k)"),
    "value of the state after an error": (lambda *_: [][0], "x[0] = 2\nreturn x[9]"),
    "finite value lost": (changing(lambda v: v * 1e300 / 1e300), "return s * 1e100"),
    "value of a result": (in_order, "return np.sum(np.full(10**5, x[0], np.float32))"),
    "file": (saving, "return s"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named(monkeypatch, cause):
    compiler, body = FAULTS[cause]
    assert verdict_with(monkeypatch, compiler, body)[:2] == ("failed", cause)
    assert verdict_with(monkeypatch, plain, body).outcome == "clean"


def test_an_error_is_excused_only_where_plain_python_is_as_sensitive(monkeypatch):
    slightly_off = changing(lambda value: value + 1e-10)
    assert verdict_with(monkeypatch, slightly_off, "return (s + 1e6) - 1e6").outcome == "clean"
    assert verdict_with(monkeypatch, slightly_off, "return (s + 1) - 1").outcome == "failed"


def test_a_call_that_rounding_decides_is_not_counted_as_right(monkeypatch):
    verdict = verdict_with(monkeypatch, changing(lambda v: v + 1), "return (s + 1e16) - 1e16")
    assert (verdict.outcome, verdict.calls.planned, verdict.calls.compared) == ("unusable", 2, 0)
