"""Columns such as age and sex, as numbers for a model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conceptray.data.manifest import COVARIATE
from conceptray.io.errors import UserError, some

MOST_LEVELS = 30


@dataclass(frozen=True)
class Covariate:
    """A number takes one column, and a category one for each of its `levels`. A blank is NaN in all of them."""

    name: str
    levels: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.levels) or 1

    def encode(self, cells: pd.Series) -> np.ndarray:
        """A value that training never had is taken for a blank."""
        if not self.levels:
            return _numbers(cells).to_numpy()[:, None]
        ticks = cells.to_numpy(object)[:, None] == np.array(self.levels, object)
        return np.where(ticks.any(1, keepdims=True), ticks, np.nan)

    def unreadable(self, cells: pd.Series) -> pd.Series:
        return (cells != "") & np.isnan(self.encode(cells)[:, 0])


def find_covariates(rows: pd.DataFrame, names: list[str]) -> tuple[Covariate, ...]:
    covariates = []
    for name in names:
        cells = rows[COVARIATE + name]
        given = cells[cells != ""]
        is_number = _numbers(given).notna()
        if given.nunique() < 2:
            raise UserError(f"The covariate {name!r} has no two different values. Leave it out of --covariates.")
        if is_number.mean() > 0.5:
            covariates.append(Covariate(name))
        elif given.nunique() > MOST_LEVELS:
            raise UserError(
                f"The covariate {name!r} has {given.nunique():,} different values, such as {some(given.unique(), 3)}. "
                f"Give numbers, or at most {MOST_LEVELS} categories."
            )
        else:
            covariates.append(Covariate(name, tuple(sorted(given.unique()))))
    return tuple(covariates)


def encode(rows: pd.DataFrame, covariates: tuple[Covariate, ...]) -> np.ndarray:
    columns = [covariate.encode(rows[COVARIATE + covariate.name]) for covariate in covariates]
    return np.hstack([np.empty((len(rows), 0)), *columns])


def check_values(rows: pd.DataFrame, covariates: tuple[Covariate, ...]) -> list[str]:
    """Refuses text where a number belongs. Returns a note for each covariate with blanks or new categories."""
    notes = []
    for covariate in covariates:
        cells = rows[COVARIATE + covariate.name]
        odd = covariate.unreadable(cells)
        if odd.any() and not covariate.levels:
            raise UserError(
                f"The {covariate.name} of {rows.id[odd].iloc[0]} is {cells[odd].iloc[0]!r}, where the other cases have "
                "numbers. Give a number, or leave the cell blank."
            )
        if odd.any():
            notes.append(f"Training had no {covariate.name} {some(cells[odd].unique())}, so it counts as a blank.")
        if blanks := (cells == "").sum():
            notes.append(f"{blanks:,} cases have no {covariate.name}, so it adds nothing to their scores.")
    return notes


def _numbers(cells: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers))
