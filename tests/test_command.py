"""The `ad-compiler` command."""

import subprocess
import sys

import pytest

from ad_compiler.__main__ import main

MODEL = """
import numpy as np
from mindspore import nn

def loss(x, scale):
    hidden = np.tanh(scale * x)
    return hidden.sum()

def broken(x):
    return open("file")

class Net(nn.Dense):
    def __init__(self):
        super().__init__(3, 2)

if __name__ == "__main__":
    import sys, helper, mindspore
    print(sys.argv[1:], helper.VALUE, mindspore.Tensor([1.0, 2.0]).sum())
    sys.exit(3)
"""


@pytest.fixture
def command(tmp_path):
    (tmp_path / "my model.py").write_text(MODEL)
    (tmp_path / "helper.py").write_text("VALUE = 7")

    def run(*arguments):
        line = [sys.executable, "-m", "ad_compiler", *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=100)

    return run


def test_show_prints_plain_text_when_piped(command):
    shown = command("show", "my model.py:loss", "float32[8,3]", "0.5", "--part", "adjoint")
    assert shown.returncode == 0 and shown.stdout.startswith("def loss_adjoint(")
    assert "d_scale" in shown.stdout and "\x1b" not in shown.stdout


def test_show_saves_the_page_of_a_cell(command, tmp_path):
    assert command("show", "my model.py:Net", "float32[4, 3]", "-o", "net.html").returncode == 0
    assert "d_weight" in (tmp_path / "net.html").read_text()


@pytest.mark.parametrize("output", ["./user.py", "helper.py"])
def test_show_overwrites_none_of_its_inputs(command, tmp_path, output):
    (tmp_path / "user.py").write_text("import helper\ndef f(x):\n    return x * helper.VALUE\n")
    before = (tmp_path / output).read_text()
    assert "is an input" in command("show", "user.py:f", "2.0", "-o", output).stderr
    assert (tmp_path / output).read_text() == before


def test_run_gives_a_script_its_arguments_and_its_exit_code(command):
    finished = command("run", "my model.py", "--help", "x")
    assert (finished.returncode, finished.stdout) == (3, "['--help', 'x'] 7 3.0\n")


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "does not define `absent`"), ("broken", 'return open("file")')]
)
def test_a_refusal_has_no_traceback(command, name, message):
    finished = command("show", f"my model.py:{name}", "float64[2]")
    assert finished.returncode == 1 and message in finished.stderr
    assert "Traceback" not in finished.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "required"),
        (["show", "model.py"], 1, "FILE:NAME"),
        (["show", "model.py:f", "float33[2]"], 2, "neither an array"),
        (["run", "absent.py"], 1, "no file absent.py"),
    ],
)
def test_a_wrong_command_line(arguments, code, message, capsys):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code == code and message in capsys.readouterr().err


def test_info(capsys, monkeypatch):
    import numba

    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    main(["info"])
    facts = {line[:12].strip(): line[13:] for line in capsys.readouterr().out.splitlines()}
    assert (facts["numba"], facts["back end"]) == (numba.__version__, "python")
    assert int(facts["threads"]) >= 1 and facts["gpu"] and facts["blas"]


def test_info_does_not_take_the_simulator_for_a_gpu(capsys, monkeypatch):
    import numba.cuda  # noqa: F401  # before the switch, which numba reads only once

    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    main(["info"])
    assert "simulator" in capsys.readouterr().out
    monkeypatch.setenv("AD_COMPILER_BACKEND", "fortran")
    with pytest.raises(SystemExit, match="1"):
        main(["info"])
    assert "AD_COMPILER_BACKEND is wrong" in capsys.readouterr().err
