"""The README's examples run, and print what it shows."""

import re
import runpy
from pathlib import Path

README = (Path(__file__).parents[1] / "README.md").read_text()
FUNCTION, MODEL = re.findall(r"```python\n(.*?)```", README, re.DOTALL)


def output_of(code, tmp_path, capsys):
    (path := tmp_path / "heat.py").write_text(code)
    runpy.run_path(str(path))
    return capsys.readouterr().out


def test_the_adjoint_shown_is_the_one_generated(tmp_path, capsys):
    assert f"```text\n{output_of(FUNCTION, tmp_path, capsys).strip()}\n```" in README


def test_the_model_takes_a_step(tmp_path, capsys):
    assert 1 < float(output_of(MODEL, tmp_path, capsys)) < 4
