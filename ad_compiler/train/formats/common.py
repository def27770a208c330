"""What the formats share."""

from __future__ import annotations

import importlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Entries = dict[str, NDArray[Any] | str]


class Damaged(Exception):
    """Why some bytes are not a checkpoint. The caller knows the file, and adds its name."""


def optional_module(name: str, package: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        message = f"this checkpoint format needs the {package} package: pip install {package}"
        raise ImportError(message) from error


def little_endian(array: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def decode_array(
    name: str, type_name: str, shape: Sequence[int], content: bytes, dtypes: Mapping[str, str]
) -> NDArray[Any]:
    if type_name not in dtypes:
        raise Damaged(f"{name!r} has the type {type_name!r}, which is not supported")
    dtype = np.dtype("<" + dtypes[type_name])
    if min(shape, default=0) < 0 or len(content) != math.prod(shape) * dtype.itemsize:
        raise Damaged(f"{name!r} has {len(content)} bytes, which is not {type_name}{list(shape)}")
    return np.frombuffer(content, dtype).reshape(shape)
