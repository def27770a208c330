import json
import sys

import numpy as np
import pytest
from dataset.recording import RECORDED, RGB, cases, described, png
from PIL import Image

import ad_compiler.dataset as ds
from ad_compiler.dataset import text, transforms, vision

ANSWERS, CASES = json.loads(RECORDED.read_text()), cases(ds)


@pytest.mark.parametrize("name", CASES)
def test_the_bytes_are_mindspores(name):
    assert described(CASES[name]()) == ANSWERS[name]


def test_area_averages_and_cubic_keeps_a_constant():
    shrunk = vision.Resize((2, 3), vision.Inter.AREA)(RGB.astype("f4"))
    np.testing.assert_allclose(shrunk, RGB.reshape(2, 3, 3, 3, 3).mean((1, 3)), rtol=1e-6)
    assert (vision.Resize(11, vision.Inter.BICUBIC)(np.full((3, 4), 7, "u1")) == 7).all()


def test_a_random_crop_reaches_every_place_and_moves_a_mask_alike():
    image, corners = np.arange(12).reshape(3, 4), set()
    for _ in range(60):
        part, mask = vision.RandomCrop(2)(image, -image)
        assert (part == -mask).all()
        corners.add(part[0, 0])
    assert corners == {0, 1, 2, 4, 5, 6}
    assert vision.RandomCrop(5, pad_if_needed=True)(image).sum() == image.sum()


def test_random_choices_follow_their_probabilities():
    maybe = transforms.RandomApply([lambda x: x + 1], 0.2)
    either = transforms.RandomChoice([lambda x: 0, lambda x: 1])
    assert 25 < sum(maybe(0) for _ in range(200)) < 55
    assert 80 < sum(either(0) for _ in range(200)) < 120


def test_colours():
    assert (vision.RandomColorAdjust((2, 2))(RGB) == np.minimum(RGB.astype(int) * 2, 255)).all()
    assert not np.ptp(vision.RandomColorAdjust(saturation=(0, 0))(RGB), axis=2).any()
    assert not np.ptp(vision.RandomColorAdjust(contrast=(0, 0))(RGB))
    green = vision.RandomColorAdjust(hue=(1 / 3, 1 / 3))(np.uint8([[[255, 0, 0]]]))
    assert green.tolist() == [[[0, 255, 0]]]


def test_a_palette_image_keeps_its_colours():
    image = Image.fromarray(RGB).convert("P")
    flipped = vision.RandomVerticalFlip(1)(image).convert("RGB")
    np.testing.assert_array_equal(flipped, np.asarray(image.convert("RGB"))[::-1])


def test_text_becomes_numbers():
    words = ds.GeneratorDataset(["to be or not to be"], "text").map(text.PythonTokenizer(str.split))
    vocab = text.Vocab.from_dataset(words, special_tokens=["?"])
    assert vocab.vocab() == {"?": 0, "be": 1, "to": 2, "not": 3, "or": 4}
    assert next(iter(words.map(text.Lookup(vocab))))[0].tolist() == [2, 1, 4, 3, 2, 1]
    assert text.Lookup(vocab, "?")(["or", "else"]).tolist() == [4, 0]
    with pytest.raises(ValueError, match="'else' is not in the vocabulary"):
        text.Lookup(vocab)("else")


def test_only_decoding_needs_pillow(monkeypatch):
    data = png(Image.fromarray(RGB))
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert vision.Resize(2)(RGB).shape == (2, 3, 3)
    with pytest.raises(ImportError, match="pip install pillow"):
        vision.Decode()(data)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: vision.Normalize([0] * 3, [1] * 3)(RGB.transpose(2, 0, 1)), "is_hwc=True"),
        (lambda: vision.Normalize([0], [0]), "`std`"),
        (lambda: vision.Resize(2)(np.zeros(9, "u1")), "decode it first"),
        (lambda: vision.Decode()(RGB), "decoded already"),
        (lambda: vision.RandomCrop(7)(RGB), "pad_if_needed"),
        (lambda: vision.Crop((5, 0), 2)(RGB), "cannot crop"),
        (lambda: transforms.OneHot(3)(-1), "label -1"),
    ],
)
def test_refusals_name_their_cause(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()
