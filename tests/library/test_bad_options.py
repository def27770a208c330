"""An `out` or a `dtype` that NumPy rejects is rejected in compiled code, with the same error."""

import numpy as np
import pytest

import ad_compiler as ad


@pytest.mark.parametrize(
    ("error", "function"),
    [
        (ValueError, lambda a: np.sum(a, axis=0, out=np.zeros((3, 2)))),
        (ValueError, lambda a: a.mean(out=np.zeros(2))),
        (ValueError, lambda a: np.concatenate([a[:1]], out=np.zeros((2, 2)))),
        (ValueError, lambda a: np.dot(a, a, out=np.zeros((2, 2), np.float32))),
        (TypeError, lambda a: np.argmax(a, axis=0, out=np.zeros(2))),
        (TypeError, lambda a: np.concatenate([a, a], dtype=int)),
        (TypeError, lambda a: np.stack([a, a], dtype=bool)),
        (TypeError, lambda a: np.vstack([a, a], dtype=int)),
        (TypeError, lambda a: np.matmul(a, a, dtype=int)),
        (TypeError, lambda a: np.nanmean(a, dtype=int)),
        (TypeError, lambda a: np.nanstd(a, dtype=int)),
        (TypeError, lambda a: np.logical_or.reduce(a, dtype=int)),
        (TypeError, lambda a: np.logaddexp.reduce(a, dtype=int)),
        (TypeError, lambda a: np.logaddexp.accumulate(a, dtype=int)),
    ],
)
def test_rejected(error, function):
    for version in (function, ad.compile(function, backend="python")):
        with pytest.raises(error):
            version(np.eye(2) + 0.5)
