"""The held-out labels that predictions are judged by."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conceptray.evaluation.intervals import Evidence
from conceptray.evaluation.metrics import metrics
from conceptray.evaluation.predictions import Predictions


@dataclass(frozen=True)
class HeldOutCases:
    """One dataset's share of the rows that a fold scores."""

    dataset: str
    split: str  # test or external
    synthetic: bool
    places: np.ndarray  # Among the fold's scored rows.
    ids: np.ndarray
    positive: np.ndarray
    leaked: np.ndarray
    subgroups: pd.DataFrame
    groups: np.ndarray  # Numbered over the dataset's scored rows in all folds.
    group_count: int
    crossed: bool  # Other folds train on these rows.

    def scores(self, predictions: Predictions) -> np.ndarray:
        return predictions.scores[self.places]

    def measure(self, predictions: Predictions, trained: bool) -> tuple[dict[str, float], Evidence]:
        scores = self.scores(predictions)
        predicted = predictions.rule.decide(scores)
        crossed = self.crossed and trained
        evidence = Evidence.of(self.positive, scores, predicted, self.groups, self.group_count, crossed)
        return metrics(self.positive, scores, predicted), evidence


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
