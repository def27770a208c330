"""Finding a function's source, however it was saved."""

import ast
import linecache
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


def test_a_reloaded_file_replaces_the_remembered_one(load):
    for factor in (2, 3):
        check_program(load(f"def f(x):\n    return x * {factor}\n")["f"], [X])


def run_cell(text, name, namespace, monkeypatch):
    """As IPython does: the text is only in the line cache, and is run statement by statement."""
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), name, "exec"), namespace)


def test_notebook_cells(monkeypatch):
    namespace = {}
    first = "import numpy as np\ndef g(x):\n    return np.sin(x)\ndef f(x):\n    return g(x).sum()"
    run_cell(first, "<ipython-input-1-5d1c>", namespace, monkeypatch)
    fast = ad.compile(namespace["f"], backend="python")
    assert fast(X) == pytest.approx(np.sin(X).sum())
    run_cell("def g(x):\n    return x * x", "<ipython-input-2-77af>", namespace, monkeypatch)
    assert fast(X) == pytest.approx(X @ X)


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
