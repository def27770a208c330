"""Images in a folder for each class."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ad_compiler.dataset.epochs import Row
from ad_compiler.dataset.rows import FileBytes
from ad_compiler.dataset.samplers import chosen_sampler
from ad_compiler.dataset.sources import IndexedDataset
from ad_compiler.dataset.vision import images
from ad_compiler.nn import checks

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
# What file managers and archivers leave behind, besides hidden files.
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


def _listing(folder: Path) -> list[Path]:
    names = sorted(os.listdir(folder))
    return [folder / name for name in names if name[0] != "." and name.lower() not in _CLUTTER]


def _is_image(path: Path) -> bool:
    """A damaged image must get an error, so a usual suffix is enough."""
    return path.name.lower().endswith(_SUFFIXES) or images.is_readable(path)


class ImageFolderDataset(IndexedDataset):
    """Columns: `image`, the file's bytes or with `decode` uint8[H, W, 3], and `label`, int32.

    Classes are numbered in the order of their folders' names, or chosen by `class_indexing`.
    """

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        extensions: Sequence[str] | None = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        checks.flag("decode", decode)
        order = chosen_sampler(num_samples, shuffle, sampler, num_shards, shard_id)
        root = Path(dataset_dir).absolute()
        entries = _listing(root)
        found = [path.name for path in entries if path.is_dir()]
        if lacking := [name for name in class_indexing or () if name not in found]:
            raise FileNotFoundError(f"`class_indexing` has {lacking[0]!r}, but {root} does not")
        self._classes = dict(class_indexing or {name: n for n, name in enumerate(found)})
        given = [extensions] if isinstance(extensions, str) else extensions or ()
        suffixes = tuple(each.lower() for each in given)
        samples = []
        left_out = [p for p in entries if p.name.lower().endswith(_SUFFIXES) and p.is_file()]
        for name, label in sorted(self._classes.items()):
            for path in _listing(root / name):
                if path.is_dir():
                    left_out.append(path)
                elif path.name.lower().endswith(suffixes) if suffixes else _is_image(path):
                    samples.append((path, label))
                elif not suffixes:
                    left_out.append(path)
        rule = "images lie directly in a folder for each class"
        if not samples:
            raise FileNotFoundError(f"found no {' or '.join(given) or 'image'} in {root}; {rule}")
        if left_out:
            warnings.warn(f"left out {left_out[0]} ({len(left_out)} in all); {rule}", stacklevel=2)

        def read(index: int) -> Row:
            path, label = samples[index]
            data = np.fromfile(path, np.uint8).view(FileBytes)
            data.path = str(path)
            return np.array(images.decoded(data)) if decode else data, np.array(label, np.int32)

        super().__init__(["image", "label"], read, lambda: len(samples), order)

    def get_class_indexing(self) -> dict[str, int]:
        return dict(self._classes)
