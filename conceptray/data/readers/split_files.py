"""A folder of files that list the images of each split, or an earlier run's folder."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from conceptray.data.manifest import UNUSED, Dataset
from conceptray.data.readers.columns import ColumnChoices, column_for
from conceptray.data.readers.folder import Folder
from conceptray.data.readers.namesakes import Namesakes
from conceptray.data.readers.sheet import TABLE_SUFFIXES, read_sheet, refuse_rows
from conceptray.data.readers.split_names import splits_named
from conceptray.data.splits import FOLD_COLUMN
from conceptray.io import files
from conceptray.io.errors import UserError
from conceptray.io.fingerprints import fingerprints
from conceptray.io.naming import plain
from conceptray.io.run_folder import RunFolder


def apply_split_files(dataset: Dataset, source: str, choices: ColumnChoices | None = None) -> None:
    """Split files hold ids; labels always come from the dataset."""
    if RunFolder(files.absolute(source)).record() is not None:
        return _keep_splits_of(RunFolder.finished(source), dataset)
    rows, find = dataset.rows, row_finder(dataset.rows)
    folds = _files_by_fold(Folder(files.absolute(source)))
    used = pd.Series(False, rows.index)
    for number, uris in sorted(folds.items()):
        column = pd.Series(UNUSED, rows.index)
        for split, uri in uris.items():
            ids = _read_ids(uri, choices or ColumnChoices())
            places = ids.map(find).astype(float)
            refuse_rows(uri, ids, places.isna(), f"is not an image of {dataset.name}, or fits several")
            refuse_rows(uri, ids, places.map(column) != UNUSED, "is listed in another split too")
            column[places.astype(int)] = split
        used |= column != UNUSED
        rows["split" if number is None else f"{FOLD_COLUMN}{number}"] = column
    if None not in folds:
        rows["split"] = np.where(used, "", UNUSED)
    if not used.all():
        dataset.notes.append(f"{(~used).sum():,} images of {dataset.name} are in no split file, and are not used.")


def _keep_splits_of(run: RunFolder, dataset: Dataset) -> None:
    """Its cases are found by id, or else by content. Any other keeps a blank, which `make_folds` fills."""
    rows, earlier = dataset.rows, run.read_table("splits.csv")
    places = earlier.id.map(dict(zip(rows.id.tolist(), rows.index.tolist(), strict=True)))
    if places.isna().any() and "key" in earlier:
        keys = fingerprints(rows.image)
        unmatched = rows.image[~rows.index.isin(places)]
        places = places.fillna(earlier.key.map({keys.get(image): row for row, image in unmatched.items()}))
    by_name = earlier.id[places.isna()].map(row_finder(rows)).astype(float)
    places = places.fillna(by_name[~by_name.isin(places)])
    if places.isna().all():
        raise UserError(f"--splits {run.root} has none of the images of {dataset.name}.")
    kept = earlier.assign(row=places).dropna(subset="row")
    for number, fold in kept.groupby("fold"):
        column = rows.split.copy() if kept.fold.nunique() == 1 else rows.split.where(rows.split == UNUSED, "")
        column[fold.row.astype(int)] = fold.split.to_numpy()
        rows[f"{FOLD_COLUMN}{number}"] = column
    new = (~rows.index.isin(kept.row) & (rows.split != UNUSED)).sum()
    gone = earlier.id[places.isna()].nunique()
    dataset.notes.append(
        f"{kept.row.nunique():,} images keep their splits from {run.root}; {new:,} are new, and {gone:,} are gone."
    )


def row_finder(rows: pd.DataFrame) -> Callable[[str], int | None]:
    """From an id, a file name or a path to its one row."""
    namesakes = Namesakes(rows.image.tolist())
    by_id, by_image = (dict(zip(rows[name].tolist(), rows.index.tolist(), strict=True)) for name in ("id", "image"))

    def find(text: str) -> int | None:
        if text in by_id:
            return by_id[text]
        best, _ = namesakes.closest(text.replace("\\", "/"))
        return by_image[best[0]] if len(best) == 1 else None

    return find


def _files_by_fold(folder: Folder) -> dict[int | None, dict[str, str]]:
    """Fold files win where both kinds are there."""
    found: dict[int | None, dict[str, str]] = {}
    for name in folder.top_level:
        words = plain(name.rpartition(".")[0])
        split = next(reversed(splits_named(name.rpartition(".")[0])), None)
        if split and name.lower().endswith(TABLE_SUFFIXES):
            fold = re.search(r"(?:split|fold) ?(\d+)", words)
            uri = folder.uri(name)
            if (other := found.setdefault(int(fold[1]) if fold else None, {}).setdefault(split, uri)) != uri:
                raise UserError(f"{other} and {uri} are both {split} files. Keep one, or number them fold_0, fold_1.")
    if len(found) > 1:
        found.pop(None, None)
    if not found or any({"train", "test"} - uris.keys() for uris in found.values()):
        raise UserError(f"--splits {folder.root} must hold tables with 'train' and 'test' in their names.")
    return found


def _read_ids(uri: str, choices: ColumnChoices) -> pd.Series:
    choices = ColumnChoices(choices.roles, optional=True)
    expected = "a column of image ids (put the word image above them)"
    sheet = read_sheet(uri, lambda cells: choices.fills("image", cells), expected)
    if sheet.empty:
        raise UserError(f"{uri} lists no images.")
    return sheet[column_for(sheet, uri, "image", choices.for_sheet(sheet))]
