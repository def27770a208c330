"""What libraries ask of MindSpore beside its operators. The answers are those of 2.10."""

import importlib.metadata

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, mint, nn, ops
from ad_compiler.initializer import HeNormal, initializer


def test_the_distribution_is_found_by_name_and_is_not_listed(mindspore):
    assert importlib.metadata.version("mindspore") == mindspore.__version__
    assert "mindspore" not in [each.name for each in importlib.metadata.distributions()]


def test_inner_paths(mindspore):
    from mindspore.common.api import _function_forbid_reuse
    from mindspore.graph.api import _no_grad
    from mindspore.nn.utils import no_init_parameters
    from mindspore.ops.function.nn_func import pad_ext

    assert _function_forbid_reuse(len) is len and _no_grad is mindspore._no_grad
    assert pad_ext is mindspore.mint.functional.pad
    with no_init_parameters():
        assert mindspore.nn.Linear(3, 2).weight.shape == (2, 3)


def test_next_takes_from_the_members_of_a_cell():
    net = nn.SequentialCell(nn.Dense(2, 3))
    members = net.get_parameters()
    assert [next(members).shape, next(members).shape, next(members, None)] == [(3, 2), (3,), None]
    assert next(net.parameters_and_names())[0] == "0.weight"
    assert next(net.cells_and_names())[1] is net


def test_to_converts_only_the_floats_of_a_cell():
    net = mint.nn.BatchNorm1d(2)
    net.register_buffer("table", ops.ones(2))
    net.register_buffer("places", ops.arange(2))
    assert net.to("CPU").weight.dtype == ad.float32
    dtypes = {name: x.dtype for name, x in net.to(ad.float16).state_dict().items()}
    assert dtypes.pop("places") == dtypes.pop("num_batches_tracked") == ad.int64
    assert set(dtypes.values()) == {ad.float16}
    with pytest.raises(TypeError, match="only be converted to floats"):
        net.to(ad.int32)


@pytest.mark.parametrize("layer", [nn.Conv1d, nn.Conv1dTranspose])
def test_a_one_dimensional_window_reads_as_one_row(layer):
    conv = layer(2, 4, 3, 2, "pad", 1, 2)
    found = conv.kernel_size, conv.stride, conv.padding, conv.dilation
    assert found == ((1, 3), (1, 2), (0, 0, 1, 1), (1, 2))
    assert nn.Conv2d(2, 4, 3, 2, "pad", 1).padding == 1


def test_a_subclass_convolves_with_the_parts_of_its_base():
    conv = mint.nn.Conv2d(1, 2, 3, padding=(1, 2), padding_mode="reflect")
    x = Tensor(np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4))
    padded = ops.pad(x, conv._reversed_padding, "reflect")
    assert conv.conv2d(padded, conv.weight, conv.bias).tolist() == conv(x).tolist()


def test_a_slope_is_read_only_when_a_weight_is_drawn():
    HeNormal(ops.ones((2, 2)))
    ad.set_seed(0)
    assert initializer(HeNormal(2), (200, 100)).std().item() == pytest.approx(0.004**0.5, rel=0.03)


def test_compiled_code_takes_the_first_parameter():
    net = nn.Dense(2, 2).to(ad.float16)
    assert ad.compile(lambda x: x.to(next(net.get_parameters()).dtype))(ops.ones(2)).dtype == "f2"


class Config:
    aliases = {"gain": "scale"}  # noqa: RUF012

    def __getattribute__(self, key):
        return super().__getattribute__(super().__getattribute__("aliases").get(key, key))


def test_a_configuration_may_rename_its_attributes():
    config = Config()
    slope = ad.grad(lambda x: x * config.gain * getattr(config, "absent", 2.0))
    for config.scale in (3.0, 4.0):
        assert slope(1.0) == 2 * config.scale
    config.absent = 5.0
    assert slope(1.0) == 20


def test_a_star_import_binds_the_module_of_dtypes(mindspore):
    exec("from mindspore.common import *", names := {})
    assert names["dtype"].float32 == mindspore.float32


def test_layers_that_seed_their_own_operators_draw_apart(mindspore):
    from mindspore.common.seed import _get_graph_seed

    assert _get_graph_seed(0, "dropout") == (0, 0)
    drops = [ops.Dropout(0.5, *_get_graph_seed(5, "dropout")) for _ in range(2)]
    first, second = (drop(ops.ones(64))[1].asnumpy() for drop in drops)
    assert (first != second).any()


def test_a_cell_that_replaces_a_placeholder_comes_last():
    net = nn.Cell()
    net.blocks, net.first = [], nn.Dense(1, 1, has_bias=False)
    net.blocks = nn.SequentialCell(nn.Dense(1, 1, has_bias=False))
    assert [x.name for x in net.trainable_params()] == ["first.weight", "blocks.0.weight"]
