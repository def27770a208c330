"""The tree of Cells: names, containers, copies and printing."""

import copy
import pickle

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, ParameterTuple, Tensor, nn


class Tree(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = nn.SequentialCell(nn.Dense(2, 3), nn.BatchNorm1d(3))
        self.gain = Parameter(2.0)
        self.named = Parameter(1.0, name="explicit", requires_grad=False)
        self.pair = ParameterTuple([Parameter(1.0, "first"), Parameter(2.0)])
        self.shared = self.gain
        self.unregistered = [nn.BatchNorm1d(1, affine=False)]

    def construct(self, x):
        return self.gain * self.body(x)


def names(parameters):
    return " ".join(parameter.name for parameter in parameters)


def test_own_parameters_come_first_and_each_comes_once():
    tree = Tree()
    assert names(tree.trainable_params()) == (
        "gain first Parameter$1 body.0.weight body.0.bias body.1.gamma body.1.beta"
    )
    assert names(tree.untrainable_params()) == "explicit body.1.moving_mean body.1.moving_variance"
    assert list(tree.state_dict())[:2] == ["gain", "named"]


def test_wrapping_renames_parameters_unless_it_is_told_not_to():
    net = nn.Dense(1, 1, has_bias=False)
    assert names(nn.WithLossCell(net, nn.MSELoss()).get_parameters()) == "weight"
    assert names(nn.SequentialCell(nn.ReLU(), net).get_parameters()) == "1.weight"


def test_a_container_that_grows_names_its_new_children():
    holder = nn.Cell()
    holder.blocks, holder.heads = nn.CellList(), nn.CellDict()
    holder.blocks.append(nn.PReLU())
    holder.blocks.insert(0, nn.Dense(1, 1, has_bias=False))
    holder.heads["left"] = nn.PReLU()
    assert names(holder.get_parameters()) == "blocks.0.weight blocks.1.w heads.left.w"
    del holder.blocks[0]
    assert isinstance(holder.heads.pop("left"), nn.PReLU)
    assert names(holder.get_parameters()) == "blocks.0.w"


def test_a_slice_of_a_sequence_shares_its_cells_and_their_names():
    chain = nn.SequentialCell({"clip": nn.ReLU(), "mix": nn.Dense(1, 1, 2, 1), "end": nn.Tanh()})
    assert chain[:2](Tensor([[-1.0], [3.0]])).tolist() == [[1], [7]]
    assert names(chain[1:].get_parameters()) == "mix.weight mix.bias"
    with pytest.raises(TypeError, match="must be a Cell"):
        chain.append(np.tanh)


def test_compiled_code_indexes_slices_and_follows_containers():
    class Mixer(nn.Cell):
        def __init__(self):
            super().__init__()
            self.steps = nn.CellList([nn.Dense(1, 1, 2, bias) for bias in (1, 2, 3)])
            self.heads = nn.CellDict({"clip": nn.ReLU(), "plain": nn.Identity()})

        def construct(self, x, choice):
            for step in self.steps[1:]:
                x = step(x)
            return self.heads["clip"](self.steps[choice](x))

    mixer, x = ad.compile(Mixer(), backend="python"), Tensor([0.0])
    assert [mixer(x, Tensor(choice)).item() for choice in range(3)] == [15, 16, 17]
    assert ad.cache_info(mixer).compiles == 1
    mixer.steps.append(nn.Dense(1, 1, 1, 100))
    assert mixer(x, Tensor(0)).item() == 215


def test_assigning_to_a_parameter_writes_in_place():
    tree = Tree()
    gain = tree.gain
    tree.gain = 5.0
    assert tree.gain is gain
    assert gain.item() == 5


def test_set_train_reaches_every_cell():
    tree = Tree()
    assert not any(cell.training for _, cell in tree.cells_and_names())
    assert all(cell.training for _, cell in tree.set_train().cells_and_names())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_compiled_cell_uses_its_own_weights(duplicate):
    tree, x = ad.compile(Tree(), backend="python"), Tensor([[1.0, 2.0]])
    before = tree(x).asnumpy()
    twin = duplicate(tree)
    twin.gain = 4.0
    np.testing.assert_allclose(twin(x), 2 * before)
    np.testing.assert_array_equal(tree(x), before)
    assert names(twin.get_parameters()) == names(tree.get_parameters())


def test_printing_shows_the_tree():
    assert str(Tree()).splitlines() == [
        "Tree(",
        "  (body): SequentialCell(",
        "    (0): Dense(in_channels=2, out_channels=3, has_bias=True)",
        "    (1): BatchNorm1d(num_features=3, eps=1e-05, momentum=0.9)",
        "  )",
        ")",
    ]


def test_a_list_that_grows_after_it_is_assigned_loads_the_names_that_mindspore_guesses(tmp_path):
    net = nn.Cell()
    net.blocks = nn.CellList()
    for _ in range(3):
        net.blocks.append(nn.SequentialCell(nn.PReLU()))
    keys = ["0.0.w", "0.1.0.w", "0.2.0.w"]  # as MindSpore 2.10 names them
    ad.save_checkpoint({key: Tensor([k + 1.0]) for k, key in enumerate(keys)}, tmp_path / "a.ckpt")
    ad.load_checkpoint(tmp_path / "a.ckpt", net, naming="mindspore")
    assert [parameter.item() for parameter in net.get_parameters()] == [1, 2, 3]
