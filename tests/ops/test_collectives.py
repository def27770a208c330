"""A job of one rank, which needs no MPI. tests/interop/test_mpi.py has real ones."""

import sys

import pytest

import ad_compiler as ad
from ad_compiler import Tensor, communication, nn, ops


@pytest.fixture(autouse=True)
def without_mpi(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr(communication, "_job", {})


def test_one_rank_keeps_its_gradients():
    communication.init()
    assert (communication.get_rank(), communication.get_group_size()) == (0, 1)
    reducer = nn.DistributedGradReducer(nn.Dense(1, 1).trainable_params(), degree=2)
    gradients = Tensor([[2.0, 4.0]]), Tensor(6.0, ad.float16)
    for reduced in (reducer(gradients), ad.compile(reducer, backend="python")(gradients)):
        assert [each.tolist() for each in reduced] == [[[1, 2]], 3]
        assert [each.dtype for each in reduced] == [ad.float32, ad.float16]
    assert ops.AllReduce(ops.ReduceOp.MAX)(gradients[1]) == 6
    with pytest.raises(ValueError, match="root_rank must be 0, not 1"):
        ops.Broadcast(1)(gradients)
    with pytest.raises(ValueError, match="not 'mean'"):
        ops.AllReduce("mean")(gradients[0])


def test_several_ranks_never_run_as_separate_jobs(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    with pytest.raises(ImportError, match="the extra `mpi`"):
        communication.init()
    with pytest.raises(RuntimeError, match=r"init\(\) first"):
        ops.AllReduce()(Tensor(1.0))
    with pytest.raises(ValueError, match="not 'nccl'"):
        communication.init("nccl")
