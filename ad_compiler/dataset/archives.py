"""MNIST's and CIFAR's binary files. They are read and checked when the dataset is made."""

from __future__ import annotations

import gzip
import math
import os
import re
import zlib
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ad_compiler.dataset.samplers import chosen_sampler
from ad_compiler.dataset.sources import IndexedDataset
from ad_compiler.nn import checks

Bytes = NDArray[np.uint8]


def _content(path: Path) -> Bytes:
    """Browsers unpack a download and keep its name, so the content tells whether it is gzip."""
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b\x08"):
        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"cannot unpack {path}: {error}") from None
    return np.frombuffer(data, np.uint8)


def _files(folder: Path) -> dict[str, Path]:
    """By their usual names. Of a file and its gzip, only the first counts."""
    paths = sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name), reverse=True)
    return {
        path.name.lower().removesuffix(".gz").replace(".idx", "-idx"): path
        for path in paths
        if path.is_file()
    }


def _idx(path: Path, rank: int) -> Bytes:
    data, start = _content(path), 4 + 4 * rank
    if len(data) < start or data[:4].tolist() != [0, 0, 8, rank]:
        raise ValueError(f"{path} is not an IDX file of {'images' if rank > 1 else 'labels'}")
    shape = data[4:start].view(">u4").tolist()
    if len(data) - start != math.prod(shape):
        raise ValueError(
            f"{path} is damaged: its header promises {math.prod(shape)} bytes for the shape "
            f"{shape}, and {len(data) - start} follow"
        )
    return data[start:].reshape(shape)


class _Archive(IndexedDataset):
    """`usage` is "train", "test" or "all", which is whatever the folder has."""

    _LABELS: ClassVar[tuple[str, ...]] = ("label",)
    _WANTED: ClassVar[str]

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        usage = checks.one_of("usage", usage or "all", "train", "test", "all")
        order = chosen_sampler(num_samples, shuffle, sampler, num_shards, shard_id)
        parts = self._parts(_files(Path(dataset_dir)), usage)
        if not parts:
            raise FileNotFoundError(f"{dataset_dir} has no {self._WANTED}, for usage={usage!r}")
        images, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        columns = [images, *labels.T.astype(np.uint32)]
        super().__init__(
            ["image", *self._LABELS],
            lambda index: tuple([np.array(column[index], order="C") for column in columns]),
            lambda: len(images),
            order,
        )

    def _parts(self, files: dict[str, Path], usage: str) -> list[tuple[Bytes, Bytes]]:
        """Images, and a row of labels for each, in the order of MindSpore: by the files' names."""
        raise NotImplementedError


class MnistDataset(_Archive):
    """Columns: `image`, uint8[28, 28, 1], and `label`, uint32."""

    _WANTED = "IDX files such as train-images-idx3-ubyte or t10k-images-idx3-ubyte"

    def _parts(self, files: dict[str, Path], usage: str) -> list[tuple[Bytes, Bytes]]:
        parts: list[tuple[Bytes, Bytes]] = []
        for prefix in {"train": ["train"], "test": ["t10k"], "all": ["t10k", "train"]}[usage]:
            names = f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte"
            found = [files[name] for name in names if name in files]
            if len(found) == 1:
                raise FileNotFoundError(f"{found[0]} needs {names[names[0] in files]} beside it")
            if not found:
                continue
            images, labels = _idx(found[0], 3)[..., None], _idx(found[1], 1)[:, None]
            if len(images) != len(labels):
                raise ValueError(
                    f"{found[0]} has {len(images)} images, but {found[1]} has {len(labels)} labels"
                )
            if images.shape[1:3] != (28, 28):
                raise ValueError(f"{found[0]} has images of {images.shape[1:3]}, not of (28, 28)")
            parts.append((images, labels))
        return parts


class FashionMnistDataset(MnistDataset):
    """Its files are laid out as MNIST's are."""


class _Cifar(_Archive):
    _CLASSES: ClassVar[tuple[int, ...]]
    _NAMES: ClassVar[dict[str, str]]

    def _parts(self, files: dict[str, Path], usage: str) -> list[tuple[Bytes, Bytes]]:
        pattern = self._NAMES.get(usage, "|".join(self._NAMES.values()))
        paths = [files[name] for name in sorted(files) if re.fullmatch(pattern, name)]
        parts = [self._records(path) for path in paths]
        # The training batches are equally long, which shows one that was cut between two images.
        lengths = {
            path: len(labels)
            for path, (_, labels) in zip(paths, parts, strict=True)
            if path.name.lower().startswith("data_batch")
        }
        for path, length in lengths.items():
            if length < (most := max(lengths.values())):
                raise ValueError(f"{path} has {length} images, but another batch has {most}")
        return parts

    def _records(self, path: Path) -> tuple[Bytes, Bytes]:
        data, count = _content(path), len(self._CLASSES)
        size = count + 3 * 32 * 32
        if not len(data) or len(data) % size:
            raise ValueError(
                f"{path} is damaged or of another kind: it has {len(data)} bytes, "
                f"and each image takes {size}"
            )
        labels, pixels = np.split(data.reshape(-1, size), [count], axis=1)
        if len(wrong := labels[labels >= self._CLASSES]):
            raise ValueError(f"{path} is damaged: it has the label {wrong[0]}")
        return pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


class Cifar10Dataset(_Cifar):
    """Columns: `image`, uint8[32, 32, 3], and `label`, uint32."""

    _CLASSES = (10,)
    _NAMES: ClassVar = {"train": r"data_batch_\d+\.bin", "test": r"test_batch\.bin"}
    _WANTED = "files of CIFAR-10's binary version, such as data_batch_1.bin or test_batch.bin"


class Cifar100Dataset(_Cifar):
    """Columns: `image`, uint8[32, 32, 3], and `coarse_label` and `fine_label`, uint32."""

    _LABELS, _CLASSES = ("coarse_label", "fine_label"), (20, 100)
    _NAMES: ClassVar = {"train": r"train\.bin", "test": r"test\.bin"}
    _WANTED = "files of CIFAR-100's binary version, train.bin or test.bin"
