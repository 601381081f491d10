"""A table of another model's scores, or of a reader's yes and no."""

import numpy as np
import pandas as pd

from conceptray.data.readers.columns import ColumnChoices, column_for
from conceptray.data.readers.groupings import identifiers
from conceptray.data.readers.sheet import read_sheet, refuse_rows
from conceptray.data.readers.split_files import row_finder
from conceptray.data.readers.table import BLANK, NO, YES
from conceptray.io.errors import some
from conceptray.io.naming import plain


def read_scores(uri: str, rows: pd.DataFrame, frame: pd.DataFrame | None = None) -> tuple[pd.Series, list[str]]:
    """The score of each of `rows`, or NaN, and the table's ids that fit none. An id may name a lesion or patient."""
    choices = ColumnChoices()
    sheet = read_sheet(uri, lambda cells: "score" in cells and choices.fills("image", cells), "id and score", frame)
    sheet = sheet.rename(columns=plain)
    ids = sheet[column_for(sheet, uri, "image", choices)]
    refuse_rows(uri, ids, ids == "", "has no id. Fill in the cell or delete the row")
    scores = _numbers(uri, sheet["score"])
    datasets = sheet.get("dataset", pd.Series("", sheet.index))
    first = scores.groupby([datasets, ids]).transform("first")
    refuse_rows(uri, ids, scores.notna() & (scores != first), "has another score in an earlier row. Keep one")

    found, matches = pd.Series(np.nan, rows.index), pd.Series(0, sheet.index)
    for name, own in rows.groupby("dataset", sort=False):
        meant = datasets.isin(("", name))
        places = ids[meant].map(row_finder(own)).dropna().astype(int)
        found[places.to_numpy()] = scores[places.index].to_numpy()
        matched = sheet.index.isin(places.index)
        for kind in ("lesion", "patient"):
            names = identifiers(ids[meant & ~matched]).mask(lambda names: names == "").dropna()
            by_name = scores[names.index].groupby(names).first()
            found = found.fillna(identifiers(own[kind]).map(by_name))
            matched |= sheet.index.isin(names.index[names.isin(identifiers(own[kind]))])
        matches += matched
    remedy = f"is a case of several datasets. Add a dataset column that holds {some(rows.dataset.unique())}"
    refuse_rows(uri, ids, matches > 1, remedy)
    return found, ids[matches == 0].tolist()


def _numbers(uri: str, cells: pd.Series) -> pd.Series:
    words = cells.map(plain)
    numbers = pd.to_numeric(
        cells.str.normalize("NFKC").str.replace(",", ".").str.replace("−", "-"), errors="coerce"
    ).astype(float)
    numbers = numbers.fillna(words.map(dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)))
    bad = ~np.isfinite(numbers) & ~words.isin(BLANK)
    refuse_rows(uri, cells, bad, "is no score. Give a number that is higher for the positive class, or yes or no")
    return numbers
