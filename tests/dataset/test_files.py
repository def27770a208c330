import gzip
import re

import numpy as np
import pytest
from PIL import Image

import ad_compiler.dataset as ds
from ad_compiler.dataset import vision

DIGITS = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
GREY = DIGITS[0, :4, :5]


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">i4").tobytes() + array.tobytes()


IMAGES, LABELS = idx(DIGITS), idx(np.uint8([7, 8, 9]))


def whole(dataset):
    return next(dataset.batch(99).create_tuple_iterator(output_numpy=True))


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("train-{}-idx{}-ubyte", bytes),
        ("train-{}-idx{}-ubyte.gz", gzip.compress),
        ("train-{}-idx{}-ubyte.GZ", bytes),
        ("train-{}.idx{}-ubyte", gzip.compress),
    ],
)
def test_mnist_however_it_was_unpacked(tmp_path, name, pack):
    (tmp_path / name.format("images", 3)).write_bytes(pack(IMAGES))
    (tmp_path / name.format("labels", 1)).write_bytes(pack(LABELS))
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"stray")
    images, labels = whole(ds.MnistDataset(tmp_path, shuffle=False))
    np.testing.assert_array_equal(images, DIGITS[..., None], strict=True)
    np.testing.assert_array_equal(labels, np.uint32([7, 8, 9]), strict=True)
    with pytest.raises(FileNotFoundError, match="usage='test'"):
        ds.MnistDataset(tmp_path, "test")


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, idx(np.uint8([7, 8])), "idx3-ubyte has 3 images, but .*idx1-ubyte has 2 labels"),
        (IMAGES[:-1], LABELS, "idx3-ubyte is damaged"),
        (IMAGES, LABELS + b"\0", "idx1-ubyte is damaged"),
        (gzip.compress(IMAGES)[:-9], LABELS, "cannot unpack .*idx3-ubyte"),
        (LABELS, IMAGES, "idx3-ubyte is not an IDX file of images"),
        (IMAGES, b"", "idx1-ubyte is not an IDX file of labels"),
        (IMAGES, None, "needs train-labels-idx1-ubyte"),
    ],
    ids=["mismatched", "cut", "too long", "cut gzip", "swapped", "empty", "missing"],
)
def test_a_faulty_mnist_file_is_named(tmp_path, images, labels, message):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(images)
    if labels is not None:
        (tmp_path / "train-labels-idx1-ubyte").write_bytes(labels)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        ds.MnistDataset(tmp_path)


def test_cifar(tmp_path):
    planes = np.random.default_rng(0).integers(256, size=(3, 32, 32), dtype=np.uint8)
    pixels = planes.tobytes()
    (tmp_path / "data_batch_1.bin").write_bytes((b"\1" + pixels) * 2)
    (tmp_path / "test_batch.bin.gz").write_bytes(gzip.compress(b"\2" + pixels))
    (tmp_path / "train.bin").write_bytes(b"\3\x63" + pixels)
    images, labels = whole(ds.Cifar10Dataset(tmp_path, shuffle=False))
    np.testing.assert_array_equal(images[2], planes.transpose(1, 2, 0))
    assert labels.tolist() == [1, 1, 2]
    assert [x.tolist() for x in whole(ds.Cifar100Dataset(tmp_path))[1:]] == [[3], [99]]
    for content, fault in [(pixels, "3072 bytes"), (b"c" + pixels, "99"), (b"\1" + pixels, "1 im")]:
        (tmp_path / "data_batch_2.bin").write_bytes(content)
        with pytest.raises(ValueError, match=f"data_batch_2.bin .*{fault}"):
            ds.Cifar10Dataset(tmp_path, "train")


@pytest.fixture
def folder(tmp_path):
    for name in ("cat", "dog", ".ipynb_checkpoints", "__MACOSX"):
        (tmp_path / name).mkdir()
        Image.fromarray(GREY).save(tmp_path / name / "a.png")
    for name in (".DS_Store", "cat/.DS_Store", "cat/._a.png", "dog/Thumbs.db"):
        (tmp_path / name).write_bytes(b"stray")
    return tmp_path


@pytest.mark.filterwarnings("error")
def test_images_as_people_save_them(folder):
    image = Image.fromarray(GREY)
    for mode, name in [("P", "b.PNG"), ("RGBA", "c.png"), ("LA", "d.jpg"), ("RGB", "no suffix")]:
        image.convert(mode).save(folder / "dog" / name, "png")
    image.convert("P").save(folder / "dog/e.png", transparency=bytes(range(256)))
    Image.fromarray(GREY.astype(np.uint16) * 257).save(folder / "dog/f.png")
    data = ds.ImageFolderDataset(folder, shuffle=False, decode=True)
    images, labels = whole(data)
    assert (images == GREY[..., None]).all()
    assert images.shape == (8, 4, 5, 3)
    np.testing.assert_array_equal(labels, np.int32([0] + [1] * 7), strict=True)
    assert data.batch(2).get_class_indexing() == {"cat": 0, "dog": 1}
    chosen = ds.ImageFolderDataset(folder, extensions=[".png"], class_indexing={"dog": 5})
    assert whole(chosen.map(vision.Decode()))[1].tolist() == [5] * 5


@pytest.mark.parametrize("length", [0, 9, 60])
def test_a_damaged_image_is_named_wherever_it_is_decoded(folder, length):
    (path := folder / "cat/a.png").write_bytes(path.read_bytes()[:length])
    later = ds.ImageFolderDataset(folder).shuffle(2).map(vision.RandomCropDecodeResize(2))
    for data in (ds.ImageFolderDataset(folder, decode=True), later):
        with pytest.raises(ValueError, match=re.escape(str(path))):
            whole(data)


def test_what_is_left_out_is_named(folder):
    (folder / "cat/notes.txt").write_text("no image")
    with pytest.warns(UserWarning, match=r"notes\.txt \(1 in all\)"):
        assert len(ds.ImageFolderDataset(folder)) == 2
    with pytest.raises(FileNotFoundError, match="a folder for each class"):
        ds.ImageFolderDataset(folder / "cat")
    with pytest.raises(FileNotFoundError, match="'bird'"):
        ds.ImageFolderDataset(folder, class_indexing={"bird": 0})
