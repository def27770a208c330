"""Calls whose answers MindSpore 2.10 gave. Running this file with it writes `recorded.json`."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

RECORDED = Path(__file__).with_name("recorded.json")
RGB = np.random.RandomState(0).randint(256, size=(6, 9, 3)).astype(np.uint8)


def png(image):
    image.save(file := io.BytesIO(), "png")
    return np.frombuffer(file.getvalue(), np.uint8)


def cases(ds):
    """Name -> a function that gives arrays."""
    v, t, pil = ds.vision, ds.transforms, Image.fromarray(RGB)

    def columns(dataset):
        rows = dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
        return [np.array(value) for row in rows for value in row]

    def numbers(**options):
        return ds.NumpySlicesDataset(np.arange(10), ["n"], shuffle=False, **options)

    def table():
        return ds.NumpySlicesDataset({"a": [1, 2], "b": [0.5, 1.5], "c": [3, 4]}, shuffle=False)

    def pictures(*operations):
        return columns(ds.GeneratorDataset([RGB], ["image"]).map(list(operations)))

    def reversed_b(b, info):
        return (b[::-1],)

    pipelines = {
        "shards": lambda: [c for i in range(4) for c in columns(numbers(num_shards=4, shard_id=i))],
        "batch, repeat": lambda: columns(numbers().batch(4).repeat(2)),
        "repeat, batch": lambda: columns(numbers().repeat(2).batch(6, True)),
        "skip, take": lambda: columns(numbers().skip(2).take(3)),
        "filter, concat": lambda: columns(numbers().filter(lambda n: n > 7) + numbers().take(1)),
        "split": lambda: [
            columns(p.batch(9))[0] for p in numbers().split([0.15, 0.15, 0.7], False)
        ],
        "python dtypes": lambda: columns(table().batch(2)),
        "first column": lambda: columns(table().map(lambda x: x * 2)),
        "as many columns": lambda: columns(
            table().map(lambda x, y: (y, x), ["c", "a"], ["p", "q"])
        ),
        "more columns": lambda: columns(table().map(lambda x: (x, x + 1), "b", ["p", "q"])),
        "project": lambda: columns(table().rename("c", "d").project(["d", "a"])),
        "per batch": lambda: columns(table().batch(2, per_batch_map=reversed_b, input_columns="b")),
        "Pillow resizes": lambda: pictures(v.ToPIL(), v.Resize(3)),
        "after a function": lambda: pictures(v.ToPIL(), lambda x: x, v.Resize(3)),
        "Compose's tuple": lambda: [t.Compose([v.Resize(3), v.HWC2CHW()])(pil)[0]],
        "Compose's array": lambda: [t.Compose([v.Resize(3), v.HWC2CHW()])(RGB)[0]],
        "ToTensor": lambda: pictures(v.ToTensor()) + pictures(v.ToPIL(), v.ToTensor()),
        "OneHot": lambda: [t.OneHot(3)(np.uint32([[2], [0]]))],
        "PadEnd": lambda: [t.PadEnd([3, 1], 9)(np.int32([[1, 2]]))],
        "TypeCast": lambda: [t.TypeCast(np.int32)(np.array([1.7, -1.7]))],
        "Decode": lambda: [v.Decode()(png(pil.convert(mode))) for mode in ("L", "RGBA", "1")],
        "Decode 16 bits": lambda: [v.Decode()(png(Image.fromarray(RGB[0].astype("u2") * 200)))],
    }
    transforms = {
        "shrink": lambda: v.Resize(3),
        "enlarge": lambda: v.Resize((7, 11)),
        "nearest": lambda: v.Resize((4, 4), v.Inter.NEAREST),
        "Rescale": lambda: v.Rescale(1 / 255, -0.3),
        "Normalize": lambda: v.Normalize([0.13], [0.3]),
        "HWC2CHW": v.HWC2CHW,
        "CenterCrop": lambda: v.CenterCrop((3, 2)),
        "CenterCrop pads": lambda: v.CenterCrop((9, 2)),
        "Pad": lambda: v.Pad((1, 0), (1, 2, 3)),
        "reflect": lambda: v.Pad((0, 2, 0, 0), padding_mode=v.Border.REFLECT),
        "RandomCrop": lambda: v.RandomCrop((8, 9), (0, 1)),
        "flip": lambda: v.RandomHorizontalFlip(1.0),
        "rotate": lambda: v.RandomRotation((30, 30)),
        "no crop fits": lambda: v.RandomResizedCrop(3, (4, 4), (1, 1)),
    }
    inputs = {"RGB": RGB, "grey": RGB[..., :1].copy(), "Pillow": pil}
    return pipelines | {
        f"{name} {kind}": lambda make=make, image=image: [make()(image)]
        for name, make in transforms.items()
        for kind, image in inputs.items()
    }


def described(results):
    arrays = [np.asarray(each) for each in results]
    return [[str(array.dtype), list(array.shape), array.tobytes().hex()] for array in arrays]


if __name__ == "__main__":
    import mindspore.dataset

    answers = {name: described(call()) for name, call in cases(mindspore.dataset).items()}
    lines = [f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items()]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
