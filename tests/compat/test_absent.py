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

    operator, x = mindspore.ops.NMSWithMask(0.5), ad.Tensor(1.0)
    calls = {
        r"linalg\.gmres": lambda x: gmres(x),
        r"ops\.NMSWithMask": lambda x: operator(x),
        r"nn\.GraphCell": lambda x: GraphCell(x)(x),
        r"ops\.geqrf": lambda x: mindspore.ops.geqrf(x),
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


def test_what_is_only_set_up_does_not_refuse(mindspore):
    from mindspore import profiler, runtime

    levels = [getattr(profiler.ProfilerLevel, name) for name in profiler.ProfilerLevel.__members__]
    watcher = profiler.profile(level=levels[1], schedule=profiler.schedule(wait=1))
    formats = [getattr(mindspore.ops.DataType, name) for name in ("F16_Default", "F32_Default")]
    runtime.set_memory(max_size="1GB")
    with runtime.StreamCtx(runtime.Stream()):
        net = (
            nn.SequentialCell(nn.Dense(1, 1), mindspore.nn.SSIM()).to_float(ad.float16).set_train()
        )
    assert (len(net.trainable_params()), levels[1].value, len(set(formats))) == (2, "Level0", 2)
    for use, name in [
        (lambda: watcher.start(), "profile"),
        (lambda: watcher.__enter__(), "profile"),
        (lambda: list(mindspore.ops.DataType), "DataType"),
        (lambda: net(ad.Tensor([[1.0]])), "SSIM"),
        (lambda: ad.compile(net)(ad.Tensor([[1.0]])), "SSIM"),
        (
            lambda: ad.Model(net[0]).train(1, [()], callbacks=[mindspore.SummaryCollector()]),
            "SummaryC",
        ),
    ]:
        with pytest.raises((NotImplementedError, AttributeError, TypeError), match=name):
            use()


def test_an_import_that_may_fail_does(mindspore):
    from mindspore.nn.layer import FlashAttention as needed
    from mindspore.ops import paged_attention as wanted

    found = []
    try:
        from mindspore.nn.layer import FlashAttention
    except ImportError:
        FlashAttention = None
    try:
        from mindspore.ops import paged_attention
    except Exception:
        paged_attention = None
    try:
        import mindspore.nn.transformer.layers
    except ImportError:
        found.append("no module")
    try:
        import mindspore.device_context.ascend  # noqa: F401
        from mindspore.nn import Dense
        from mindspore.nn.layer.conv import Conv2d
    except ImportError:
        Dense = Conv2d = None
    try:
        from mindspore.nn.layer import FlashAttention as reworded
    except ImportError as error:
        raise ImportError("install MindSpore") from error
    assert (FlashAttention, paged_attention, found) == (None, None, ["no module"])
    assert (Dense, Conv2d, reworded, callable(wanted)) == (nn.Dense, nn.Conv2d, needed, True)


@pytest.mark.parametrize("mode", [lambda f: f, ad.compile], ids=["eager", "compiled"])
def test_isinstance_knows_mindspores_base_classes(mindspore, mode):
    from mindspore._c_expression import TensorPy
    from mindspore.common.dtype import Float, Int
    from mindspore.nn.layer.conv import _Conv
    from mindspore.nn.layer.normalization import _BatchNorm

    conv, norm = nn.Conv1d(1, 1, 1), nn.BatchNorm2d(1)

    def ask(x):
        of_cells = isinstance(conv, _Conv), isinstance(norm, _BatchNorm), isinstance(norm, _Conv)
        of_tensors = isinstance(x, TensorPy), isinstance(x, mindspore.ops.Tensor)
        return *of_cells, *of_tensors, isinstance(x.dtype, Float), isinstance(x.dtype, Int)

    assert mode(ask)(ad.Tensor(1.0)) == (True, True, False, True, True, True, False)


def test_collectives_of_one_process(mindspore, monkeypatch):
    from mindspore.mint import distributed

    distributed.init_process_group()
    group, x, gathered = distributed.new_group([0]), ad.Tensor([1.0, 2.0]), ad.ops.zeros(2)
    distributed.all_reduce(x, distributed.ReduceOp.SUM, group)
    distributed.all_gather_into_tensor(gathered, x, group)
    assert (gathered.tolist(), distributed.get_world_size(group)) == ([1, 2], 1)
    assert (
        mindspore.communication.get_rank(mindspore.communication.GlobalComm.WORLD_COMM_GROUP) == 0
    )
    with pytest.raises(ValueError, match="names rank 1"):
        distributed.new_group([0, 1])
    monkeypatch.setenv("PMI_SIZE", "2")
    with pytest.raises(NotImplementedError, match="all_reduce is offered only for one process"):
        distributed.all_reduce(x)
