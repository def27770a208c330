"""Finding a function's source, however it was saved."""

import __future__

import ast
import linecache
import subprocess
import sys

import numpy as np
import pytest
from frontend.agreement import check_program

import ad_compiler as ad

X = np.array([0.5, -1.5, 2.0])
SOURCE = '''import numpy as np

def f(x):
    """Énergie.

A docstring that is not indented."""
    größe = 0.0
    for v in x:
        if v > 0: größe += v * \\
            v; continue
        größe -= np.sin(v) * len("é")
    return größe
'''
SAVED = {
    "crlf": SOURCE.replace("\n", "\r\n").encode(),
    "cr": SOURCE.replace("\n", "\r").encode(),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "bom": SOURCE.encode("utf-8-sig"),
    "latin-1": ("# -*- coding: latin-1 -*-\n" + SOURCE).encode("latin-1"),
    "form feed": SOURCE.replace("\ndef", "\n\f\n# \u2028\ndef").encode(),
    "no last newline": SOURCE.rstrip().encode(),
    "future import": ("from __future__ import annotations\n" + SOURCE).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_as_people_save_it(form, load):
    check_program(load(SAVED[form], "my modèles/a b.py")["f"], [X])


def test_lambdas_on_one_line_are_told_apart(load):
    found = load("é, g = 'é', [lambda x: x[0] ** 2, lambda x: (lambda y: y * x[1])(x[2])]\n")
    for function in found["g"]:
        check_program(function, [X])


def test_a_file_edited_after_import_is_refused_until_it_is_reloaded(load, tmp_path):
    old = load("def f(x):\n    return x * 2\n")["f"]
    new = load("def f(x):\n    return x * 3\n")["f"]
    with pytest.raises(ad.CompileError, match="has changed since `f` was defined"):
        ad.compile(old, backend="python")(X)
    check_program(new, [X])


EDITS = {
    "indentation": (
        "if x > 0:\n        x *= 2\n    x += 1",
        "if x > 0:\n        x *= 2\n        x += 1",
    ),
    "loop": (
        "for _ in 'ab':\n        x *= 2\n    x += 1",
        "for _ in 'ab':\n        x *= 2\n        x += 1",
    ),
    "inner function": ("x = (lambda a, b: a)(x, 1)", "x = (lambda b, a: a)(x, 1)"),
    "starred parameter": ("x = len((lambda *a: a)())", "x = len((lambda **a: a)())"),
    "keyword": ("x = dict(a=x, b=1)['a']", "x = dict(b=x, a=1)['a']"),
    "type of a constant": ("x = x // 1", "x = x // 1.0"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_no_edit_is_compiled_in_place_of_the_loaded_code(edit, load):
    old, _ = (load(f"def f(x):\n    {body}\n    return x\n")["f"] for body in EDITS[edit])
    with pytest.raises(ad.CompileError, match="has changed"):
        ad.compile(old, backend="python")(-3)


def test_an_edit_is_noticed_where_pytest_has_rewritten_an_assert():
    def f(x):
        assert x > 0
        return x * 2

    assert ad.compile(f, backend="python")(1.0) == 2
    f.__code__ = f.__code__.replace(co_varnames=("y", *f.__code__.co_varnames[1:]))
    with pytest.raises(ad.CompileError, match="has changed"):
        ad.compile(f, backend="python")(1.0)


def test_edits_elsewhere_in_the_file_do_no_harm(load, tmp_path):
    found = load("f, g = lambda x: x * 2, lambda x: x * 3\n")
    (tmp_path / "model.py").write_text("half = 1 +\n\nf, g = lambda x: x * 3, lambda x: x * 2\n")
    check_program(found["f"], [X])
    check_program(found["g"], [X])


def test_a_function_that_was_decorated_before_the_edit_compiles(load):
    old = ad.compile(load("def f(x):\n    return x * 2\n")["f"], backend="python")
    load("def f(x):\n    return x * 3\n")
    linecache.checkcache()
    assert old(1.0) == 2


def test_a_reloaded_file_replaces_the_remembered_one(load):
    for factor in (2, 3):
        check_program(load(f"def f(x):\n    return x * {factor}\n")["f"], [X])


def run_cell(text, name, namespace, monkeypatch, flags=0):
    """As IPython does: the text is only in the line cache, and is run statement by statement."""
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), name, "exec", flags), namespace)


def test_notebook_cells(monkeypatch):
    namespace = {}
    first = "import numpy as np\ndef g(x):\n    return np.sin(x)\ndef f(x):\n    return g(x).sum()"
    run_cell(first, "<ipython-input-1-5d1c>", namespace, monkeypatch)
    fast = ad.compile(namespace["f"], backend="python")
    assert fast(X) == pytest.approx(np.sin(X).sum())
    run_cell("def g(x):\n    return x * x", "<ipython-input-2-77af>", namespace, monkeypatch)
    assert fast(X) == pytest.approx(X @ X)


def test_a_cell_inherits_a_future_import_from_an_earlier_cell(monkeypatch):
    text = "def f(x):\n    def square(y: float):\n        return y * y\n    return square(x)\n"
    run_cell(text, "<cell>", found := {}, monkeypatch, __future__.annotations.compiler_flag)
    check_program(found["f"], [X])


def test_a_function_of_the_command_line():
    text = "import ad_compiler as ad; print(ad.compile(lambda x: x * x, backend='python')(3))"
    assert subprocess.check_output([sys.executable, "-c", text]).strip() == b"9"


UNDEFINED_HINTS = """
__name__ = "__main__"  # a dataclass needs a module that exists
import dataclasses
import ad_compiler as ad

@dataclasses.dataclass
class Point:
    x: Missing

@ad.custom_vjp
def twice(x: Missing, by: Missing = 2.0):
    return x * by

twice.defvjp(lambda x, by: (x * by, by), lambda by, d: (d * by, None))

@ad.compile(backend="python")
def f(x: Missing) -> Missing:
    return twice(Point(x).x)

class Net(ad.nn.Cell):
    def __init__(self, size: Missing = 1):
        self.size = size
"""


def test_annotations_are_never_evaluated(load):
    found = load(
        "from __future__ import annotations" * (sys.version_info < (3, 14)) + UNDEFINED_HINTS
    )
    assert ad.grad(found["f"])(1.0) == 2
    assert "size=1" in repr(found["Net"]())


NEWER_SYNTAX = """
def f(x):
    type Vector = list[float]
    def twice[T](v: T) -> T:
        return v + v
    names = {"a": 1}
    return twice(x[0]) * len(f"{names["a"]:{"03"}}") + sum([twice(v) * v for v in x])
"""
OLDER_SYNTAX = """
def f(x: "Vector") -> float:
    total: float
    total: float = (
        x[*(0,)] * x[1]
    )
    return total
"""


def test_the_syntax_of_this_python(load):
    source = NEWER_SYNTAX if sys.version_info >= (3, 12) else OLDER_SYNTAX
    check_program(load(source)["f"], [X])
