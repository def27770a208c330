"""Train LeNet on Fashion-MNIST with `Model`, and optionally save it.

This downloads nothing. Name a folder that holds the four IDX files, gzipped or not, such as
`train-images-idx3-ubyte.gz`. They come from https://github.com/zalandoresearch/fashion-mnist,
and Debian's package `dataset-fashion-mnist` puts them in /usr/share/datasets/fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

import ad_compiler as ad
from ad_compiler import nn


def read_idx(path):
    """An array of bytes: its rank is the fourth byte, and big-endian extents follow."""
    data = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    if data[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes")
    shape = np.frombuffer(data, ">i4", count=data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)


class Batches:
    """Images and labels, shuffled anew for each epoch."""

    def __init__(self, folder, part, size):
        self.images = read_idx(folder / f"{part}-images-idx3-ubyte")[:, None] / np.float32(128) - 1
        self.labels = read_idx(folder / f"{part}-labels-idx1-ubyte").astype(np.int32)
        self.size = size

    def __len__(self):
        return -(-len(self.labels) // self.size)

    def __iter__(self):
        order = np.random.permutation(len(self.labels))
        for start in range(0, len(order), self.size):
            rows = order[start : start + self.size]
            yield self.images[rows], self.labels[rows]


def lenet():
    return nn.SequentialCell(
        nn.Conv2d(1, 6, 5, pad_mode="same", has_bias=True),
        nn.ReLU(),
        nn.MaxPool2d(2, stride=2),
        nn.Conv2d(6, 16, 5, pad_mode="valid", has_bias=True),
        nn.ReLU(),
        nn.MaxPool2d(2, stride=2),
        nn.Flatten(),
        nn.Dense(16 * 5 * 5, 120, activation="relu"),
        nn.Dense(120, 84, activation="relu"),
        nn.Dense(84, 10),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the IDX files are")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--save", help="a .ckpt or .safetensors file to write")
    args = parser.parse_args()
    ad.set_seed(0)
    try:
        train, test = Batches(args.folder, "train", 50), Batches(args.folder, "t10k", 50)
    except (OSError, EOFError, ValueError) as error:
        parser.error(str(error))

    net = ad.compile(lenet())
    print(net)
    schedule = nn.CosineDecayLR(0.0, 3e-3, decay_steps=args.epochs * len(train))
    optimizer = nn.Adam(net.trainable_params(), schedule)
    model = ad.Model(net, nn.CrossEntropyLoss(), optimizer, metrics={"accuracy"})
    model.train(args.epochs, train)
    print(f"accuracy on {len(test.labels)} test images: {model.eval(test)['accuracy']:.1%}")
    if args.save:
        ad.save_checkpoint(net, args.save)


if __name__ == "__main__":
    main()
