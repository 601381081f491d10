"""Folders as downloads and unzipping leave them."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import noise_image

from conceptray.data.readers.load import load_dataset
from conceptray.data.readers.split_names import apply_path_splits
from conceptray.io.errors import UserError

CASES = [("test", "melanoma"), ("test", "nevus"), ("train", "melanoma"), ("train", "nevus")]


def read(folder):
    dataset = load_dataset(str(folder), str(folder.parent / "store"))
    if not dataset.rows.split.any():
        apply_path_splits(dataset)
    assert not dataset.rows.failure.any()
    return dataset.rows


def cases_of(rows):
    return sorted(zip(rows.split, rows.label, strict=True))


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}/{label}/a.JPG",
        "{label}/{split}_set/a.jfif",
        "download/skin/{split}/images/{label}/more/a.png",
        "{split}/data/{label}/a.png",
        "skin/{label}_{split}/a.png",
        "{label}/{split}_1.png",
    ],
)
def test_class_folders(tmp_path, pattern):
    for split, label in CASES:
        (path := tmp_path / "data" / pattern.format(split=split, label=label)).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for stray in ("train/masks/a.png", "train/nevus/.c.png", "__MACOSX/skin/a.png"):
        noise_image(tmp_path / "data" / stray)
    assert cases_of(read(tmp_path / "data")) == CASES


def test_a_table_inside_a_wrapper_beats_the_folders_names(tmp_path):
    for name in ("north/a.png", "south/b.png"):
        noise_image(tmp_path / "data" / "study" / name)
    (tmp_path / "data" / "study" / "cases.csv").write_text("image,label\na,melanoma\nb,nevus\n")
    assert list(read(tmp_path / "data").label) == ["melanoma", "nevus"]


@pytest.mark.parametrize("name", ["{}/metadata.csv", "{}/metadata.jsonl", "data/{}/metadata.csv"])
def test_a_table_in_each_splits_folder(tmp_path, name):
    for split in ("train", "test"):
        path = tmp_path / "set" / name.format(split)
        table = pd.DataFrame({"file_name": ["0.png", "1.png"], "label": ["melanoma", "nevus"]})
        table = table.assign(patient=[f"{split}-a", f"{split}-b"], lesion=1)
        for image in table.file_name:
            noise_image(path.parent / image)
        path.write_text(table.to_json(orient="records", lines=True) if "jsonl" in name else table.to_csv())
    rows = read(tmp_path / "set")
    assert cases_of(rows) == CASES and rows.lesion.nunique() == 4
    path.write_text("file_name\n0.png\n")
    assert "test/metadata" in load_dataset(str(tmp_path / "set"), "").notes[-1]


def test_two_tables_that_are_no_splits_are_not_joined(tmp_path):
    for name in ("old.csv", "new.csv"):
        (tmp_path / name).write_text("image,label\na,melanoma\n")
    with pytest.raises(UserError, match="several tables"):
        read(tmp_path)


def test_images_inside_parquet_with_numbered_classes(tmp_path):
    (folder := tmp_path / "set" / "data").mkdir(parents=True)
    features = {"info": {"features": {"label": {"names": ["nevus", "melanoma"], "_type": "ClassLabel"}}}}
    for split in ("train", "test"):
        images = [{"bytes": f"{split} nevus".encode(), "path": "../../x.jpg"}]
        images += [{"bytes": f"{split} melanoma".encode(), "path": None}]
        table = pa.table({"image": images, "label": [0, 1]}, metadata={"huggingface": json.dumps(features)})
        parquet.write_table(table, folder / f"{split}-00000-of-00001.parquet")
    rows = read(tmp_path / "set")
    assert cases_of(rows) == CASES
    for row in rows.itertuples():
        assert Path(row.image).read_text() == f"{row.split} {row.label}"
        assert Path(row.image).is_relative_to(tmp_path / "store")
