"""Filters of `scipy.signal` and `scipy.ndimage`. A private step is reached by what calls it."""

import numpy as np
from scipy import ndimage, signal

MODES = ("reflect", "constant", "nearest", "mirror", "wrap", "grid-constant", "grid-wrap")
SOS = signal.butter(3, 0.3, output="sos")
PLACES = np.array([[-4.3, -0.6, -0.2, 0.4, 1.7, 2.3, 7.9], [1.2, 0.3, 2.6, -0.3, 3.4, 1.1, -9.2]])


def _in_each_mode(order):
    return lambda f, long, s: [
        ndimage.map_coordinates(
            long.reshape(2, 12).T, PLACES * [[4], [0.5]] + s / 9, None, order, mode, s
        )
        for mode in MODES
    ]


def _sections(m):
    return np.hstack([m[:, :3], np.ones((3, 1)), m[:, 2:] / 4])


TABLE = {
    "scipy.signal.lfilter": [
        lambda f, triple, positive, long: f(triple, positive * [3, 1, 0.5, 0.3, 0.1], long),
        lambda f, v, s, m, n: (*f(v[:3], [2, s], m, 0, n[:2]), *f(v, s, m, zi=n)),
        lambda f, single, i: (f(single[:2], single[2:3], single), f([1], [1, -0.5], i)),
        lambda f, triple, s, long: signal.filtfilt(triple, [1, s, 0.1], long),
    ],
    "scipy.signal.lfilter_zi": lambda f, v, positive: (f(v, positive[:3]), f(v[:2], positive)),
    "scipy.signal.zpk2tf": [
        lambda f, v, s: f(v[:2].real, [v[2], v[2].conjugate()], s),
        lambda f, s: (*signal.butter(3, s.real), *signal.bessel(2, [s.real, 0.6], "band")),
    ],
    "scipy.signal.zpk2sos": [
        lambda f, v, s: f(v[:2], v[2:], s, "keep_odd"),
        lambda f, s: (
            signal.butter(5, s.real, output="sos"),
            signal.cheby1(2, 1, [s.real, 0.6], "stop", output="sos"),
        ),
    ],
    "scipy.signal.welch": [
        lambda f, long, s: (
            *f(long, s, nperseg=8),
            f(long, window=("tukey", 0.3), nperseg=7, average="median")[1],
        ),
        lambda f, m, positive: f(m, 2, positive[:2], None, 0, 5, "linear", False, "spectrum", 0),
        lambda f, long: signal.periodogram(long),
    ],
    "scipy.signal.csd": lambda f, long, m: (
        abs(f(long, m.ravel(), nperseg=6, detrend=False)[1] + 1j),
        signal.coherence(long, long**2, nperseg=8)[1],
    ),
    "scipy.signal._spectral_py._fft_helper": lambda f, long: (
        *signal.spectrogram(long, nperseg=8),
        signal.stft(long, nperseg=8)[2].imag,
    ),
    "scipy.signal.sosfilt": [
        lambda f, m, long: f(_sections(m), long),
        lambda f, m, cube: f(SOS, m, 0, cube[:, :2]),
    ],
    "scipy.signal.sosfiltfilt": [
        lambda f, long, s: f(SOS * [s, 1, 1, 1, 1, 1], long),
        lambda f, m: [f(SOS[:1], m, 0, padtype, 2) for padtype in ("even", "constant", None)],
    ],
    "scipy.signal.convolve scipy.signal.correlate": [
        lambda f, v, row: [
            f(a, b, mode) for a, b in [(v, row), (row, v)] for mode in ("full", "same", "valid")
        ],
        lambda f, m, tall, i: (f(m, tall, "same", "direct"), f(m[:2, :2], m, "valid"), f(i, i)),
        lambda f, large, long: f(large[0], np.tile(long, 2), "same"),
    ],
    "scipy.signal.convolve2d scipy.signal.correlate2d": lambda f, m, tall, s: (
        f(m, tall, fillvalue=s),
        f(m, tall, "same", "symm"),
        f(m, tall[:3], "same", "wrap"),
        f(tall[:2], m, "valid"),
    ),
    "scipy.signal.detrend": lambda f, m, long: (f(m), f(m, 0, "constant"), f(long, bp=[1, 9])),
    "scipy.signal.savgol_filter": lambda f, long, m, s: (
        f(long, 7, 3),
        f(long, 6, 2, deriv=1, delta=s),
        f(m, 3, 1, axis=0, mode="mirror"),
    ),
    "scipy.ndimage._nd_image.correlate1d": [
        lambda f, m, row, s: [ndimage.convolve1d(m, row, 0, None, mode, s, 1) for mode in MODES],
        lambda f, long, s: ndimage.gaussian_filter1d(long, 4 * s, order=1),
        lambda f, m: (ndimage.laplace(m), ndimage.sobel(m), ndimage.prewitt(m, 0, mode="wrap")),
        lambda f, m, s: ndimage.gaussian_laplace(m, 2 * s),
        lambda f, m: ndimage.gaussian_gradient_magnitude(m, 0.8),
    ],
    "scipy.ndimage.gaussian_filter": [
        lambda f, m, s: f(m, s, mode="nearest"),
        lambda f, m, s: (f(m, (0, 3 * s), radius=2), f(m, s, 1, np.float32, axes=-1)),
        lambda f, m, single: (f(m, 5.0), f(single, 1)),
    ],
    "scipy.ndimage._nd_image.correlate": [
        lambda f, m, tall, s: (
            ndimage.correlate(m, tall, None, "constant", s, (1, 0)),
            ndimage.convolve(m, tall, mode="mirror"),
        ),
        lambda f, v, with_zeros, holes: (
            ndimage.convolve(v, with_zeros),
            ndimage.correlate(holes, [[0, 1, 0]]),
        ),
        lambda f, large: ndimage.convolve(large[:8, :8], large[-6:, -6:], mode="wrap"),
    ],
    "scipy.ndimage._nd_image.uniform_filter1d": lambda f, m, long: (
        ndimage.uniform_filter(m, (2, 3)),
        ndimage.uniform_filter1d(long, 5, mode="constant", origin=-1),
    ),
    "scipy.ndimage._nd_image.spline_filter1d": lambda f, long: [
        ndimage.spline_filter1d(long, 3, mode=mode) for mode in MODES
    ],
    "scipy.ndimage._nd_image.geometric_transform": [
        *map(_in_each_mode, (0, 1)),
        lambda f, large, m: ndimage.map_coordinates(large[:20, :20], 9 + 6 * m[:2], mode="reflect"),
        lambda f, m, s: ndimage.affine_transform(m, [[1, s], [-s, 0.9]], s, order=2),
        lambda f, m, s: ndimage.rotate(m, 50 * s, reshape=False, order=1, mode="nearest"),
    ],
    "scipy.ndimage._nd_image.zoom_shift": [
        lambda f, long, s: [ndimage.shift(long, -9 * s, mode=mode) for mode in MODES],
        lambda f, m: (
            ndimage.zoom(m, 2),
            ndimage.zoom(m, 1.5, order=1, mode="nearest", grid_mode=True),
        ),
    ],
}
