"""Hard inputs for every record. A regime makes each sample into one of another kind."""

import zlib

import numpy as np

SPECIAL = [np.inf, -np.inf, np.nan, 0.0, -0.0, 1.0, -1.0]
# These can be as long as any, because no record pairs them with a sample of a fixed length.
STRETCHED = ("m", "n", "grid", "holes", "long")
SORTED = "rising"  # it stays as it is, since results are undefined out of order
LONG = 24_000  # repeats, so that a count is beyond the range of float16


def _scaled(exponent):
    """By this power of the largest number."""
    return lambda x, info, random: x * float(info.max) ** exponent


def _mixed(x, info, random):
    return x * float(info.max) ** random.uniform(-0.45, 0.45, x.shape)


def _special(x, info, random):
    return np.where(random.random(x.shape) < 0.4, random.choice(SPECIAL, x.shape), x)


VALUES = {
    "ordinary": lambda x, info, random: x,
    "large": lambda x, info, random: 40 * x,
    "small": lambda x, info, random: x * float(info.eps) ** 0.6,
    "huge": _scaled(0.7),
    "tiny": _scaled(-0.7),
    "near overflow": lambda x, info, random: np.clip(x / 3, -1, 1) * float(info.max),
    "subnormal": lambda x, info, random: x * float(info.tiny) / 50,
    "mixed": _mixed,
    "common offset": lambda x, info, random: x + float(info.eps) ** -0.5,
    "near one": lambda x, info, random: 1 + x * float(info.eps) ** 0.6,
    "ties": lambda x, info, random: np.round(2 * x) / 2,
    "zeros": lambda x, info, random: 0 * x,
    "special": _special,
}


def is_real(sample):
    return isinstance(sample, np.ndarray | np.floating) and sample.dtype == np.float64


def _floats(change, dtype):
    def regime(name, sample):
        if not is_real(sample) or name == SORTED:
            return sample
        random = np.random.default_rng(zlib.crc32(name.encode()))
        return np.asarray(change(sample, np.finfo(dtype), random)).astype(dtype)[()]

    return regime


def _integers(dtype):
    """They fill the range of a narrow dtype, so that sums and differences wrap."""

    def regime(name, sample):
        if not is_real(sample) or name == SORTED:
            return sample
        whole = np.clip(np.nan_to_num(50 * sample), -127, 127).astype(np.int64)
        return (whole > 0 if dtype is bool else whole.astype(dtype))[()]

    return regime


def repeated(times, dtype=np.float64):
    def regime(name, sample):
        if name in STRETCHED:
            sample = np.tile(sample, (times, 1)[: sample.ndim])
        return sample.astype(dtype) if is_real(sample) else sample

    return regime


# The regimes of one group give the same types, and so share a compile.
GROUPS = {
    **{
        dtype: {name: _floats(change, dtype) for name, change in VALUES.items()}
        for dtype in ("float64", "float32", "float16")
    },
    **{np.dtype(t).name: {"whole": _integers(t)} for t in (np.int64, np.int8, np.uint8, bool)},
    "empty": {"float64": repeated(0)},
    "long": {dtype: repeated(LONG, dtype) for dtype in ("float32", "float16")},
}
