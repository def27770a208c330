"""cuBLAS, cuSOLVER and cuDNN's frontend as their documentation describes them, computed by NumPy.

They check their arguments, and reach the simulator's memory through its own bounds checks.
"""

import collections
import ctypes
import importlib.util
import itertools
import sys
import types

import numpy as np
import scipy.linalg

from ad_compiler.ir.types import BFLOAT16

CUDA_TYPES = {0: np.dtype("f4"), 1: np.dtype("f8"), 2: np.dtype("f2"), 14: BFLOAT16}
COMPUTE_32F, FULL_PRECISION_REDUCTION = 68, 16
Names = types.SimpleNamespace


def view(device, address, dtype, shape, strides):
    assert type(address) is int and address % dtype.itemsize == 0
    length = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    flat = device._bytes(address, length * dtype.itemsize).view(f"u{dtype.itemsize}")
    steps = [step * dtype.itemsize for step in strides]
    return np.lib.stride_tricks.as_strided(flat, shape, steps).view(dtype)


class Cublas:
    cuBLASError = type("cuBLASError", (Exception,), {})
    ComputeType, GemmAlgo = Names(COMPUTE_32F=COMPUTE_32F), Names(DEFAULT=-1)
    Math = Names(DEFAULT_MATH=0, DISALLOW_REDUCED_PRECISION_REDUCTION=FULL_PRECISION_REDUCTION)
    FillMode, SideMode = Names(LOWER=0, UPPER=1), Names(LEFT=0, RIGHT=1)
    Operation, DiagType = Names(N=0, T=1), Names(NON_UNIT=0, UNIT=1)

    def __init__(self, device, calls):
        self.device, self.calls, self.mode = device, calls, 0

    def create(self):
        return 1

    def set_stream(self, handle, stream):
        assert stream == self.device.stream

    def set_workspace(self, handle, address, nbytes):
        assert address % 256 == 0

    def set_math_mode(self, handle, mode):
        self.mode = mode

    def matrix(self, address, rows, columns, leading, flip=0, dtype=CUDA_TYPES[1]):
        """Stored by columns."""
        if flip:
            return self.matrix(address, columns, rows, leading, 0, dtype).T
        assert leading >= max(rows, 1)
        return view(self.device, address, dtype, (rows, columns), (1, leading))

    def _gemm(self, number, flips, m, n, k, alpha, beta, count, *stacks):
        alpha, beta = (number.from_address(x).value for x in (alpha, beta))
        for i in range(count):
            a, b, c = (
                self.matrix(at + i * step * kind.itemsize, *shape, leading, flip, kind)
                for (at, kind, leading, step), shape, flip in zip(
                    stacks, [(m, k), (k, n), (m, n)], (*flips, 0), strict=True
                )
            )
            with np.errstate(all="ignore"):
                product = alpha * a.astype(float) @ b.astype(float)
                c[...] = product + beta * c.astype(float) if beta else product

    def _plain(self, code, _, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, beta, c, count = rest[:3], rest[3:6], rest[6], rest[7:10], rest[10]
        assert self.mode == 0
        self.calls["sd"[code] + "gemm"] += 1
        stacks = ((at, CUDA_TYPES[code], *steps) for at, *steps in (a, b, c))
        number = (ctypes.c_float, ctypes.c_double)[code]
        self._gemm(number, (flip_a, flip_b), m, n, k, alpha, beta, count, *stacks)

    def sgemm_strided_batched(self, *arguments):
        self._plain(0, *arguments)

    def dgemm_strided_batched(self, *arguments):
        self._plain(1, *arguments)

    def gemm_strided_batched_ex(self, _, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, beta, c, (count, compute, algorithm) = (
            rest[:4],
            rest[4:8],
            rest[8],
            rest[9:13],
            rest[13:],
        )
        assert (compute, algorithm, self.mode) == (COMPUTE_32F, -1, FULL_PRECISION_REDUCTION)
        assert a[1] == b[1] in (2, 14) and c[1] in (a[1], 0)
        self.calls["gemm_ex"] += 1
        stacks = ((at, CUDA_TYPES[code], *steps) for at, code, *steps in (a, b, c))
        self._gemm(ctypes.c_float, (flip_a, flip_b), m, n, k, alpha, beta, count, *stacks)

    def dtrsm(self, _, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb):
        self.calls["trsm"] += 1
        a, b = self.matrix(a, *[n if side else m] * 2, lda), self.matrix(b, m, n, ldb)
        assert ctypes.c_double.from_address(alpha).value == 1 and not diag
        a = np.triu(a) if uplo else np.tril(a)
        a = a.T if trans else a
        b[...] = np.linalg.solve(a.T, b.T).T if side else np.linalg.solve(a, b)


class Cusolver:
    def __init__(self, device, calls):
        self.device, self.calls, self.matrix = device, calls, Cublas(device, calls).matrix

    create, set_stream = Cublas.create, Cublas.set_stream

    def dpotrf_buffer_size(self, _, uplo, n, a, lda):
        return 3 * n

    def dgetrf_buffer_size(self, _, m, n, a, lda):
        return 5 * n

    def _integers(self, address, count):
        return view(self.device, address, np.dtype("i4"), [count], [1])

    def dpotrf(self, _, uplo, n, a, lda, workspace, length, info):
        self.calls["potrf"] += 1
        assert length >= 3 * n
        self.device._bytes(workspace, 8 * length)[:] = 0xFF
        a = self.matrix(a, n, n, lda)
        a[...], self._integers(info, 1)[0] = scipy.linalg.lapack.dpotrf(a, not uplo, clean=False)

    def dgetrf(self, _, m, n, a, lda, workspace, pivots, info):
        self.calls["getrf"] += 1
        self.device._bytes(workspace, 8 * 5 * n)[:] = 0xFF
        a = self.matrix(a, m, n, lda)
        a[...], rows, self._integers(info, 1)[0] = scipy.linalg.lapack.dgetrf(a)
        self._integers(pivots, min(m, n))[:] = rows + 1

    def dgetrs(self, _, trans, n, count, a, lda, pivots, b, ldb, info):
        self.calls["getrs"] += 1
        a, b, rows = (
            self.matrix(a, n, n, lda),
            self.matrix(b, n, count, ldb),
            self._integers(pivots, n),
        )
        assert 1 <= rows.min() <= rows.max() <= n
        b[...], self._integers(info, 1)[0] = scipy.linalg.lapack.dgetrs(a, rows - 1, b, trans)


class Tensor:
    def __init__(self, dim=None, stride=None, data_type=None):
        self.dim, self.stride, self.data_type, self.is_output = dim, stride, data_type, False

    def _setter(name):
        return lambda self, value: setattr(self, name, value) or self

    set_dim, set_stride = _setter("dim"), _setter("stride")
    set_data_type, set_output = _setter("data_type"), _setter("is_output")


def _taps(x, w, y, pre_padding, post_padding, stride, dilation):
    """For each group and tap: where it is in the padded image, in the filter and in the result."""
    axes = list(zip(x[2:], w[2:], pre_padding, post_padding, stride, dilation, strict=True))
    places = [(n + a + b - (size - 1) * d - 1) // s + 1 for n, size, a, b, s, d in axes]
    assert len(axes) in (2, 3) and list(y) == [x[0], w[0], *places] and x[1] % w[1] == 0
    filters = w[0] // (x[1] // w[1])
    for g, *tap in itertools.product(range(x[1] // w[1]), *map(range, w[2:])):
        steps = zip(tap, places, stride, dilation, strict=True)
        spans = (slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in steps)
        own = slice(g * filters, (g + 1) * filters)
        yield np.s_[:, g * w[1] : (g + 1) * w[1], *spans], np.s_[own, :, *tap], np.s_[:, own]


def _convolution(role, given, shape, **geometry):
    arrays = [*given[:role], np.zeros(shape), *given[role:]]
    shapes = [x.shape for x in arrays]
    widths = [(0, 0), (0, 0), *zip(geometry["pre_padding"], geometry["post_padding"], strict=True)]
    arrays[0] = np.pad(arrays[0], widths)
    for places in _taps(*shapes, **geometry):
        x, w, y = (array[at] for array, at in zip(arrays, places, strict=True))
        if role == 0:
            x += np.einsum("fc,nf...->nc...", w, y)
        elif role == 1:
            w += np.einsum("nci,nfi->fc", x.reshape(*x.shape[:2], -1), y.reshape(*y.shape[:2], -1))
        else:
            y += np.einsum("nc...,fc->nf...", x, w)
    inside = tuple(slice(a, a + n) for (a, _), n in zip(widths, shapes[0], strict=True))
    return [arrays[0][inside] if role == 0 else arrays[role]]


def _scores(q, k, scale, bias):
    scores = q @ k.swapaxes(2, 3) * scale
    assert all(x.ndim == 4 and x.shape[3] == k.shape[2] for x in bias)
    return scores + sum(bias)


def _sdpa(scale, q, k, v, *bias):
    scores = _scores(q, k, scale, bias)
    stats = np.logaddexp.reduce(scores, 3, keepdims=True)
    stats[stats == -np.inf] = 0  # the least helpful answer for a row that is all hidden
    return np.exp(scores - stats) @ v, stats


def _sdpa_backward(scale, q, k, v, o, d_o, stats, *bias):
    weights = np.exp(_scores(q, k, scale, bias) - stats)
    d_scores = scale * weights * (d_o @ v.swapaxes(2, 3) - (d_o * o).sum(3, keepdims=True))
    return d_scores @ k, d_scores.swapaxes(2, 3) @ q, weights.swapaxes(2, 3) @ d_o


class Graph:
    """Its methods must be called in the order of `STEPS`."""

    STEPS = (
        "validate",
        "build_operation_graph",
        "create_execution_plans",
        "deselect_numeric_notes",
        "check_support",
        "build_plans",
    )
    WORKSPACE = 1000

    def __init__(self, library, io_data_type, intermediate_data_type, compute_data_type, handle):
        assert compute_data_type == intermediate_data_type == np.promote_types(io_data_type, "f4")
        self.library, self.dtype, self.done = library, io_data_type, {}

    tensor = staticmethod(Tensor)

    def __getattr__(self, step):
        assert step == self.STEPS[len(self.done)]
        if step == "check_support" and self.name in self.library.unsupported:
            raise self.library.cudnnGraphNotSupportedError
        return lambda *arguments: self.done.update({step: arguments})

    def _node(self, name, inputs, count, function):
        self.name, self.function = name, function
        self.inputs, self.outputs = [x for x in inputs if x], [Tensor() for _ in range(count)]
        return self.outputs

    def _convolution(self, name, role, inputs, geometry):
        def function(*given):
            return _convolution(role, given, self.outputs[0].dim, **geometry)

        return self._node(name, inputs, 1, function)[0]

    def conv_dgrad(self, loss, filter, **geometry):
        return self._convolution("conv_dgrad", 0, [filter, loss], geometry)

    def conv_wgrad(self, image, loss, **geometry):
        return self._convolution("conv_wgrad", 1, [image, loss], geometry)

    def conv_fprop(self, image, weight, **geometry):
        return self._convolution("conv_fprop", 2, [image, weight], geometry)

    def _check_attention(self, *tensors):
        assert self.dtype.itemsize == 2
        for x in tensors:
            assert len(x.dim) == 4 and x.dim[3] % 8 == 0 and x.stride[3] == 1
            assert x.data_type == self.dtype and x.dim[:2] == tensors[0].dim[:2]

    def sdpa(self, q, k, v, attn_scale, generate_stats, bias=None):
        self._check_attention(q, k, v)
        assert generate_stats is True and type(attn_scale) is float
        return self._node("sdpa", [q, k, v, bias], 2, lambda *x: _sdpa(attn_scale, *x))

    def sdpa_backward(self, q, k, v, o, dO, stats, attn_scale, bias=None):
        self._check_attention(q, k, v, o, dO)
        assert stats.dim == [*q.dim[:3], 1] and stats.data_type == np.float32
        inputs = [q, k, v, o, dO, stats, bias]
        return self._node("sdpa_backward", inputs, 3, lambda *x: _sdpa_backward(attn_scale, *x))

    def get_workspace_size(self):
        return self.WORKSPACE

    def execute(self, addresses, workspace, handle):
        library, (notes,) = self.library, self.done["deselect_numeric_notes"]
        assert tuple(self.done) == self.STEPS and {*addresses} == {*self.inputs, *self.outputs}
        assert "DOWN_CONVERT_INPUTS" in notes and ("TENSOR_CORE" in notes) == (self.dtype == "f4")
        assert all(x % 16 == 0 for x in addresses.values()) and all(
            x.is_output for x in self.outputs
        )
        library.device._bytes(workspace, self.WORKSPACE)[:] = 0xFF
        library.calls[self.name] += 1
        arrays = {
            x: view(library.device, at, x.data_type, x.dim, x.stride) for x, at in addresses.items()
        }
        with np.errstate(all="ignore"):
            results = self.function(*(arrays[x].astype(float) for x in self.inputs))
            for tensor, result in zip(self.outputs, results, strict=True):
                assert list(result.shape) == tensor.dim
                arrays[tensor][...] = result


class Cudnn:
    cudnnGraphNotSupportedError = type("cudnnGraphNotSupportedError", (Exception,), {})
    data_type = Names(
        HALF=CUDA_TYPES[2], BFLOAT16=BFLOAT16, FLOAT=CUDA_TYPES[0], DOUBLE=CUDA_TYPES[1]
    )
    heur_mode = Names(A=0, FALLBACK=2)
    NOTES = (
        "TENSOR_CORE DOWN_CONVERT_INPUTS REDUCED_PRECISION_REDUCTION FFT NONDETERMINISTIC WINOGRAD"
    )
    numerical_note = Names(**{note: note for note in NOTES.split()})

    def __init__(self, device, calls):
        self.device, self.calls, self.unsupported = device, calls, set()

    create_handle, set_stream = Cublas.create, Cublas.set_stream

    def pygraph(self, **options):
        return Graph(self, **options)


class Libraries:
    def __init__(self, device):
        self.calls = collections.Counter()
        self.cublas, self.cusolverDn, self.cudnn = (
            kind(device, self.calls) for kind in (Cublas, Cusolver, Cudnn)
        )


def module(monkeypatch, name, libraries):
    """A copy of one of the runtime's modules that has imported the stand-ins."""
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "nvmath.bindings", libraries)
        patch.setitem(sys.modules, "cudnn", libraries.cudnn)
        spec = importlib.util.find_spec(f"ad_compiler.runtime.cuda.{name}")
        spec.loader.exec_module(found := importlib.util.module_from_spec(spec))
    return found
