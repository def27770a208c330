"""Users' names and strings stay text in generated source, whatever they contain."""

import importlib.util
import re

import numpy as np
import pytest
from fuzz.checks import load

import ad_compiler as ad

# Each would end a string, a comment or a format field, if it were pasted into source.
AWKWARD = "'\"'''\"\"\" \\ {0} {x} }{ %s \n1 / 0\r\x0c\u2028\0 # é😀"
# Names that generated code has uses for.
NAMES = [
    *["np", "len", "range", "max", "min", "reversed", "int", "float", "IndexError", "saved"],
    *["tape", "ctx", "table", "entry", "i0", "d_x", "d_result", "function", "f_adjoint", "_"],
    *["None_", "match", "naïve", "变量"],
]


def test_variables_may_have_any_name(backend):
    steps = [
        f"        {name} = sin({before}) * x[j]"
        for before, name in zip(["carried", *NAMES], NAMES, strict=False)
    ]
    lines = ["from numpy import arange, sin", "def f(x, carried):", "    for j in (x > 0) * 1:"]
    lines += [*steps, f"        carried = {' + '.join(NAMES)}", "    return carried"]
    f, x, h = load("\n".join(lines) + "\n")["f"], np.array([0.3, 0.9, -1.0]), 1e-6
    value, slope = ad.value_and_grad(f, 1)(x, 0.5)
    assert value == pytest.approx(f(x, 0.5), rel=1e-12)
    assert slope == pytest.approx((f(x, 0.5 + h) - f(x, 0.5 - h)) / (2 * h), rel=1e-6)


SWINGS = """
from numpy import sin

def f(x):
    for k in range(len(x)):
        assert x[k] < 9
        x = sin(x) * max(x[k], 1)
    return x.sum()
"""


@pytest.mark.parametrize("name", [*NAMES, "AssertionError", "class", "", "9 lives", AWKWARD])
def test_a_function_may_have_any_name(name):
    f = load(SWINGS)["f"]  # new code each time: functions with one code share their programs
    f.__name__ = f.__qualname__ = name
    gradient, x = ad.grad(ad.compile(f, backend="python")), np.array([0.5, 0.25])
    assert gradient(x) == pytest.approx(np.cos(np.sin(x)) * np.cos(x))
    with pytest.raises(AssertionError):
        gradient(x + 9)
    assert ad.cache_info(gradient).compiles == 1


def test_a_class_of_errors_may_have_the_name_of_a_builtin_one():
    own = type("IndexError", (Exception,), {})

    def pick(x, k):
        if k > 5:
            raise own("too far")
        if k > 2:
            raise IndexError("far")
        return x * k

    compiled = ad.compile(pick, backend="python")
    with pytest.raises(own, match="too far"):
        compiled(1.0, 6)
    with pytest.raises(IndexError, match="far"):
        compiled(1.0, 3)


def test_messages_are_shown_as_they_are(backend, capsys):
    def complain(x):
        print(AWKWARD, x[0] > 0)
        if x[0] > 0:
            raise ValueError(AWKWARD)
        if x[0] < 0:
            raise ValueError(f"{AWKWARD} {len(x)}")

    compiled = ad.compile(complain)
    for sign, suffix in ((1, ""), (-1, " 2")):
        with pytest.raises(ValueError, match="^" + re.escape(AWKWARD + suffix)):
            compiled(np.full(2, sign))
        assert capsys.readouterr().out == f"{AWKWARD} {sign > 0}\n"


class Holder:
    pass


def test_keys_attributes_and_keywords_may_be_any_string(backend):
    holder, table = Holder(), {AWKWARD: np.ones(2), "class": 2.0}
    setattr(holder, AWKWARD, np.full(2, 3.0))
    weight = ad.Parameter(ad.Tensor([2.0, 2.0]), name=AWKWARD)

    def function(table, label, **options):
        total = table[label] * table["class"] * getattr(holder, label) * options[label]
        return {label: (total, label, weight * 2)}

    (total, label, doubled), *_ = ad.compile(function)(table, AWKWARD, **{AWKWARD: 5.0}).values()
    assert (total.tolist(), label, doubled.asnumpy().tolist()) == ([30, 30], AWKWARD, [4, 4])


SOURCE = """\
import numpy as np
def größe(x, k):
    é = np.sin(x[k])  # '''\""" \\ \x0c 1 / 0 {0}
    if k > 0:
        é = é * \\
            2
    return é
"""
SAVED = {
    "CRLF": SOURCE.replace("\n", "\r\n").encode(),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "byte-order mark": SOURCE.encode("utf-8-sig"),
    "Latin-1": f"# coding: latin-1\n{SOURCE}".encode("latin-1"),
}


@pytest.mark.parametrize("style", SAVED)
def test_a_file_may_be_saved_in_any_way_and_under_any_name(style, tmp_path):
    (path := tmp_path / "my 'modèle' {0} #1.py").write_bytes(SAVED[style])
    spec = importlib.util.spec_from_file_location("model", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    gradient, x = ad.grad(ad.compile(module.größe, backend="python")), np.zeros(2)
    assert gradient(x, 1).tolist() == [0, 2]
    with pytest.raises(IndexError, match=re.escape(f'{path}", line ')) as caught:
        gradient(x, 2)
    assert "é = np.sin(x[k])" in str(caught.value)
    compile(str(ad.source(module.größe, x, 1)), "shown", "exec")
