"""From a name, path or URI to a dataset."""

import posixpath
from pathlib import Path

import pandas as pd

from conceptray import terminal
from conceptray.datasets.columns import ColumnChoices
from conceptray.datasets.demo import demo_table
from conceptray.datasets.folder import MASK_SUFFIX, Folder
from conceptray.datasets.manifest import SPLITS, Dataset
from conceptray.datasets.namesakes import stem
from conceptray.datasets.published import read_derm7pt, read_isic2018, read_ph2
from conceptray.datasets.sheet import TABLE_SUFFIXES
from conceptray.datasets.table import read_cases, read_table
from conceptray.errors import UserError, some
from conceptray.naming import plain
from conceptray.store import files

LAYOUTS = (read_isic2018, read_derm7pt, read_ph2)
NAMED = ("demo", "isic2018")
DATAVERSE_TABLES = ("ham10000_metadata", "ham10000_metadata.tab")
MASK_FOLDERS = ("mask", "masks", "segmentation", "segmentations")


def load_dataset(source: str, store_root: str, choices: ColumnChoices | None = None, labelled: bool = True) -> Dataset:
    choices = choices or ColumnChoices()
    if source == "demo":
        return read_table(demo_table(store_root), ColumnChoices())
    uri = _downloaded_isic() if source == "isic2018" else files.absolute(source)
    if files.is_file(uri):
        if not uri.lower().endswith(TABLE_SUFFIXES + DATAVERSE_TABLES):
            raise UserError(f"{uri} is not a folder or a table ({', '.join(TABLE_SUFFIXES)}).")
        return read_table(uri, choices, labelled)
    if not files.is_folder(uri):
        raise UserError(f"The dataset {uri} does not exist. Give a folder, a table, or one of: {', '.join(NAMED)}.")
    folder = Folder(uri)
    for read in LAYOUTS:
        if dataset := read(folder):
            return dataset
    tables, refusals = [], []
    for name in _table_names(folder):
        try:
            read_cases(folder.uri(name), choices)
            tables.append(name)
        except UserError as error:
            refusals.append(error)
    if len(tables) > 1:
        raise UserError(f"{uri} holds several tables of cases ({some(tables)}). Give the path of the one to use.")
    if tables:
        return read_table(folder.uri(tables[0]), choices, labelled)
    if refusals and labelled:  # Folder names must not stand in for a table that could not be read.
        raise refusals[0]
    return _read_class_folders(folder, labelled)


def _table_names(folder: Folder) -> list[str]:
    names = folder.top_level
    usual = [name for name in names if name.lower().endswith(TABLE_SUFFIXES) and not name.lower().endswith(".txt")]
    return usual or [name for name in names if name.lower().endswith(DATAVERSE_TABLES)]


def _downloaded_isic() -> str:
    from conceptray.datasets.download import ISIC_TERMS, download

    folder = files.cache_folder("datasets", "isic2018")
    terminal.note(ISIC_TERMS)
    download(Path(folder))
    return folder


def _read_class_folders(folder: Folder, labelled: bool) -> Dataset:
    """CLASS/.../image, with an optional SPLIT folder above or below the class, and masks in a parallel folder."""
    rows, stems = [], {stem(name).casefold() for name in folder.images}
    for name in folder.images:
        parents = name.split("/")[:-1]
        if labelled and any(plain(part) in MASK_FOLDERS for part in parents):
            continue
        split = next((SPLITS[plain(part)] for part in parents if plain(part) in SPLITS), "")
        label = next((part for part in parents if plain(part) not in (*SPLITS, "images")), "")
        if labelled and not label:
            raise UserError(
                f"{folder.uri(name)} has no label. {folder.root} should hold a folder for each class, a table with "
                "image and label columns, or ISIC 2018, Derm7pt or PH2 as published."
            )
        if not (labelled and MASK_SUFFIX.search(stem(name)) and MASK_SUFFIX.sub("", stem(name)).casefold() in stems):
            rows.append({"id": name, "image": folder.uri(name), "label": label, "split": split})
    frame = pd.DataFrame(rows)
    if labelled and rows and frame.split.any() and not frame.split.all():
        raise UserError(f"{frame.image[frame.split == ''].iloc[0]} is outside the split folders. Move it into one.")
    return Dataset(posixpath.basename(folder.root), "folder", frame)
