"""Pipelines of data, as in `mindspore.dataset`: a source of rows, and operations on them."""

from ad_compiler.dataset import config, mindrecord, text, transforms, vision
from ad_compiler.dataset.archives import (
    Cifar10Dataset,
    Cifar100Dataset,
    FashionMnistDataset,
    MnistDataset,
)
from ad_compiler.dataset.folders import ImageFolderDataset
from ad_compiler.dataset.mindrecord.reader import MindDataset
from ad_compiler.dataset.pipeline import Dataset
from ad_compiler.dataset.samplers import (
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)
from ad_compiler.dataset.sources import GeneratorDataset, NumpySlicesDataset

__all__ = [
    "Cifar10Dataset",
    "Cifar100Dataset",
    "Dataset",
    "DistributedSampler",
    "FashionMnistDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "MindDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "SubsetSampler",
    "WeightedRandomSampler",
    "config",
    "mindrecord",
    "text",
    "transforms",
    "vision",
]
