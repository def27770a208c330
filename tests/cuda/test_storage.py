"""Tensors and Parameters that move between host and device, and choosing the device."""

import copy
import gc
import pickle
import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn
from ad_compiler.runtime.backends import cuda_backend


def doubling():
    weight = Parameter(np.ones(3, np.float32))

    def double(rate):
        weight[:] *= rate
        return weight.sum()

    return weight, double


def test_a_parameter_is_never_stale_on_either_side():
    weight, double = doubling()
    compiled = ad.compile(double)
    assert [compiled(2.0).item() for _ in range(3)] == [6, 12, 24]
    weight.asnumpy()[0] = 0
    assert compiled(0.5).item() == 8
    weight += 1
    assert compiled(2.0).item() == 22
    weight.set_data(np.arange(3))
    assert compiled(3.0).item() == 9
    assert ad.cache_info(compiled).signatures == 1


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_both_devices_share_a_parameter_and_results(monkeypatch, backend):
    monkeypatch.delenv("AD_COMPILER_DEVICE")
    weight, double = doubling()
    on_gpu, on_cpu = ad.compile(double, device="cuda"), ad.compile(double, backend=backend)
    two = ad.compile(lambda x: x + 1, device="cuda")(Tensor(1.0))
    assert [f(two).item() for f in (on_cpu, on_gpu) * 3] == [6, 12, 24, 48, 96, 192]
    assert weight.tolist() == [64] * 3


def test_set_context_moves_a_compiled_function(monkeypatch, traffic):
    monkeypatch.delenv("AD_COMPILER_DEVICE")
    square, launches = ad.compile(lambda x: x * x), []
    try:
        for target in ("CPU", "GPU", "CPU"):
            ad.set_context(device_target=target)
            assert square(Tensor([3.0])).item() == 9
            launches.append(len(traffic["launch"]))
    finally:
        ad.set_context(device_target="CPU")
    assert launches == [0, 1, 1]


def test_results_stay_on_the_device_and_belong_to_the_caller(traffic):
    increment = ad.compile(lambda x: x + 1)
    values = [Tensor(np.zeros(4))]
    for _ in range(4):
        values.append(increment(values[-1]))
    assert (len(traffic["upload"]), len(traffic["download"])) == (1, 0)
    assert [x.tolist() for x in values] == [[k] * 4 for k in range(5)]
    values[2].asnumpy()[0] = 7
    assert increment(values[2]).tolist() == [8, 3, 3, 3]


def test_a_matrix_on_the_device_is_the_example_of_a_new_signature():
    matrix = ad.compile(lambda x: x + 1)(Tensor(np.ones((2, 3))))
    assert ad.compile(lambda x: x.sum(0))(matrix).tolist() == [4, 4, 4]


def test_arguments_are_written_wherever_they_are():
    @ad.compile
    def bump(x):
        x[1:] += 1

    array, resident = np.zeros(8), ad.compile(lambda x: x * 0)(Tensor(np.ones(4)))
    for _ in range(3):
        bump(array[::2]), bump(resident)
    assert array[::2].tolist() == resident.tolist() == [0, 3, 3, 3]


def test_a_result_is_an_ordinary_tensor():
    def fresh():
        return ad.compile(lambda x: x * 2)(Tensor([1.0, 2.0]))

    twins = [pickle.loads(pickle.dumps(fresh())), copy.deepcopy(fresh()), Parameter(fresh())]
    assert [x.tolist() for x in (*twins, fresh() + 0, np.abs(fresh()))] == [[2, 4]] * 5
    assert (str(fresh()), np.sum(fresh()), bool(fresh()[0])) == ("[2. 4.]", 6, True)


def test_only_a_tensor_on_the_device_offers_its_memory():
    x = Tensor(np.ones((2, 3), np.float16))
    assert not hasattr(x, "__cuda_array_interface__")
    described = ad.compile(lambda x: x + x)(x).__cuda_array_interface__
    assert (described["shape"], described["typestr"]) == ((2, 3), "<f2")


def test_views_and_aliases_of_a_parameter_keep_up_with_the_device(traffic):
    weight, double = doubling()
    compiled, early, alias = ad.compile(double), weight.asnumpy(), Tensor(weight)
    compiled(2.0)
    assert early.tolist() == alias.tolist() == [2, 2, 2]
    early[0] = 0
    assert compiled(2.0).item() == 8
    late = weight[1:]
    del early, alias
    assert compiled(0.5).item() == 4 and late.tolist() == [2, 2]
    del late
    traffic.clear()  # it has the mirror too
    compiled(1.0), compiled(1.0)
    assert not traffic["download"]


def test_exported_memory_stays_shared_whatever_the_host_does(device):
    tensor = ad.compile(lambda x: x * 2)(Tensor([1.0, 2.0]))
    address, _ = tensor.__cuda_array_interface__["data"]
    assert (tensor.tolist(), tensor.__dlpack_device__()) == ([2, 4], (1, 0))
    view = tensor.asnumpy()
    device.upload(address, np.float32([7]))  # as a library that shares the memory would
    view[1] = 8
    assert tensor.tolist() == view.tolist() == [7, 8]
    tensor[0] = 9
    device.download(seen := np.empty(2, np.float32), address)
    assert seen.tolist() == [9, 8]


def test_exported_memory_lives_as_long_as_its_tensor(device):
    weight, double = doubling()
    ad.compile(double)(2.0)
    address, _ = weight.__cuda_array_interface__["data"]
    weight.set_data(np.zeros(3))
    del double
    gc.collect()
    others = [ad.compile(np.negative)(Tensor(np.ones(3, np.float32))) for _ in range(10)]
    device.download(seen := np.empty(3, np.float32), address)
    assert others and seen.tolist() == [2, 2, 2]


def test_source_shows_the_kernels():
    text = ad.source(nn.Softmax(), Tensor(np.ones((3, 20), np.float32))).lowered
    assert "@cuda.jit" in text
    assert "cuda.shared.array" in text
    assert "def entry(run" in text


def test_the_cpu_needs_nothing_of_cuda_and_an_absent_gpu_is_named(monkeypatch):
    for name in ("AD_COMPILER_DEVICE", "NUMBA_ENABLE_CUDASIM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = """
import sys, importlib.util, ad_compiler as ad
assert not [name for name in sys.modules if "cuda" in name.split(".")]
try:
    ad.set_context(device_target="GPU")
except ad.CompileError as error:
    cause = "no NVIDIA GPU" if importlib.util.find_spec("numba_cuda") else "pip install"
    print(cause in str(error))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


def test_the_manuals_snippet(tmp_path, capsys):
    page = (Path(__file__).parents[2] / "docs" / "cuda.md").read_text("utf-8")
    (snippet,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "snippet.py").write_text(snippet, "utf-8")
    runpy.run_path(tmp_path / "snippet.py")
    assert "@cuda.jit" in capsys.readouterr().out


def test_a_tensor_on_the_gpu_is_reshaped_and_written_to():
    @ad.compile
    def marked(x):
        (y := x * 2).reshape(-1)[1] = x.reshape(-1)[0] = -1.0
        return y

    x = ad.compile(lambda x: x + 1)(ad.Tensor(np.zeros((2, 2))))
    assert (marked(x).tolist(), x.tolist()) == ([[2, -1], [2, 2]], [[-1, 1], [1, 1]])


def test_a_tensor_shares_another_librarys_array_on_the_gpu(traffic):
    double = ad.compile(lambda x: x * 2)
    home = double(Tensor(np.arange(6.0).reshape(2, 3)))
    theirs = types.SimpleNamespace(__cuda_array_interface__=home.__cuda_array_interface__)
    traffic.clear()
    result = double(ours := Tensor(theirs))
    assert not traffic["upload"] and not traffic["download"]
    assert result.tolist() == [[0, 4, 8], [12, 16, 20]]
    ours[0] = 7
    assert double(ours).tolist()[0] == [14] * 3 and home.tolist()[0] == [7] * 3
    assert Tensor(theirs, np.float32).tolist() == home.tolist()
    theirs.__cuda_array_interface__["strides"] = (8, 16)
    with pytest.raises(ValueError, match="C-contiguous"):
        Tensor(theirs)


def test_idle_memory_is_given_back(device, monkeypatch):
    ramp = ad.compile(lambda x: np.cumsum(np.outer(x, x), 0)[-1])
    x = np.arange(9.0)
    *_, expected = (ramp(x).tolist() for _ in range(3))
    released, release = [], device.release
    monkeypatch.setattr(device, "release", lambda x: released.append(x) or release(x))
    ad.empty_cache()
    assert len(released) >= 2
    assert [ramp(x).tolist() for _ in range(2)] == [expected] * 2


def test_a_second_function_of_equal_code_is_not_lowered_again(monkeypatch):
    monkeypatch.delenv("AD_COMPILER_VERIFY", raising=False)
    first, second = (ad.compile(lambda x: np.sum(np.sin(x) * 3.25)) for _ in range(2))
    expected = first(np.arange(4.0))
    monkeypatch.setattr(cuda_backend, "lowered", None)
    assert second(np.arange(4.0)) == expected
