"""A source-to-source autodiff compiler for NumPy functions and MindSpore-style Cells."""

from ad_compiler import amp, dataset, initializer, mint, nn, ops, train
from ad_compiler.interop import as_numba, as_torch
from ad_compiler.ir.origin import CompileError
from ad_compiler.ops.higher_order import constexpr, mutable
from ad_compiler.runtime.api.checking import check_grad
from ad_compiler.runtime.api.externals import external
from ad_compiler.runtime.api.gradients import get_grad, grad, value_and_grad
from ad_compiler.runtime.api.jvp_vjp import hvp, jvp, vjp
from ad_compiler.runtime.api.profiling import profile
from ad_compiler.runtime.api.rules import checkpointed, custom_jvp, custom_vjp, recompute
from ad_compiler.runtime.api.source import source
from ad_compiler.runtime.api.vmap_jacobians import hessian, jacfwd, jacrev, vmap
from ad_compiler.runtime.jit.compiled import cache_info, compile, jit
from ad_compiler.runtime.objects.cell import ParameterTuple
from ad_compiler.runtime.objects.context import (
    GRAPH_MODE,
    PYNATIVE_MODE,
    empty_cache,
    get_context,
    set_context,
)
from ad_compiler.runtime.objects.dtypes import (
    bfloat16,
    bool_,
    complex64,
    complex128,
    dtype_to_nptype,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    pytype_to_dtype,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ad_compiler.runtime.objects.random import Generator, get_seed, set_seed
from ad_compiler.runtime.objects.tensor import Parameter, Tensor
from ad_compiler.solvers import implicit
from ad_compiler.train import Model, load_checkpoint, load_param_into_net, save_checkpoint
from ad_compiler.train.random_state import get_rng_state, set_rng_state

__all__ = [
    "GRAPH_MODE",
    "PYNATIVE_MODE",
    "CompileError",
    "Generator",
    "Model",
    "Parameter",
    "ParameterTuple",
    "Tensor",
    "amp",
    "as_numba",
    "as_torch",
    "bfloat16",
    "bool_",
    "cache_info",
    "check_grad",
    "checkpointed",
    "communication",
    "compile",
    "complex64",
    "complex128",
    "constexpr",
    "custom_jvp",
    "custom_vjp",
    "dataset",
    "dtype_to_nptype",
    "empty_cache",
    "external",
    "float16",
    "float32",
    "float64",
    "get_context",
    "get_grad",
    "get_rng_state",
    "get_seed",
    "grad",
    "hessian",
    "hvp",
    "implicit",
    "initializer",
    "int8",
    "int16",
    "int32",
    "int64",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "load_checkpoint",
    "load_param_into_net",
    "mint",
    "mutable",
    "nn",
    "ops",
    "profile",
    "pytype_to_dtype",
    "recompute",
    "save_checkpoint",
    "set_context",
    "set_rng_state",
    "set_seed",
    "source",
    "train",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "value_and_grad",
    "vjp",
    "vmap",
]
