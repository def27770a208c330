"""`import mindspore`, after `compat.install()`."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import ad_compiler as ad
from ad_compiler import amp, compat, initializer, nn, ops, train
from ad_compiler.compat.aliases import PATHS

IMPORTS = {
    "mindspore:Tensor": ad.Tensor,
    "mindspore:load_checkpoint": train.load_checkpoint,
    "mindspore:Model": train.Model,
    "mindspore:half": ad.float16,
    "mindspore.amp:all_finite": amp.all_finite,
    "mindspore.common:ParameterTuple": ad.ParameterTuple,
    "mindspore.common.dtype:int32": ad.int32,
    "mindspore.common.initializer:TruncatedNormal": initializer.TruncatedNormal,
    "mindspore.common.parameter:Parameter": ad.Parameter,
    "mindspore.context:GRAPH_MODE": ad.GRAPH_MODE,
    "mindspore.nn.layer:Norm": nn.Norm,
    "mindspore.nn.optim:Momentum": nn.Momentum,
    "mindspore.ops.composite:HyperMap": ops.HyperMap,
    "mindspore.ops.functional:depend": ops.depend,
    "mindspore.ops.operations._grad_ops:NLLLossGrad": ops.NLLLossGrad,
    "mindspore.ops.operations._inner_ops:Lamb": ops.Lamb,
    "mindspore.ops.operations.inner_ops:ScaleGrad": ops.ScaleGrad,
    "mindspore.ops.primitive:constexpr": ad.constexpr,
    "mindspore.train.callback:LossMonitor": train.LossMonitor,
}


@pytest.mark.usefixtures("mindspore")
@pytest.mark.parametrize(("place", "expected"), IMPORTS.items(), ids=IMPORTS)
def test_an_import_gives_the_very_object(place, expected):
    path, name = place.split(":")
    assert getattr(importlib.import_module(path), name) is expected


def test_every_path_is_also_an_attribute_of_its_parent(mindspore):
    for path in PATHS:
        module = mindspore
        for name in path.split(".")[1:]:
            module = getattr(module, name)
        assert module is importlib.import_module(path)


def test_hints_for_the_other_compiler_change_nothing(mindspore):
    from mindspore._extends import cell_attr_register
    from mindspore._extends.parse import compile_config
    from mindspore.common.api import _pynative_executor

    @mindspore.jit_class
    class Scale(nn.Cell):
        @cell_attr_register
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        @mindspore.lazy_inline(attrs=["factor"])
        def construct(self, x):
            return self.factor * x

    compile_config.CHECK_BPROP = 1
    config = mindspore.JitConfig(jit_level="O1")
    result = mindspore.jit(Scale(2), jit_config=config)(mindspore.tensor(3))
    _pynative_executor.sync()
    assert result.item() == 6


def test_set_device_refuses_an_absent_device(mindspore, monkeypatch):
    monkeypatch.delenv("AD_COMPILER_DEVICE", raising=False)
    with pytest.raises(ad.CompileError, match="ascend"):
        mindspore.set_device("Ascend")


def test_installing_twice_keeps_the_first(mindspore):
    compat.install()
    assert sys.modules["mindspore"] is mindspore


def test_the_real_package_is_not_displaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "mindspore", ModuleType("mindspore"))
    with pytest.raises(RuntimeError, match="already imported"):
        compat.install()


def test_the_pytest_plugin_installs_before_any_conftest(tmp_path):
    (tmp_path / "conftest.py").write_text("import mindspore\n")
    (tmp_path / "test_program.py").write_text(
        "import pytest\n"
        "import mindspore.ops.operations as P\n"
        "@pytest.mark.level0\n"
        "def test_sum():\n"
        "    assert P.Add()(1, 2).item() == 3\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "ad_compiler.compat"]
    environment = {**os.environ, "PYTHONPATH": str(Path(ad.__file__).parents[1])}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "1 passed in" in run.stdout, run.stdout + run.stderr


def test_a_module_does_not_hide_the_function_that_it_is_named_after(mindspore):
    from mindspore.common.mutable import mutable
    from mindspore.common.recompute import recompute
    from mindspore.graph.lazy_inline import lazy_inline

    common = mindspore.common
    assert (common.mutable, common.recompute) == (mutable, recompute)
    assert mindspore.graph.lazy_inline is lazy_inline


def test_the_private_questions_about_parallel_modes_have_answers(mindspore):
    from mindspore.parallel import _utils

    assert (_utils._get_parallel_mode(), _utils._get_device_num()) == ("stand_alone", 1)
    assert not _utils._is_sharding_propagation()
