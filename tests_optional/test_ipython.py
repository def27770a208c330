"""A notebook's view of `source`, through IPython's own display machinery."""

from IPython.core.interactiveshell import InteractiveShell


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
