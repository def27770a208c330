"""Train LeNet on Fashion-MNIST with `Model`, and optionally save it.

This downloads nothing. Name a folder that holds the four IDX files, gzipped or not, such as
`train-images-idx3-ubyte.gz`. They come from https://github.com/zalandoresearch/fashion-mnist,
and Debian's package `dataset-fashion-mnist` puts them in /usr/share/datasets/fashion-mnist.
"""

import argparse
from pathlib import Path

import ad_compiler as ad
from ad_compiler import nn
from ad_compiler.dataset import FashionMnistDataset, transforms, vision


def batches(folder, usage):
    """Images and labels, shuffled anew for each epoch."""
    rows = FashionMnistDataset(folder, usage)
    rows = rows.map([vision.Rescale(1 / 128, -1), vision.HWC2CHW()], "image")
    return rows.batch(50).map(transforms.TypeCast(ad.int32), "label")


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
        train, test = batches(args.folder, "train"), batches(args.folder, "test")
    except (OSError, ValueError) as error:
        parser.error(str(error))

    net = ad.compile(lenet())
    print(net)
    schedule = nn.CosineDecayLR(0.0, 3e-3, decay_steps=args.epochs * len(train))
    optimizer = nn.Adam(net.trainable_params(), schedule)
    model = ad.Model(net, nn.CrossEntropyLoss(), optimizer, metrics={"accuracy"})
    model.train(args.epochs, train)
    print(f"accuracy on the test images: {model.eval(test)['accuracy']:.1%}")
    if args.save:
        ad.save_checkpoint(net, args.save)


if __name__ == "__main__":
    main()
