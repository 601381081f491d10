"""A folder of files that list the images of each split."""

import re

import numpy as np
import pandas as pd

from conceptray.datasets.columns import ColumnChoices, column_for
from conceptray.datasets.folder import Folder
from conceptray.datasets.manifest import SPLITS, UNUSED, Dataset
from conceptray.datasets.namesakes import Namesakes
from conceptray.datasets.sheet import TABLE_SUFFIXES, read_sheet, refuse_rows
from conceptray.datasets.splits import FOLD_COLUMN
from conceptray.errors import UserError
from conceptray.naming import plain
from conceptray.store import files


def apply_split_files(dataset: Dataset, source: str, choices: ColumnChoices | None = None) -> None:
    """Split files hold ids; labels always come from the dataset."""
    rows, namesakes = dataset.rows, Namesakes(dataset.rows.image.tolist())
    by_id, by_image = (dict(zip(rows[name].tolist(), rows.index.tolist(), strict=True)) for name in ("id", "image"))

    def find(text: str) -> int | None:
        if text in by_id:
            return by_id[text]
        best, _ = namesakes.closest(text.replace("\\", "/"))
        return by_image[best[0]] if len(best) == 1 else None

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


def _files_by_fold(folder: Folder) -> dict[int | None, dict[str, str]]:
    """Fold files win where both kinds are there."""
    found: dict[int | None, dict[str, str]] = {}
    for name in folder.top_level:
        words = plain(name.rpartition(".")[0])
        split = next((SPLITS[word] for word in reversed(re.findall(r"[^\W\d]+", words)) if word in SPLITS), None)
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
