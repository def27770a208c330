"""MindRecord files. MindSpore 2.10 wrote `recorded_rows.zip` from `ROWS`, in pages of 32 KiB."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ad_compiler.dataset as ds
from ad_compiler.dataset.mindrecord import FileWriter

SCHEMA = {
    "name": {"type": "string"},
    "label": {"type": "int64"},
    "weight": {"type": "float32"},
    "ids": {"type": "int64", "shape": [-1]},
    "grid": {"type": "float32", "shape": [2, -1]},
    "file": {"type": "bytes"},
}
EDGES = [n for bits in (7, 15, 31) for n in (2**bits - 1, 2**bits, -(2**bits), -(2**bits) - 1)]
ROWS = [
    {
        "name": "é" * (1 + 25 * k),
        "label": [0, -1, *EDGES][k],
        "weight": k / 4,
        "ids": np.array(EDGES[: k + 1], np.int64),
        "grid": np.arange(2 * k + 2, dtype=np.float32).reshape(2, -1),
        "file": bytes([k, 0]) * 2000,
    }
    for k in range(14)
]


def writer_of(path, schema=SCHEMA, shards=1):
    writer = FileWriter(path, shards)
    writer.set_header_size(2**14)
    writer.set_page_size(2**15)
    writer.add_schema(schema)
    return writer


def write(path, rows=ROWS, schema=SCHEMA, shards=1):
    writer = writer_of(path, schema, shards)
    writer.write_raw_data(rows[:5])
    writer.write_raw_data(rows[5:])
    writer.commit()
    return path


def assert_holds(path, names):
    dataset = ds.MindDataset(path, shuffle=False)
    assert dataset.get_col_names() == sorted(names)
    for found, row in zip(dataset.create_dict_iterator(output_numpy=True), ROWS, strict=True):
        for name in names:
            kind, value = SCHEMA[name]["type"], row[name]
            if kind == "bytes":
                kind, value = "uint8", list(value)
            expected = np.array(value, str if kind == "string" else kind)
            np.testing.assert_array_equal(found[name], expected, strict=True)


def test_a_file_of_mindspore_is_read(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("recorded_rows.zip")) as archive:
        archive.extractall(tmp_path)
    assert_holds(tmp_path / "rows.mindrecord", SCHEMA)


@pytest.mark.parametrize("names", [list(SCHEMA), ["label"], ["ids"], ["file", "name"]])
def test_rows_come_back(tmp_path, names):
    assert_holds(write(tmp_path / "a b?#", schema={name: SCHEMA[name] for name in names}), names)


def test_a_name_stands_for_all_shards_and_a_list_for_its_own(tmp_path):
    write(tmp_path / "rows", shards=20)

    def weights(files):
        return sorted(weight.item() for (weight,) in ds.MindDataset(files, ["weight"]))

    assert weights(tmp_path / "rows03") == [row["weight"] for row in ROWS]
    assert weights([tmp_path / "rows03", tmp_path / "rows19"]) == [0.75]


def test_a_stored_image_can_be_decoded(tmp_path):
    Image.new("RGB", (3, 2), (9, 8, 7)).save(file := io.BytesIO(), "png")
    write(tmp_path / "rows", [{"image": file.getvalue()}], {"image": {"type": "bytes"}})
    ((image,),) = ds.MindDataset(tmp_path / "rows").map(ds.vision.Decode())
    assert image.tolist() == [[[9, 8, 7]] * 3] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": 1.5}, "'label' does not fit .* holds float64"),
        ({"label": 2**63}, "too large"),
        ({"grid": np.ones(3)}, "'grid' does not fit .* size 3"),
        ({"file": "text"}, "it is a str"),
        ({"file": bytes(2**15)}, "set_page_size"),
    ],
)
def test_a_row_that_does_not_fit_adds_nothing(tmp_path, change, message):
    writer = writer_of(tmp_path / "rows")
    with pytest.raises(ValueError, match=message):
        writer.write_raw_data([ROWS[0], ROWS[0] | change])
    writer.commit()
    assert len(ds.MindDataset(tmp_path / "rows")) == 0


def test_damage_is_named(tmp_path):
    path, other = write(tmp_path / "rows"), write(tmp_path / "other", ROWS[:2])
    with pytest.raises(FileExistsError, match="overwrite=True"):
        FileWriter(path)
    whole = path.read_bytes()
    for content, message in (whole[:-1], "cut off"), (bytes(99), "another kind"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"rows: it is.* {message}"):
            ds.MindDataset(path)
    path.write_bytes(whole)
    Path(f"{other}.db").replace(f"{path}.db")
    with pytest.raises(ValueError, match="index is that of another file"):
        ds.MindDataset(path)
    with pytest.raises(FileNotFoundError, match=r"needs its index other\.db"):
        ds.MindDataset(other)
