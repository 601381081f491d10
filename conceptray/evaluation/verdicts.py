"""A model's verdicts on held-out cases, beside the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from conceptray.evaluation.intervals import Evidence
from conceptray.evaluation.metrics import calibration, confusion, metrics, specificity_at


@dataclass(frozen=True)
class Verdicts:
    """An entry for each case: an image, or the lesion or patient that `--unit` names."""

    cases: pd.DataFrame  # With id, positive, diagnosis, leaked, group, and the subgroup columns.
    scores: np.ndarray
    logits: np.ndarray  # Of the calibrated probabilities.
    predicted: np.ndarray
    undecided: np.ndarray  # `explain` would give no decision. Such cases are still scored and counted.
    group_count: int
    crossed: bool  # The models of other folds have learnt from these cases.

    @classmethod
    def pooled(cls, folds: Sequence["Verdicts"], trained: bool) -> "Verdicts":
        """Models that were `trained` on different folds share a scale only in their logits, so those rank them."""
        if len(folds) == 1:
            return folds[0]
        names = ("scores", "logits", "predicted", "undecided")
        arrays: dict[str, Any] = {name: np.concatenate([getattr(fold, name) for fold in folds]) for name in names}
        arrays["scores"] = arrays["logits" if trained else "scores"]
        return replace(folds[0], cases=pd.concat([fold.cases for fold in folds], ignore_index=True), **arrays)

    def __getitem__(self, among: np.ndarray) -> "Verdicts":
        distinct, groups = np.unique(self.cases.group.to_numpy()[among], return_inverse=True)
        return replace(
            self,
            cases=self.cases[among].assign(group=groups),
            scores=self.scores[among],
            logits=self.logits[among],
            predicted=self.predicted[among],
            undecided=self.undecided[among],
            group_count=len(distinct),
        )

    @property
    def positive(self) -> np.ndarray:
        return self.cases.positive.to_numpy()

    @property
    def probabilities(self) -> np.ndarray:
        return expit(self.logits)

    def metrics(self) -> dict[str, float]:
        return metrics(self.positive, self.scores, self.predicted)

    def further_metrics(self) -> dict[str, float]:
        clean = ~self.cases.leaked.to_numpy()
        without_leaks = metrics(self.positive[clean], self.scores[clean], self.predicted[clean])
        return {
            **calibration(self.positive, self.probabilities),
            "specificity_at_90": specificity_at(self.positive, self.scores, 0.9),
            "specificity_at_95": specificity_at(self.positive, self.scores, 0.95),
            "bacc_without_leaks": without_leaks["bacc"],
            "auc_without_leaks": without_leaks["auc"],
            **confusion(self.positive, self.predicted),
            "no_decision": int(self.undecided.sum()),
        }

    def evidence(self) -> Evidence:
        groups = self.cases.group.to_numpy()
        return Evidence.of(self.positive, self.scores, self.predicted, groups, self.group_count, self.crossed)
