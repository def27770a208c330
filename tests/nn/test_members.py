"""A Cell's private tables, and the attributes of layers as MindSpore has them."""

import copy
import pickle

import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, mint, nn, ops


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


class Chain(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first = nn.ReLU()
        self._cells["0"] = nn.SequentialCell(nn.Identity())
        self._params["gain"] = Parameter(3.0, "kept")
        self._buffers["shift"] = Tensor(1.0)

    def construct(self, x):
        for cell in self._cells.values():
            x = cell(x)
        return x * self._params["gain"] + self._buffers["shift"] + len(self._cells["0"]._cells)


def test_the_tables_are_read_and_written_through():
    net, x = Chain(), Tensor(-2.0)
    compiled = ad.compile(lambda x: net(x))
    assert (list(net._cells), net.gain.name) == (["first", "0"], "kept")
    assert list(net.state_dict()) == ["gain", "shift"]
    assert net(x) == compiled(x) == 2
    net._cells.pop("first")
    assert net(x) == compiled(x) == -4
    net._cells["0"]._cells["0"] = nn.Hardtanh()
    net._buffers["shift"] = Tensor(5.0)
    assert net(x) == compiled(x) == 3
    net._buffers = {}
    assert list(net.state_dict()) == ["gain"]
    with pytest.raises(TypeError, match="cannot hold a Tensor"):
        net._params["gain"] = Tensor(1.0)


def test_compiled_code_cannot_change_a_table():
    net = Chain()

    def change(x):
        net._buffers["shift"] = x

    with pytest.raises((TypeError, ad.CompileError)):
        ad.compile(change)(Tensor(2.0))


def test_replacing_the_children_of_a_sequence_keeps_their_names():
    net = nn.SequentialCell({"a": nn.Dense(1, 1), "b": nn.ReLU()})
    net._cells["b"] = nn.Tanh()
    net.cell_list = list(net._cells.values())
    assert [type(each) for each in net[:]] == [nn.Dense, nn.Tanh]
    assert list(net.parameters_dict()) == ["a.weight", "a.bias"]


def test_a_pickle_with_the_former_attributes_loads():
    net = nn.SequentialCell(nn.BatchNorm1d(2, momentum=0.75))
    net[0].register_buffer("count", Tensor(1))
    for cell in (net[0], net):
        for former, name in cell._stored_as.items():
            if name in vars(cell):
                vars(cell)[former] = vars(cell).pop(name)
    for loaded in (pickle.loads(pickle.dumps(net)), copy.deepcopy(net)):
        assert (loaded[0].momentum, list(loaded[0]._buffers)) == (0.25, ["count"])


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.BatchNorm2d(2, momentum=0.75), {"momentum": 0.25}),
        (nn.MaxPool2d(3, 2), {"kernel_size": 3, "stride": 2, "pad_mode": "VALID"}),
        (nn.AvgPool1d(3, 2), {"kernel_size": (1, 3), "stride": (1, 2)}),
        (nn.AvgPool1d(3, 2, "pad", 1), {"kernel_size": 3, "stride": 2}),
        (nn.MaxPool1d(3, 2, "pad", 1), {"kernel_size": (1, 1, 3)}),
        (nn.GELU(False), {"approximate": "none"}),
        (nn.Conv2dTranspose(1, 1, 3), {"output_padding": 0, "data_format": "NCHW"}),
        (mint.nn.MaxPool2d(2), {"stride": 2}),
    ],
)
def test_attributes_read_as_in_mindspore(layer, expected):
    assert {name: getattr(layer, name) for name in expected} == expected


@pytest.mark.parametrize("layers", [nn, mint.nn])
def test_a_synchronised_batch_norm_of_one_process_is_the_plain_one(layers):
    ad.set_seed(0)
    x, plain, synced = ops.randn(4, 2, 3, 3), layers.BatchNorm2d(2), layers.SyncBatchNorm(2)
    assert_allclose(ad.compile(synced.set_train())(x), plain.set_train()(x), atol=1e-6)
    for ours, theirs in zip(synced.get_parameters(), plain.get_parameters(), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


def test_layers_that_take_their_setting_with_the_input():
    x = Tensor([[1.0, 2.0], [3.0, -4.0]])
    for way in (lambda cell: cell, ad.compile):
        clipped = way(nn.ClipByNorm(1))(x, Tensor([3.0]))
        assert_allclose(clipped, [[1, 2], [1.8, -2.4]], rtol=1e-6)
        assert way(nn.Tril())(x, -1).tolist() == [[0, 0], [3, 0]]
        assert way(nn.Triu())(x).tolist() == [[1, 2], [0, -4]]


class Scaling(nn.Cell):
    def construct(self, x, factor=1):
        return x

    def bprop(self, x, factor, out, dout):
        return dout * factor, None


def test_bprop_takes_keywords_and_owes_gradients_to_internal_parameters():
    net = Scaling()
    gradient = ad.grad(lambda x: net(x, factor=7))
    assert gradient(Tensor(1.0)) == 7
    net.internal_params = ad.ParameterTuple([Parameter(1.0)])
    with pytest.raises(TypeError, match="internal_params"):
        gradient(Tensor(1.0))


def test_recompute_keeps_its_own_keywords():
    def square(x):
        return ad.recompute(ops.square, x, use_reentrant=False)

    assert (square(Tensor(3.0)), ad.grad(square)(Tensor(3.0))) == (9, 6)
