"""Windows, the short-time Fourier transform, and the older operator for all transforms."""

from __future__ import annotations

from typing import Any

from ad_compiler.library.conversion import arange, cast
from ad_compiler.library.numpy.basics import more
from ad_compiler.ops.creation import is_tensor, item
from ad_compiler.ops.repeating import pad
from ad_compiler.ops.special import from_library
from ad_compiler.ops.table import EXPORTS, Function, check_choice, define, operation
from ad_compiler.runtime.objects.dtypes import float32, float64
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Kind


def _window(shape: Function, length: Any, periodic: bool, dtype: Any) -> Tensor:
    """`shape` is a function of the position, from -1 to 1."""
    length = item(length) if is_tensor(length) else length
    span = (length - 1 + periodic) * (length > 1)  # a single point lies in the middle
    places = (2 * cast(arange(length, Kind.TENSOR), float64) - span) / more(span, 1)
    return cast(shape(places), dtype or float32)


@operation("bartlett_window")
def bartlett_window(window_length: Any, periodic: bool = True, *, dtype: Any = None) -> Tensor:
    return _window(lambda t: 1 - abs(t), window_length, periodic, dtype)


@operation("blackman_window")
def blackman_window(window_length: Any, periodic: bool = True, *, dtype: Any = None) -> Tensor:
    def shape(t: Tensor) -> Tensor:
        return 0.42 + 0.5 * (180 * t).deg2rad().cos() + 0.08 * (360 * t).deg2rad().cos()

    return _window(shape, window_length, periodic, dtype)


@operation("kaiser_window")
def kaiser_window(
    window_length: Any, periodic: bool = True, beta: float = 12.0, *, dtype: Any = None
) -> Tensor:
    def shape(t: Tensor) -> Tensor:
        return (beta * (1 - t * t).clamp(0).sqrt()).i0() / t.new_full((), beta).i0()

    return _window(shape, window_length, periodic, dtype or float64)


def _frequencies(name: str) -> Function:
    return lambda n, d=1.0, dtype=None: cast(from_library(name)(n, d), dtype or float32)


define("fftfreq", _frequencies("numpy.fft.fftfreq"))
define("rfftfreq", _frequencies("numpy.fft.rfftfreq"))


@operation("stft")
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "REFLECT",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """(..., frequencies, frames), and for a real signal by default a last axis of two parts."""
    check_choice("pad_mode", pad_mode, ("REFLECT", "CONSTANT"))
    hop, width = hop_length or n_fft // 4, win_length or n_fft
    window = x.new_ones((width,)) if window is None else window
    window = pad(window, ((n_fft - width) // 2, (n_fft - width + 1) // 2))
    if center:
        x = pad(x[None], (n_fft // 2, n_fft // 2), pad_mode.lower())[0]
    starts = hop * arange((x.shape[-1] - n_fft) // hop + 1, Kind.TENSOR)
    frames = x[..., starts[:, None] + arange(n_fft, Kind.TENSOR)] * window
    is_real = not frames.is_complex()
    transform = EXPORTS["rfft" if (is_real if onesided is None else onesided) else "fft"]
    spectrum = transform(frames, norm="ortho" if normalized else None).swapaxes(-1, -2)
    in_parts = is_real if return_complex is None else not return_complex
    return EXPORTS["view_as_real"](spectrum) if in_parts else spectrum


@operation("FFTWithSize")
def transform_operator(
    x: Tensor,
    *,
    signal_ndim: int,
    inverse: bool,
    real: bool,
    norm: str = "backward",
    onesided: bool = True,
    signal_sizes: Any = (),
) -> Tensor:
    name = f"{'i' * inverse}{'r' * (real and onesided)}fftn"
    sizes = tuple(signal_sizes) if signal_sizes and name == "irfftn" else None
    result = EXPORTS[name](x, sizes, tuple(range(-signal_ndim, 0)), norm)
    return result.real() if real and inverse and not onesided else result
