"""Whoever wrote a checkpoint, its entries reach the layers that they came from.

Release 0.1.0 wrote the files in `stored/`. Never write them again.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import ad_compiler as ad
from ad_compiler import Tensor, nn
from ad_compiler.train.formats import ckpt

STORED = Path(__file__).parent / "stored"
X = Tensor(np.linspace(-1, 1, 12, dtype="f4").reshape(3, 4))


class Net(nn.Cell):
    """Its containers are built in the ways whose Parameter names differ from MindSpore's."""

    def __init__(self):
        super().__init__()
        self.head = nn.SequentialCell(nn.Dense(4, 4), nn.BatchNorm1d(4), nn.Tanh())
        self.appended = nn.CellList()
        self.appended.append(nn.Dense(4, 4))
        self.backwards = nn.CellList([nn.Dense(4, 4) for _ in range(3)])[::-1]

    def construct(self, x):
        x = self.appended[0](self.head(x))
        for layer in self.backwards:
            x = layer(x).tanh()
        return x


def training_step(seed):
    ad.set_seed(seed)
    net = Net().set_train()
    optimizer = nn.Adam(net.trainable_params(), 0.05)
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer)


@pytest.mark.parametrize("name", ["step.ckpt", "step.safetensors"])
def test_training_resumes(name, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    step = training_step(seed=2)
    assert ad.load_checkpoint(str(STORED / name), step)["epoch"].item() == 3
    losses = [step(X, X * X).item() for _ in range(3)]
    np.testing.assert_allclose(losses, json.loads((STORED / "losses.json").read_text()), rtol=1e-3)


def layers(count=3):
    return [nn.PReLU(w=0) for _ in range(count)]


def holder(**members):
    cell = nn.Cell()
    for name, member in members.items():
        setattr(cell, name, member)
    return cell


def reversed_list():
    return holder(up=nn.CellList(layers())[::-1])


def appended(*names):
    cell = holder(**{name: nn.CellList() for name in names or ["up"]})
    for container in cell.cells():
        container.extend(layers(2))
    return cell


def reversed_then_grown():
    cell = reversed_list()
    cell.up.append(nn.PReLU(w=0))
    return cell


def sliced_in_passing():
    cell = holder(up=nn.CellList(layers()))
    assert len(cell.up[1:]) == 2
    return cell


def slopes(net):
    return [parameter.item() for parameter in net.get_parameters()]


def write(path, keys, writer):
    """Entry number k holds k + 1."""
    arrays = {f"{key}.w": np.float32([k + 1]) for k, key in enumerate(keys.split())}
    if path.suffix == ".safetensors":
        safetensors.numpy.save_file(arrays, path, {"format": "ms"})
    else:
        names, *values = ckpt.encode(arrays, False, None)
        path.write_bytes(names * (writer == "0.1.0") + b"".join(values))
    return path


# The keys of the layers in order: by MindSpore 2.10, and by release 0.1.0.
MODELS = [
    (reversed_list, "up.0 up.1 up.2", "up.2 up.1 up.0"),
    (lambda: holder(up=nn.CellList(layers())[1:]), "up.0 up.1", "up.1 up.2"),
    (lambda: holder(up=nn.CellList(layers(4))[1:][::2]), "up.0 up.1", "up.1 up.3"),
    (lambda: holder(up=nn.SequentialCell(layers())[1:]), "up.1 up.2", "up.1 up.2"),
    (lambda: holder(a=reversed_list()), "a.up.0 a.up.1 a.up.2", "a.up.2 a.up.1 a.up.0"),
    (appended, "0 1", "up.0 up.1"),
    (appended, "net.up.0 net.up.1", "net.up.0 net.up.1"),
    (lambda: holder(a=appended()), "a.up.0 a.up.1", "a.up.0 a.up.1"),
    (reversed_then_grown, "up.0 up.1 up.2 up.3", "up.0 up.1 up.2 up.3"),
    (sliced_in_passing, "up.0 0 1", "up.0 up.1 up.2"),
]


@pytest.mark.parametrize(("make", "mindspore", "released"), MODELS)
@pytest.mark.parametrize("suffix", ["ckpt", "safetensors"])
def test_entries_reach_their_layers(tmp_path, suffix, make, mindspore, released):
    is_unclear = mindspore != released and set(mindspore.split()) == set(released.split())
    for writer, keys in {"mindspore": mindspore, "0.1.0": released}.items():
        path, naming = write(tmp_path / f"a.{suffix}", keys, writer), None
        if is_unclear and suffix == "safetensors":
            with pytest.raises(RuntimeError, match=r"does not tell.*naming="):
                ad.load_checkpoint(path, make())
            naming = writer
        loaded = ad.load_checkpoint(path, net := make(), naming=naming)
        assert slopes(net) == list(range(1, len(keys.split()) + 1))
        for saved in (net, net.get_parameters(), net.state_dict(), dict(loaded)):
            ad.save_checkpoint(saved, path)
            ad.load_param_into_net(again := make(), dict(ad.load_checkpoint(path)))
            assert slopes(again) == slopes(net)


def test_a_reversed_cell_list_is_numbered_as_in_mindspore():
    assert [layer.w.name for layer in reversed_list().up] == ["up.0.w", "up.1.w", "up.2.w"]


def test_one_entry_is_not_loaded_into_two_layers(tmp_path):
    with pytest.raises(RuntimeError, match=r"whether .0\.w. is .a\.0\.w. or .b\.0\.w."):
        ad.load_checkpoint(write(tmp_path / "a.ckpt", "0 1", "mindspore"), appended("a", "b"))


def test_renamed_entries_of_the_release_may_be_numbered_either_way(tmp_path):
    loaded = ad.load_checkpoint(write(tmp_path / "a.ckpt", "old.2 old.1 old.0", "0.1.0"))
    with pytest.raises(RuntimeError, match="does not tell"):
        ad.load_param_into_net(reversed_list(), {f"up{k[3:]}": v for k, v in loaded.items()})


@pytest.mark.parametrize("saver_swaps", [False, True])
@pytest.mark.parametrize("loader_swaps", [False, True])
def test_a_second_container_does_not_misplace_layers(tmp_path, saver_swaps, loader_swaps):
    def make(swaps, *starts):
        net = nn.SequentialCell([nn.PReLU(w=start) for start in starts])
        if swaps:
            nn.SequentialCell(net[1], net[0])
        optimizer = nn.Momentum(net.trainable_params(), 0.1, 0.9)
        for moment, start in zip(optimizer.moments, starts, strict=True):
            moment[...] = 10 * start
        return nn.TrainOneStepCell(net, optimizer)

    ad.save_checkpoint(saved := make(saver_swaps, 1, 2), tmp_path / "a.ckpt")
    ad.load_checkpoint(tmp_path / "a.ckpt", restored := make(loader_swaps, 0, 0))
    assert slopes(restored) == slopes(saved)
