"""Derivatives of plain functions, to compare with."""

import numpy as np


def slopes(function, a, step=1e-4):
    """Central differences of the fourth order."""

    def along(e):
        near, far = (function(a + k * step * e) - function(a - k * step * e) for k in (1, 2))
        return (8 * near - far) / (12 * step)

    found = np.stack([along(e.reshape(a.shape)) for e in np.eye(a.size)], -1)
    return found.reshape(found.shape[:-1] + a.shape)
