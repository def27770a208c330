"""The training examples. All but the first run briefly, and on the Python back end."""

import gzip
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import ad_compiler as ad

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments, backend="python"):
        monkeypatch.setenv("AD_COMPILER_BACKEND", backend)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def accuracy(output):
    return float(re.search(r"images: ([\d.]+)%", output)[1])


def test_digits(run):
    output = run("train_digits.py", backend="numba")
    assert accuracy(output) >= 96
    assert "d_features" in output


def test_float16(run):
    output = run("train_float16.py")
    assert "step 1 overflowed; the scale is now 8388608" in output
    assert 950 < int(re.search(r"(\d+) of 1000 steps", output)[1]) < 1000
    assert accuracy(output) >= 94


def write_idx(path, array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">i4").tobytes()
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


@pytest.mark.thorough
def test_lenet_tells_bright_images_from_dark_ones(run, tmp_path):
    labels = np.arange(100) % 2
    images = (
        np.random.default_rng(0).integers(100, size=(100, 28, 28)) + 150 * labels[:, None, None]
    )
    for part in ("train", "t10k"):
        write_idx(tmp_path / f"{part}-images-idx3-ubyte.gz", images)
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte.gz", labels)
    output = run("train_lenet.py", tmp_path, "--epochs", 8, "--save", tmp_path / "lenet.ckpt")
    assert accuracy(output) == 100
    assert ad.load_checkpoint(tmp_path / "lenet.ckpt")["0.weight"].shape == (6, 1, 5, 5)


def test_transformer(run):
    output = run("train_transformer.py", ROOT / "LICENSE", "--steps", 20)
    loss, guess = map(float, re.search(r"loss: ([\d.]+) nats .* ([\d.]+)", output).groups())
    assert loss < guess - 0.5


def test_lenet_refuses_fewer_labels_than_images(run, tmp_path, capsys):
    write_idx(tmp_path / "train-images-idx3-ubyte.gz", np.zeros((3, 28, 28)))
    write_idx(tmp_path / "train-labels-idx1-ubyte.gz", np.zeros(2))
    with pytest.raises(SystemExit):
        run("train_lenet.py", tmp_path)
    assert "train-labels-idx1-ubyte.gz has 2 labels" in capsys.readouterr().err
