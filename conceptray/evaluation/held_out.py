"""The held-out labels that predictions are judged by."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conceptray.evaluation.predictions import Predictions
from conceptray.evaluation.units import Units
from conceptray.evaluation.verdicts import Verdicts


@dataclass(frozen=True)
class HeldOutCases:
    """One dataset's share of the rows that a fold scores."""

    dataset: str
    split: str  # test or external
    synthetic: bool
    places: np.ndarray  # Of its images, among the fold's scored rows.
    units: Units | None  # Of those images, where a case is more than one.
    cases: pd.DataFrame  # As `Verdicts` has them. Groups are numbered over the dataset's cases in all folds.
    group_count: int
    crossed: bool  # Other folds train on these rows.

    def combine(self, scores: np.ndarray) -> np.ndarray:
        """From a score for each of the fold's scored rows to one for each of these cases."""
        return self.units.scores(scores[self.places]) if self.units else scores[self.places]

    def verdicts(self, predictions: Predictions, undecided: np.ndarray, trained: bool) -> Verdicts:
        scores, rule = self.combine(predictions.scores), predictions.rule
        undecided = ~self.units.any(~undecided[self.places]) if self.units else undecided[self.places]
        crossed = self.crossed and trained
        return Verdicts(
            self.cases, scores, rule.logits(scores), rule.decide(scores), undecided, self.group_count, crossed
        )


@dataclass(frozen=True)
class HeldOutConcepts:
    """The rows that examine one fold's concepts."""

    labels: pd.DataFrame  # From 0 to 1, or NaN.
    positive: np.ndarray
    diagnosis: np.ndarray  # The dataset's own classes, numbered. Rows with no label share a number.
    groups: np.ndarray  # Numbered over all folds.
    group_count: int
    places: dict[tuple[str, str], np.ndarray]  # By dataset and split, with the main dataset's test rows first.
    crossed: bool

    @property
    def main_dataset(self) -> str:
        return next(iter(self.places))[0]
