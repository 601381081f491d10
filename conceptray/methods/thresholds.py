"""How held-out scores fix a threshold and the probabilities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtr, betaincinv

from conceptray.evaluation.metrics import auc
from conceptray.evaluation.predictions import Rule, Tuning
from conceptray.evaluation.units import Units
from conceptray.methods.logistic import balanced, log_loss, platt

CONFIDENCE = 0.95  # With which a threshold keeps the sensitivity that it was fixed for.


def densities_cross(positive: np.ndarray, scores: np.ndarray) -> float:
    """Maximises sensitivity + specificity, and varies less than the best observed cut."""
    slope, intercept = platt(scores, positive, balanced(positive))
    return -intercept / slope


def at_zero(positive: np.ndarray, scores: np.ndarray) -> float:
    return 0.0


def for_sensitivity(scores: np.ndarray, sensitivity: float) -> tuple[float, float]:
    """From independent positives' scores: a threshold, and the sensitivity that it assures on new cases.

    It is a tolerance limit: the highest of the scores that is unlikely to have more than the allowed share of all
    positives below it. Where even the lowest is not, the assured sensitivity falls short of the wanted one.
    """
    count = len(scores)
    risks = bdtr(np.arange(count), count, 1 - sensitivity)
    missed = max(int((risks <= 1 - CONFIDENCE).sum()) - 1, 0)
    assured = betaincinv(count - missed, missed + 1, 1 - CONFIDENCE)
    return float(np.sort(scores)[missed]), float(assured)


@dataclass(frozen=True)
class HeldOutScores:
    """Scores of labelled rows that the fit did not learn from. They fix the threshold and the probabilities."""

    rows: np.ndarray
    scores: np.ndarray
    threshold: Callable[[np.ndarray, np.ndarray], float] = densities_cross  # From the labels and the scores.
    strictly_above: bool = False


@dataclass(frozen=True)
class Policy:
    """What the user has asked of every threshold."""

    sensitivity: float | None = None
    units: Units | None = None

    def fix_rule(self, held_out: HeldOutScores, positive: np.ndarray, groups: np.ndarray) -> tuple[Rule, Tuning]:
        """`positive` and `groups` have an entry for each row of the study."""
        rows, scores, positive = held_out.rows, held_out.scores.astype(float), positive[held_out.rows]
        if self.units:
            units = self.units[rows]
            rows, scores, positive = rows[units.first], units.scores(scores), units.any(positive)
        if self.sensitivity:
            # A group's cases are not independent, so only its hardest one counts.
            hardest = pd.Series(scores[positive]).groupby(groups[rows][positive]).min().to_numpy()
            (threshold, assured), strictly_above = for_sensitivity(hardest, self.sensitivity), False
        else:
            threshold, assured, strictly_above = held_out.threshold(positive, scores), None, held_out.strictly_above
        slope, intercept = platt(scores, positive)
        loss = log_loss(slope * scores + intercept, positive, np.ones(len(positive))) / len(positive)
        rule = Rule(threshold, strictly_above, (slope, intercept), auc(positive, scores), loss, assured)
        return rule, Tuning(rows, positive, scores)
