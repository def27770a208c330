"""Names that are not provided can be imported, and refuse when they are used."""

import logging

import pytest

import ad_compiler as ad
from ad_compiler import nn

pytestmark = pytest.mark.usefixtures("mindspore")


def test_an_absent_class_can_be_subclassed_and_tested_for():
    from mindspore import boost
    from mindspore.nn import GraphCell

    class Own(boost.GradientAccumulation):
        def __init__(self):
            pass

    assert not isinstance(nn.ReLU(), GraphCell)
    with pytest.raises(NotImplementedError, match=r"provide mindspore\.boost\.GradientAccum"):
        Own()


@pytest.mark.parametrize("mode", [lambda f: f, ad.compile], ids=["eager", "compiled"])
def test_absent_functions_and_operators_refuse_at_the_call(mindspore, mode):
    from mindspore.nn import GraphCell
    from mindspore.scipy.sparse.linalg import gmres

    operator, x = mindspore.ops.ROIAlign(2, 2, 0.5), ad.Tensor(1.0)
    calls = {
        r"linalg\.gmres": lambda x: gmres(x),
        r"ops\.ROIAlign": lambda x: operator(x),
        r"nn\.GraphCell": lambda x: GraphCell(x),
        r"ops\.stft": lambda x: mindspore.ops.stft(x),
    }
    for name, call in calls.items():
        with pytest.raises((NotImplementedError, AttributeError), match=f"not provide .*{name}"):
            mode(call)(x)


def test_an_absent_dtype_or_constant_is_no_value(mindspore):
    with pytest.raises(TypeError, match=r"does not provide mindspore\.qint4x2"):
        ad.Tensor(1.0, mindspore.qint4x2)
    with pytest.raises(NotImplementedError, match=r"mindspore\.SUCCESS"):
        bool(mindspore.SUCCESS)


def test_a_program_that_asks_is_told_the_truth(mindspore):
    assert not hasattr(mindspore.ops, "paged_attention")
    assert getattr(mindspore.nn, "GraphCell", None) is None


def test_a_module_of_a_family_offers_its_names(mindspore):
    from mindspore.mint.distributed import gather
    from mindspore.nn.layer.conv import Conv2dTranspose

    assert Conv2dTranspose is nn.Conv2dTranspose is mindspore.nn.layer.pooling.Conv2dTranspose
    assert gather is not mindspore.mint.gather


def test_options_for_one_device_are_accepted(mindspore, caplog):
    mindspore.set_device("CPU", 0)
    mindspore.set_context(max_device_memory="1GB")
    mindspore.set_auto_parallel_context(parallel_mode="data_parallel", device_num=1)
    assert mindspore.get_context("max_device_memory") == "1GB"
    assert mindspore.context.get_auto_parallel_context("parallel_mode") == "data_parallel"
    mindspore.reset_auto_parallel_context()
    for options in ({"device_num": 8}, {"parallel_mode": "data_parallel"}):
        with pytest.raises(ValueError, match="device_num"):
            mindspore.set_auto_parallel_context(**options)
    mindspore.log.warning("version %s", mindspore.__version__)
    assert caplog.record_tuples == [("mindspore", logging.WARNING, "version 2.10.0")]
