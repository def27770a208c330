"""Spectral densities of `scipy.signal`."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np
import scipy

from ad_compiler.library.numpy.registry import option, provides, take_complex
from ad_compiler.tracer.array import parsed


@provides("scipy.signal._spectral_py._fft_helper")
@parsed
def _transformed_segments(
    x: Any, window: Any, detrend: Any, length: Any, overlap: Any, nfft: Any, sides: Any
) -> Any:
    starts = np.arange((x.shape[-1] - overlap) // (length - overlap)) * (length - overlap)
    segments = window * detrend(x[..., starts[:, None] + np.arange(length)])
    if sides == "twosided":
        return scipy.fft.fft(segments, nfft)
    return scipy.fft.rfft(segments.real, nfft)


@parsed
def _window(window: Any, length: Any, most: Any) -> Any:
    if not isinstance(window, str | tuple):
        window = np.asarray(window)
        if window.ndim != 1 or len(window) > most or length not in (None, len(window)):
            raise ValueError("`window` must be a vector of length `nperseg`, within the signal")
        return window
    length = 256 if length is None else int(length)
    if length < 1:
        raise ValueError("nperseg must be a positive integer")
    if length > most:
        message = f"nperseg={length} is greater than the signal's length, using nperseg = {most}"
        warnings.warn(message, stacklevel=2)
        length = most
    return scipy.signal.get_window(window, operator.index(length))


@parsed
def _median(values: Any) -> Any:
    """Over the segments, without the bias that it has for chi-squared values."""
    odd = 2 * np.arange((values.shape[-2] + 1) // 2) + 1
    bias = np.sum(1 / odd) - np.sum(1 / (odd[1:] - 1))
    if np.iscomplexobj(values):
        return (np.median(values.real, -2) + 1j * np.median(values.imag, -2)) / bias
    return np.median(values, -2) / bias


def _is_same(x: Any, y: Any) -> bool:
    return getattr(x, "operand", x) is getattr(y, "operand", y)


@provides("scipy.signal.csd")
@parsed
def csd(
    x: Any,
    y: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
    average: Any = "mean",
) -> Any:
    signals = [np.moveaxis(each, axis, -1) for each in ([x] if _is_same(x, y) else [x, y])]
    dtype, n = np.result_type(*signals, np.float32), max([each.shape[-1] for each in signals])
    if return_onesided and dtype.kind == "c" and not np.iscomplexobj(x):
        raise ValueError("a complex `y` needs `return_onesided=False`")
    fs, window = float(fs), _window(window, nperseg, n)
    length = len(window)
    nfft, overlap = (
        length if nfft is None else int(nfft),
        length // 2 if noverlap is None else int(noverlap),
    )
    if nfft < length or overlap >= length:
        raise ValueError("`nperseg` must be greater than `noverlap`, and not greater than `nfft`")

    def detrended(segments: Any) -> Any:
        if callable(detrend):
            return detrend(segments)
        return scipy.signal.detrend(segments, type=detrend) if detrend else segments

    sides, spectra = "onesided" if return_onesided and dtype.kind != "c" else "twosided", []
    for signal in signals:
        signal = np.pad(signal, [(0, 0)] * (signal.ndim - 1) + [(0, n - signal.shape[-1])])
        spectra.append(
            _transformed_segments(signal, window, detrended, length, overlap, nfft, sides)
        )
    first, last = spectra[0], spectra[-1]
    powers = first.real**2 + first.imag**2 if len(spectra) == 1 else first.conj() * last
    is_mean = option("average", average, "mean", "median") == "mean"
    is_density = option("scaling", scaling, "density", "spectrum") == "density"
    density = np.mean(powers, -2) if is_mean else _median(powers)
    density = density / (fs * np.sum(abs(window) ** 2) if is_density else abs(np.sum(window)) ** 2)
    if sides == "onesided":  # the negative frequencies count with the positive ones
        bins = np.arange(nfft // 2 + 1)
        density = density * np.where((bins == 0) | (2 * bins == nfft), 1, 2)
    frequencies = (np.fft.rfftfreq if sides == "onesided" else np.fft.fftfreq)(nfft, 1 / fs)
    dtype = np.finfo(dtype).dtype if len(spectra) == 1 else np.result_type(dtype, np.complex64)
    return frequencies, np.moveaxis(density.astype(dtype), -1, axis)


@provides("scipy.signal.welch")
@parsed
def welch(x: Any, *args: Any, **kwargs: Any) -> Any:
    x = np.asarray(x)
    return csd(x, x, *args, **kwargs)


take_complex("scipy.signal._spectral_py._fft_helper scipy.signal.csd scipy.signal.welch")
