"""From a name, path or URI to a dataset."""

import posixpath
from collections import Counter
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from conceptray.data.manifest import SUBGROUP, Dataset
from conceptray.data.readers.columns import ColumnChoices
from conceptray.data.readers.demo import demo_table
from conceptray.data.readers.folder import MASK_SUFFIX, Folder
from conceptray.data.readers.groupings import lesions_of_patients
from conceptray.data.readers.namesakes import stem
from conceptray.data.readers.published import read_derm7pt, read_isic2018, read_ph2
from conceptray.data.readers.sheet import TABLE_SUFFIXES
from conceptray.data.readers.split_names import beside_split, shared_depth, split_in_path, split_named
from conceptray.data.readers.table import read_cases, read_table
from conceptray.io import files, terminal
from conceptray.io.errors import UserError, some
from conceptray.io.naming import plain

LAYOUTS = (read_isic2018, read_derm7pt, read_ph2)
NAMED = ("demo", "isic2018")
DATAVERSE_TABLES = ("ham10000_metadata", "ham10000_metadata.tab")
MASK_FOLDERS = ("mask", "masks", "segmentation", "segmentations")


def load_dataset(source: str, store_root: str, choices: ColumnChoices | None = None, labelled: bool = True) -> Dataset:
    if source == "demo":
        return load_dataset(demo_table(store_root), store_root)
    uri = _downloaded_isic() if source == "isic2018" else files.absolute(source)
    return _with_own_lesions(_read(uri, store_root, choices or ColumnChoices(), labelled))


def load_frame(name: str, frame: pd.DataFrame, store_root: str, choices: ColumnChoices, labelled: bool) -> Dataset:
    """It is read as a table in the current folder would be."""
    sheet = read_cases(name, choices, labelled, frame)
    return _with_own_lesions(read_table(name, sheet, choices, store_root, labelled))


def _with_own_lesions(dataset: Dataset) -> Dataset:
    dataset.rows["lesion"] = lesions_of_patients(dataset.rows.lesion, dataset.rows.patient)
    return dataset


def _read(uri: str, store_root: str, choices: ColumnChoices, labelled: bool) -> Dataset:
    if files.is_file(uri):
        if not uri.lower().endswith(TABLE_SUFFIXES + DATAVERSE_TABLES):
            raise UserError(f"{uri} is not a folder or a table ({', '.join(TABLE_SUFFIXES)}).")
        return read_table(uri, read_cases(uri, choices, labelled), choices, store_root, labelled)
    if not files.is_folder(uri):
        raise UserError(f"The dataset {uri} does not exist. Give a folder, a table, or one of: {', '.join(NAMED)}.")
    folder = Folder(uri)
    if ham10000 := _ham10000_among_test_tables(folder):
        own = _read(folder.uri(ham10000), store_root, choices, labelled)
        note = f"Only {ham10000} is read. For ISIC 2018's test set as well, use --dataset isic2018."
        return replace(own, notes=[*own.notes, note])
    for read in LAYOUTS:
        if dataset := read(folder):
            return dataset
    tables, refusals = {}, {}
    for name in _table_names(folder):
        try:
            sheet = read_cases(folder.uri(name), choices)
        except UserError as error:
            refusals[name] = error
        else:
            tables[name] = read_table(folder.uri(name), sheet, choices, store_root, labelled)
    if tables:
        return _joined(folder, tables, list(refusals))
    # Folder names must not stand in for a table that could not be read. One beside each class's images is no such.
    of_cases = [name for name in refusals if "/" not in name or not _has_class_folders(folder)]
    if of_cases and labelled:
        raise refusals[of_cases[0]]
    return _read_class_folders(folder, labelled)


def _ham10000_among_test_tables(folder: Folder) -> str | None:
    """Dataverse ships two tables of ISIC 2018's test set with it, one under the challenge's name for another layout."""
    tables = [name.lower() for name in folder.names if name.lower().endswith((*TABLE_SUFFIXES, ".tab"))]
    if not any("isic2018_task3_test_" in name for name in tables):
        return None
    if folder.named("ISIC2018_Task3_Training_GroundTruth.csv"):
        return None
    return next(filter(None, map(folder.named, ("ham10000_metadata.csv", *DATAVERSE_TABLES))), None)


def _table_names(folder: Folder) -> list[str]:
    """Those at the top, inside any wrapper folder; or else those that Hugging Face's layouts keep further down."""
    names = [name for name in folder.names if "__MACOSX/" not in name and "/~$" not in f"/{name}"]
    wrappers = shared_depth([posixpath.dirname(name) for name in names if "/" in name])
    usual = [name for name in names if name.lower().endswith(TABLE_SUFFIXES) and not name.lower().endswith(".txt")]
    for depth in range(wrappers + 1):
        for kind in (usual, [name for name in names if name.lower().endswith(DATAVERSE_TABLES)]):
            if found := [name for name in kind if name.count("/") == depth]:
                return found
    return [name for name in usual if "/metadata." in name.lower() or name.lower().endswith(".parquet")]


def _joined(folder: Folder, tables: dict[str, Dataset], unread: list[str]) -> Dataset:
    """One table, or one or more for each split."""
    parts = list(tables.values())
    splits = [split_in_path(posixpath.splitext(name)[0]) for name in tables]
    if len(parts) > 1 and not all(splits):
        raise UserError(f"{folder.root} holds several tables of cases ({some(tables)}). Give the path of one.")
    notes = [note for part in parts for note in part.notes]
    if skipped := [name for name in unread if split_in_path(name)]:
        notes.append(f"{some(skipped)} can't be read as images and labels, and is not used. Audit it to see why.")
    if len(parts) == 1:
        return replace(parts[0], notes=notes)
    frames = []
    for name, part, split in zip(tables, parts, splits, strict=True):
        own_folder = posixpath.dirname(name)
        ids = part.rows.id.map(lambda id_, own_folder=own_folder: posixpath.join(own_folder, id_))
        frames.append(part.rows.assign(id=ids, split=part.rows.split.replace("", split)))
    rows = pd.concat(frames, ignore_index=True)
    rows = rows.fillna({name: "" for name in rows if name.startswith(SUBGROUP)})
    not_melanoma = frozenset().union(*(part.not_melanoma for part in parts))
    synthetic = any(part.synthetic for part in parts)
    excluded = dict(sum((Counter(part.excluded) for part in parts), Counter[str]()))
    return Dataset(posixpath.basename(folder.root), "table", rows, synthetic, notes, not_melanoma, excluded)


def _downloaded_isic() -> str:
    from conceptray.data.readers.download import ISIC_TERMS, download

    folder = files.cache_folder("datasets", "isic2018")
    terminal.note(ISIC_TERMS)
    download(Path(folder))
    return folder


def _read_class_folders(folder: Folder, labelled: bool) -> Dataset:
    """CLASS/.../image, with masks in a parallel folder or beside their images."""
    names = _without_masks(folder.images) if labelled else folder.images
    labels = _classes_of(names)
    if labelled and not all(labels):
        raise UserError(
            f"{folder.uri(names[labels.index('')])} has no label. {folder.root} should hold a folder for each class, "
            "a table with image and label columns, or ISIC 2018, Derm7pt or PH2 as published."
        )
    rows = pd.DataFrame({"id": names, "image": [*map(folder.uri, names)], "label": labels})
    return Dataset(posixpath.basename(folder.root), "folder", rows)


def _has_class_folders(folder: Folder) -> bool:
    return len({*_classes_of(folder.images)} - {""}) > 1


def _without_masks(names: list[str]) -> list[str]:
    stems = {stem(name).casefold() for name in names}

    def is_mask(name: str) -> bool:
        beside_its_image = MASK_SUFFIX.search(stem(name)) and MASK_SUFFIX.sub("", stem(name)).casefold() in stems
        return bool(beside_its_image) or any(plain(part) in MASK_FOLDERS for part in name.split("/")[:-1])

    return [name for name in names if not is_mask(name)]


def _classes_of(names: list[str]) -> list[str]:
    """The first folder that tells images apart and is no split's. Failing that, the rest of a split folder's name."""
    parents = {posixpath.dirname(name): name.split("/")[:-1] for name in names}
    candidates = {}
    for parent, parts in parents.items():
        others = [part for part in parts if not split_named(part) and plain(part) != "images"]
        candidates[parent] = others + [beside_split(part) for part in parts if split_named(part)]
    levels = zip_longest(*candidates.values(), fillvalue="")
    classes = next((level for level in levels if len({*level}) > 1), None)
    if classes is None:
        classes = tuple(next(iter(parts), "") for parts in candidates.values())
    by_parent = dict(zip(candidates, classes, strict=True))
    return [by_parent[posixpath.dirname(name)] for name in names]
