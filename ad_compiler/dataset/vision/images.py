"""Between files, Pillow's images and arrays. Pillow is imported only where it is needed."""

from __future__ import annotations

import importlib
import io
from pathlib import Path
from typing import Any

import numpy as np

from ad_compiler.dataset.transforms import is_pil


def pillow() -> Any:
    try:
        return importlib.import_module("PIL.Image")
    except ImportError as error:
        raise ImportError("this needs the Pillow package: pip install pillow") from error


def is_readable(path: Path) -> bool:
    try:
        with pillow().open(path):
            return True
    except (OSError, ValueError):
        return False


def decoded(data: Any) -> Any:
    """An RGB image, whatever the file's mode. As in MindSpore, alpha and EXIF are ignored."""
    module, name = pillow(), getattr(data, "path", None) or "an image"
    if not isinstance(data, bytes):
        array = np.asarray(data)
        if array.ndim > 1 or not (array.dtype == np.uint8 or array.dtype.kind == "S"):
            found = f"{array.dtype}{list(array.shape)}"
            raise TypeError(
                f"Decode takes the bytes of a file, not {found}; is it decoded already?"
            )
        data = array.tobytes()
    try:
        image = module.open(io.BytesIO(data))
        image.load()
    except module.UnidentifiedImageError:
        reason = "it is damaged, or in no format that Pillow reads" if data else "it is empty"
        raise ValueError(f"cannot decode {name}: {reason}") from None
    except (OSError, ValueError, SyntaxError, EOFError, module.DecompressionBombError) as error:
        raise ValueError(f"cannot decode {name}: {error}") from None
    if image.mode in ("I", "F"):
        raise ValueError(f"cannot decode {name}: its pixels have no fixed range")
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255
        image = module.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return (image.convert("RGBA") if "transparency" in image.info else image).convert("RGB")


def as_array(image: Any) -> Any:
    """The pixels. Those of a palette image are its indices, which a segmentation mask needs."""
    array = np.asarray(image)
    if array.ndim < 2:
        hint = "; decode it first" * (array.ndim == 1 and array.dtype == np.uint8)
        raise ValueError(f"an image has at least 2 axes, not the shape {array.shape}{hint}")
    return array


def as_pil(image: Any) -> Any:
    if is_pil(image):
        return image
    array = as_array(image)
    array = array[:, :, 0] if array.shape[2:] == (1,) else array
    if array.ndim > 2 and (array.ndim > 3 or array.shape[2] > 4 or array.dtype != np.uint8):
        raise ValueError(f"Pillow takes uint8[H, W, C], not {array.dtype}{list(array.shape)}")
    return pillow().fromarray(array)


def like(image: Any, array: Any) -> Any:
    """`array`, as the kind of image that `image` is."""
    if not is_pil(image):
        return np.array(array, order="C")
    if image.mode == "1":
        return as_pil(array)
    result = pillow().frombytes(image.mode, array.shape[1::-1], array.tobytes())
    if image.mode == "P":
        result.putpalette(image.getpalette())
    return result


def row_axis(array: Any) -> int:
    """Axes before [H, W, C] number several images."""
    return max(array.ndim - 3, 0)


def size_of(image: Any) -> tuple[int, int]:
    """The height and the width."""
    if is_pil(image):
        return image.height, image.width
    array = as_array(image)
    return array.shape[row_axis(array) :][:2]
