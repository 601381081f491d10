"""Combines the images of a lesion or a patient into one score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Units:
    """For each image, the number of its lesion and of its unit, which is that lesion or its patient.

    Results have an entry for each unit, in the order of their numbers.
    """

    lesions: np.ndarray
    units: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Units":
        return Units(self.lesions[rows], self.units[rows])

    @property
    def first(self) -> np.ndarray:
        """The place of each unit's first image."""
        return np.unique(self.units, return_index=True)[1]

    def scores(self, scores: np.ndarray) -> np.ndarray:
        """A lesion's is the mean over its images. A patient's is that of the most suspicious lesion."""
        of_lesions = pd.Series(scores).groupby([self.units, self.lesions]).mean()
        return of_lesions.groupby(level=0).max().to_numpy()

    def any(self, flags: np.ndarray) -> np.ndarray:
        return pd.Series(flags).groupby(self.units).any().to_numpy()

    def shared(self, values: pd.Series) -> pd.Series:
        """The value that a unit's images have in common, blanks aside, or else "mixed"."""
        grouped = values.mask(values == "").groupby(self.units)
        return grouped.first().mask(grouped.nunique() > 1, "mixed").fillna("")
