import contextlib
import errno
import os
import pickle
import re
import struct
import sys
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import ad_compiler as ad
from ad_compiler import Tensor, load_checkpoint, load_param_into_net, nn, save_checkpoint
from ad_compiler.train.formats import ckpt


@pytest.fixture(params=["ckpt", "safetensors"])
def path(request, tmp_path):
    return tmp_path / f"model.{request.param}"


def network(value, outputs=2):
    return nn.SequentialCell(nn.Dense(3, 2, value, value), nn.Dense(2, outputs, value, value))


def values(net):
    return {float(x) for parameter in net.get_parameters() for x in np.ravel(parameter)}


def test_every_dtype_and_layout_comes_back(path):
    codes = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "f2", "f4", "f8", ">f4"]
    arrays = {code: np.arange(6).reshape(2, 3).astype(code).T for code in codes}
    arrays |= {"scalar": np.float64(0.1), "empty": np.zeros((0,)), "größe": np.zeros((2, 0))}
    save_checkpoint(arrays, path, append_dict={"epoch": 3, "rate": 0.5})
    loaded = load_checkpoint(path)
    for name, array in {**arrays, "epoch": np.int64(3), "rate": np.float32(0.5)}.items():
        native = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(loaded.pop(name).asnumpy(), native, strict=True)
    assert not loaded


def field(key, content):
    return key + bytes([len(content)]) + content


def value(name, dims, type_name, content):
    tensor = b"".join(b"\x08" + bytes([n]) for n in dims)
    tensor += field(b"\x12", type_name) + field(b"\x1a", content)
    return field(b"\x0a", field(b"\x0a", name) + field(b"\x12", tensor))


def test_the_bytes_of_a_ckpt_never_change(tmp_path):
    save_checkpoint({"w": Tensor([[1.0, 2.0]])}, tmp_path / "a", append_dict={"s": "é"})
    assert (tmp_path / "a.ckpt").read_bytes() == (
        field(b"\xc2\x3e", b"w")
        + field(b"\xc2\x3e", b"s")
        + value(b"w", [1, 2], b"Float32", struct.pack("<2f", 1, 2))
        + value(b"s", [0], b"str", b"\xe9\0\0\0")
    )
    assert load_checkpoint(tmp_path / "a")["s"] == "é"


def test_a_ckpt_as_mindspore_lays_it_out(tmp_path):
    path = tmp_path / "theirs.ckpt"
    halves = [value(b"w", [2], b"Int16", half) for half in (b"\1\0", b"\2\0")]
    path.write_bytes(b"".join(halves) + value(b"old_scalar", [0], b"Int8", b"\7"))
    assert {k: v.tolist() for k, v in load_checkpoint(path).items()} == {
        "w": [1, 2],
        "old_scalar": 7,
    }
    path.write_bytes(value(b"w", [], b"BFloat16", b"\x20\xc0") + value(b"n", [], b"Int4", bytes(8)))
    assert load_checkpoint(path, filter_prefix="n")["w"].item() == -2.5
    with pytest.raises(ValueError, match="'n' has the type 'Int4'"):
        load_checkpoint(path)


def test_bfloat16_in_a_safetensors_file(tmp_path):
    header = b'{"w":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}}'
    path = tmp_path / "a.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + b"\x20\xc0\x80\x3f")
    assert load_checkpoint(path)["w"].tolist() == [-2.5, 1]
    with pytest.raises(ValueError, match="no checksum"):
        load_checkpoint(path, crc_check=True)


@pytest.mark.parametrize("form", ["ckpt", "safetensors"])
def test_bfloat16_is_kept_and_loads_into_a_float32_net(form, tmp_path):
    path = tmp_path / f"a.{form}"
    save_checkpoint(nn.Dense(1, 1, 2.0**100, -2.5, dtype=ad.bfloat16), path, format=form)
    assert load_checkpoint(path, crc_check=form != "ckpt")["weight"].dtype == ad.bfloat16
    load_checkpoint(path, net := nn.Dense(1, 1))
    assert (net.weight.item(), net.bias.item(), net.bias.dtype) == (2.0**100, -2.5, ad.float32)


def test_no_changed_bit_of_a_model_goes_unnoticed(path):
    save_checkpoint(nn.Dense(1, 1, 3, 3), path)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        with contextlib.suppress(ValueError, RuntimeError):
            load_checkpoint(path, net := nn.Dense(1, 1, 0, 0))
            assert values(net) == {3}


def test_numbers_keep_their_values_or_are_refused(path):
    save_checkpoint({"weight": np.full((1, 1), 1e5)}, path, append_dict={"time": 1700000030.25})
    assert load_checkpoint(path)["time"].item() == 1700000030.25
    with pytest.raises(RuntimeError, match="float16 cannot hold"):
        load_checkpoint(path, nn.Dense(1, 1, has_bias=False, dtype=ad.float16))


def test_a_name_that_stands_for_two_files_is_refused(tmp_path):
    save_checkpoint(network(1), tmp_path / "model.bin")
    (tmp_path / "model.bin.ckpt").rename(tmp_path / "model.bin")
    assert load_checkpoint(tmp_path / "model.bin")["0.bias"].tolist() == [1, 1]
    save_checkpoint(network(2), tmp_path / "model.bin")
    with pytest.raises(ValueError, match="both"):
        load_checkpoint(tmp_path / "model.bin")


def test_a_net_can_swap_its_own_parameters():
    net = nn.SequentialCell(nn.PReLU(w=1), nn.PReLU(w=2))
    load_param_into_net(net, {"0.w": Tensor(net[1].w), "1.w": Tensor(net[0].w)})
    assert [layer.w.item() for layer in net] == [2, 1]


def test_a_large_array_is_sliced(tmp_path, monkeypatch):
    monkeypatch.setattr(ckpt, "SLICE_BYTES", 16)
    save_checkpoint({"big": np.arange(5)}, tmp_path / "a.ckpt")
    assert (tmp_path / "a.ckpt").read_bytes().count(b"Int64") == 3
    assert load_checkpoint(tmp_path / "a.ckpt")["big"].tolist() == [0, 1, 2, 3, 4]


def test_a_safetensors_file_is_a_standard_one(tmp_path):
    save_checkpoint(network(1), tmp_path / "a", format="safetensors")
    assert safetensors.numpy.load_file(tmp_path / "a.safetensors")["1.bias"].tolist() == [1, 1]


def test_a_file_cut_anywhere_is_refused_and_changes_nothing(path):
    save_checkpoint(network(1), path)
    whole, net = path.read_bytes(), network(0)
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=re.escape(str(path))) as caught:
            load_checkpoint(path, net)
    caught.match(r"cut off within '1\.(bias|weight)'")
    assert values(net) == {0}


@pytest.mark.parametrize(
    "content", [b"plain text\n" * 9, b"\nA line\n", b"PK\3\4" + bytes(99), pickle.dumps({"w": 1})]
)
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=re.escape(str(path))):
        load_checkpoint(path)


def test_a_checksum_finds_a_changed_bit(tmp_path):
    path = tmp_path / "a.ckpt"
    save_checkpoint(network(1), path)
    with pytest.raises(ValueError, match="no checksum"):
        load_checkpoint(path, crc_check=True)
    save_checkpoint(network(1), path, crc_check=True)
    assert len(load_checkpoint(path, crc_check=True)) == 4
    data = bytearray(path.read_bytes())
    data[-20] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="checksum is wrong"):
        load_checkpoint(path)


def test_a_mismatch_names_the_file_and_the_parameter_and_changes_nothing(path):
    save_checkpoint(network(1), path)
    net = network(0, outputs=5)
    with pytest.raises(RuntimeError, match=rf"{path.name} has '1.weight' with shape \(2, 2\)"):
        load_param_into_net(net, load_checkpoint(path))
    longer = network(0)
    longer.append(nn.PReLU(w=0))
    with pytest.raises(RuntimeError, match=f"{path.name} lacks '2.w'"):
        load_checkpoint(path, longer)
    with pytest.raises(RuntimeError, match="none of the net's Parameters"):
        load_param_into_net(nn.PReLU(), load_checkpoint(path))
    assert values(net) == values(longer) == {0}


def test_loading_part_of_a_net(path):
    save_checkpoint(network(1), path, append_dict={"epoch": 1})
    net = network(0, outputs=5)
    chosen = load_checkpoint(path, choice_func=lambda name: not name.startswith("1."))
    with pytest.warns(UserWarning, match="no values for '1.weight', '1.bias'"):
        assert load_param_into_net(net, chosen) == (["1.weight", "1.bias"], ["epoch"])
    assert (values(net[0]), values(net[1])) == ({1}, {0})
    by_prefix = load_checkpoint(path, filter_prefix="0.w", specify_prefix=["0.", "ep"])
    assert by_prefix.keys() == {"0.bias", "epoch"}


def test_a_prefix_and_another_precision_are_accepted_unless_strict():
    net = nn.Dense(1, 1, has_bias=False)
    stored = {"moment.net.weight": np.zeros((1, 1)), "net.weight": np.ones((1, 1))}
    assert load_param_into_net(net, stored) == ([], ["moment.net.weight"])
    assert values(net) == {1}
    for refused, message in [(stored, "none of"), ({"weight": np.ones((1, 1))}, "as float64")]:
        with pytest.raises(RuntimeError, match=message):
            load_param_into_net(net, refused, strict_load=True)
    with pytest.raises(RuntimeError, match=r"each of \['a.', 'b.'\]"):
        load_param_into_net(net, dict.fromkeys(["a.weight", "b.weight"], net.weight))


def test_optimizer_state_is_not_mistaken_for_a_missing_weight():
    net = nn.Dense(1, 1, 0, 0)
    stored = {"weight": np.ones((1, 1)), "moments.bias": np.ones(1)}
    with pytest.warns(UserWarning, match="no values for 'bias'"):
        load_param_into_net(net, stored)
    assert (net.weight.item(), net.bias.item()) == (1, 0)


def test_a_full_disk_leaves_the_old_file_whole(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save_checkpoint(network(1), path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=path.name):
        save_checkpoint(network(2), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_the_old_file_is_untouched_while_the_new_one_is_written(tmp_path, monkeypatch):
    path, encode, seen = tmp_path / "a.ckpt", ckpt.encode, []
    save_checkpoint(network(1), path)
    before = path.read_bytes()

    def watched(*arguments):
        for chunk in encode(*arguments):
            yield chunk
            seen.append(path.read_bytes())

    monkeypatch.setattr(ckpt, "encode", watched)
    save_checkpoint(network(2), path)
    assert set(seen) == {before} != {path.read_bytes()}


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    save_checkpoint(network(1), tmp_path / "a.safetensors")
    with pytest.raises(ImportError, match="pip install safetensors"):
        load_checkpoint(tmp_path / "a.safetensors")


def test_a_safetensors_file_is_standard_and_needs_no_copy_of_the_model(tmp_path):
    arrays = {f"{k}": np.full(2**16 + 1, k, dtype) for k, dtype in enumerate("?efqFbd" * 8)}
    arrays |= {"é": np.arange(6.0).reshape(2, 3).T, "none": np.ones((0, 2)), "one": np.ones(())}
    tensors = {name: Tensor.from_numpy(array) for name, array in arrays.items()}
    tracemalloc.start()
    try:
        save_checkpoint(tensors, path := tmp_path / "a.safetensors")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    found = safetensors.numpy.load_file(path)
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize(
    ("saved", "options", "message"),
    [
        ([ad.Parameter(1.0, "w")] * 2, {}, "two values are named 'w'"),
        ({"w": object()}, {}, "cannot save 'w'"),
        (nn.ReLU(), {}, "nothing to save"),
        ({"w": 1}, {"async_save": True}, "`async_save`"),
        ({"w": 1}, {"enc_key": b"key"}, "enc_key"),
        ({"w": 1}, {"format": "npz"}, "`format`"),
        ({"note": "text"}, {"format": "safetensors"}, "'note' is a string"),
        ({"__metadata__": 1}, {"format": "safetensors"}, "reserves the name"),
    ],
)
def test_refusals_write_no_file(tmp_path, saved, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        save_checkpoint(saved, tmp_path / "a", **options)
    assert not list(tmp_path.iterdir())


def test_loading_needs_little_more_memory_than_the_weights(path):
    net = nn.Dense(2048, 2048, 1, 1)
    save_checkpoint(net, path, crc_check=True)
    tracemalloc.start()
    try:
        load_checkpoint(path, net)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * path.stat().st_size
