"""Complex numbers, Fourier transforms and general eigenvalues."""

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.signal  # noqa: F401

NORMS = (None, "ortho", "forward")


def parts(*results):
    """Only real results are differentiated by the checks."""
    return [(result, np.real(result), np.imag(result)) for result in results]


def _one_axis(f, m, v, long):
    return parts(f(v), f(long, norm="ortho"), f(m, 7, 0, "forward"), f(m, 3), f(long, 9))


def _axes(f, m, cube):
    return parts(f(m), f(cube, norm="ortho"), f(cube, (3, 5), (2, 0), "forward"))


def _cosines(kind):
    return lambda f, m, v: [
        *(f(v, kind, norm=norm) for norm in NORMS),
        f(m, kind, 5, 0),
        f(m.real, kind, norm="ortho", orthogonalize=False),
        f(m.real, kind, orthogonalize=True),
    ]


def _names(names, modules=("fft", "scipy.fft")):
    return " ".join(f"{module}.{name}" for module in modules for name in names.split())


TABLE = {
    "complex64 complex128": lambda f, s: f(s + 2j),
    "angle": lambda f, v, w, i, s: (f(v + 1j * w), f(v * 1j, deg=True), f(v), f(i), f(s + 1j)),
    "sort_complex": lambda f, v, i, j: parts(f(i + 1j * v), f(j)),
    "real_if_close": lambda f, v, w: parts(f(v + 1e-20j), f(v + 1j * w), f(v)),
    _names("sqrt log log2 log10 arcsin arccos arctanh", ["emath"]): lambda f, v, unit, s, i: parts(
        f(2 * v), f(unit), f(s), f(s - 3), f(v + 0.5j), f(i + 2)
    ),
    _names(
        "acos acosh asin asinh atan atanh cos cosh exp log log10 sin sinh sqrt tan tanh", ["cmath"]
    ): lambda f, s, scalar: parts(f(s), f(s + 1j * scalar), f(complex(-2, s)), f(0.5j)),
    _names("isfinite isinf isnan phase polar", ["cmath"]): lambda f, s: (f(s), f(s - 2j)),
    "cmath.rect": lambda f, s, scalar: parts(f(s, scalar)),
    "cmath.isclose": lambda f, s: (f(s + 1j, s + 1j + 1e-12), f(s, 1j), f(s, 0, abs_tol=1)),
    _names("fft ifft rfft irfft hfft ihfft"): _one_axis,
    _names("fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"): _axes,
    _names("hfft2 ihfft2 hfftn ihfftn", ["scipy.fft"]): _axes,
    _names("dct idct dst idst", ["scipy.fft"]): [_cosines(kind) for kind in (1, 2, 3, 4)],
    _names("dctn idctn dstn idstn", ["scipy.fft"]): lambda f, m, cube: (
        f(m),
        f(cube, 3, (3, 5), (2, 0), "ortho"),
    ),
    _names("fftshift ifftshift"): lambda f, m, v, long: (f(m), f(v), f(long), f(m, axes=0)),
    _names("fftfreq rfftfreq"): lambda f, s, count, long: (f(count, s), f(len(long), s), f(6)),
    "scipy.signal.fftconvolve scipy.signal.oaconvolve": [
        lambda f, long, v: [f(*pair, mode) for pair in ((long, v), (v, long)) for mode in MODES],
        lambda f, m, n, tall: (f(m, tall, "same"), f(m, n, axes=1), f(m, n[:1, :2], "valid")),
    ],
    "linalg.eigvals": lambda f, square, definite, stack: parts(f(square), f(definite), f(stack)),
    "linalg.eig": [lambda f, square: parts(*f(square)), lambda f, definite: f(definite)[:]],
    "scipy.linalg.eigvals": lambda f, square, definite: parts(f(square), f(definite)),
    "scipy.linalg.eig": [
        lambda f, square: parts(*f(square)),
        lambda f, definite: f(definite),
        lambda f, square: parts(*f(square, left=True)),
    ],
    "scipy.linalg.svd": lambda f, square, tall: (f(square), f(tall, False), f(tall, False, False)),
    "scipy.linalg.svdvals": lambda f, m, tall: (f(m), f(tall)),
    "scipy.linalg.qr": lambda f, m, tall: (f(m), f(tall, mode="economic"), f(tall, mode="r")),
    "scipy.linalg.pinv": lambda f, m, tall: (f(m), f(tall, atol=1e-9, return_rank=True)),
    "scipy.linalg.pinvh": lambda f, definite: (f(definite), f(definite, 1e-9, lower=False)),
    "scipy.linalg.lstsq": lambda f, tall, row, square, m: (
        f(tall, row),
        f(tall, square, 1e-9),
        f(m, row[:3]),
    ),
    "scipy.linalg.logm": [
        lambda f, definite: f(definite),
        lambda f, s, square: f(np.eye(4) + (s - 0.37) * square),
    ],
    "scipy.linalg.fractional_matrix_power": lambda f, definite: (f(definite, 0.3), f(definite, -2)),
    "scipy.linalg.circulant": lambda f, v, long: (f(v), f(long)),
    "scipy.linalg.hankel": lambda f, v, triple, long: (f(v), f(v, triple), f(triple, long)),
}
MODES = ("full", "same", "valid")
