"""Notebooks, through IPython's own machinery."""

import pytest
from IPython.core.interactiveshell import InteractiveShell

pytestmark = pytest.mark.interop


def test_a_cell_shows_its_own_code_beside_the_gradient(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell()
    shell.run_cell("import numpy as np, ad_compiler as ad").raise_error()
    for function, expected in (("sin", "cos"), ("cosh", "sinh")):
        shell.run_cell(
            f"def f(x):\n    wave = np.{function}(x)\n    return wave.sum()"
        ).raise_error()
        shown, _ = shell.display_formatter.format(shell.ev("ad.source(f, np.ones(3))"))
        assert f"np.{expected}(x)" in shown["text/plain"]
        assert "wave" in shown["text/html"].partition("Forward")[0]
        assert expected in shown["text/html"].partition("Adjoint")[2]


CELLS = [
    "%%time\nk = 2\ndef f(x):\n    return k * x * x\nfound.append(ad.grad(f)(1.5))",
    "%%time\n\n%pwd\nclass A:\n  def f(_, x):\n    return x * x\nfound += [ad.grad(A().f)(3.0)]",
    "%%timeit -n1 -r1\nk = 3\ndef f(x):\n    return k * x * x\nfound.append(ad.grad(f)(1.0))",
    "%%capture\n%%time\ndef f(x):\n    return 6 * x\nfound.append(ad.grad(f)(1.0))",
    "%%prun -q\ndef f(x):\n    return x * 6\nfound.append(ad.grad(f)(1.0))",
    "%time found.append(ad.grad(lambda x: x**3 / 2)(2.0))",
    "%timeit -n1 -r1 found.append(ad.grad(lambda x: x**3 * 2)(1.0))",
]


@pytest.mark.parametrize("cell", CELLS)
def test_a_function_defined_under_a_magic(cell, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    shell = InteractiveShell.instance()
    shell.run_cell("import ad_compiler as ad; found = []").raise_error()
    shell.run_cell(cell).raise_error()
    assert shell.user_ns["found"] == [6]
