"""The parts of complex Tensors, and Fourier transforms."""

from __future__ import annotations

from typing import Any

from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.neural.precision import widen
from ad_compiler.library.numpy import complex_numbers, fourier
from ad_compiler.library.numpy.basics import real_only
from ad_compiler.ops.table import define, operation, tensor
from ad_compiler.runtime.objects.tensor import Tensor


@operation("[.]real Real")
def real(input: Tensor) -> Tensor:
    return arithmetic.real(input)


@operation("[.]imag Imag")
def imag(input: Tensor) -> Tensor:
    return arithmetic.imag(input)


@operation("[.]conj Conj")
def conj(input: Tensor) -> Tensor:
    return arithmetic.conj(input)


@operation("[.]angle Angle")
def angle(input: Tensor) -> Tensor:
    return complex_numbers.angle(input)


@operation("[.]is_complex")
def is_complex(input: Tensor) -> bool:
    return input.dtype.kind == "c"


@operation("complex Complex")
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    return arithmetic.from_parts(real_only(real), real_only(imag))


@operation("view_as_real")
def view_as_real(input: Tensor) -> Tensor:
    """A copy, with the two parts along a new last axis."""
    return shapes.stack([real(input), imag(input)], -1)


@operation("polar Polar")
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    return from_parts(abs * arithmetic.cos(angle), abs * arithmetic.sin(angle))


def _define_transform(name: str) -> None:
    def along_one(input: Tensor, n: Any = None, dim: Any = -1, norm: Any = None) -> Tensor:
        return along_all(input, None if n is None else (n,), (dim,), norm)

    def along_two(input: Tensor, s: Any = None, dim: Any = (-2, -1), norm: Any = None) -> Tensor:
        return along_all(input, s, dim, norm)

    def along_all(input: Tensor, s: Any = None, dim: Any = None, norm: Any = None) -> Tensor:
        return tensor(fourier.transformed(name, widen(input), s, dim, norm))

    for suffix, function in {"": along_one, "2": along_two, "n": along_all}.items():
        define(name + suffix, function)


for _name in ("fft", "ifft", "rfft", "irfft"):
    _define_transform(_name)


@operation("fftshift")
def fftshift(input: Tensor, dim: Any = None) -> Tensor:
    return fourier.fftshift(input, dim)


@operation("ifftshift")
def ifftshift(input: Tensor, dim: Any = None) -> Tensor:
    return fourier.ifftshift(input, dim)
