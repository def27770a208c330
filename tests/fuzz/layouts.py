"""How the arguments of a random program lie in memory."""

from __future__ import annotations

import random
from typing import Any

import numpy as np


def _with_gaps(array: np.ndarray) -> np.ndarray:
    return np.repeat(array, 2, axis=-1)[..., ::2]


def _backwards(array: np.ndarray) -> np.ndarray:
    return array[::-1].copy()[::-1]


def _shifted(x: np.ndarray, y: np.ndarray, a: np.ndarray) -> Any:
    both = np.concatenate([x, y[-1:]])
    return both[: len(x)], both[1:], a


# Each is given dense copies of x, y and a. Applied again to its results, it keeps their values.
LAYOUTS = {
    "dense": lambda x, y, a: (x, y, a),
    "gaps": lambda x, y, a: (_with_gaps(x), _backwards(y), _with_gaps(a)),
    "backwards": lambda x, y, a: (_backwards(x), y, _backwards(a)),
    "columns": lambda x, y, a: (*np.stack([x, y], axis=1).T, a),
    "fortran": lambda x, y, a: (x, _with_gaps(y), np.asfortranarray(a)),
    "twice": lambda x, y, a: (x, x, a),
    "shifted": _shifted,
    "mirrored": lambda x, y, a: (x, x[::-1], a),
    "within": lambda x, y, a: (x, a[:, -1], a),
}
SHARING = ("twice", "shifted", "mirrored", "within")


def random_layout(chance: random.Random) -> str:
    return chance.choice(list(LAYOUTS)[1:]) if chance.random() > 0.75 else "dense"


def arranged(values: list[Any], layout: str) -> list[Any]:
    """Copies of a program's arguments, or of a direction."""
    x, y, a, *others = (v.copy() if isinstance(v, np.ndarray) else v for v in values)
    return [*LAYOUTS[layout](x, y, a), *others]
