"""Whether concept scores are about their concepts."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from conceptray.evaluation.intervals import CROSSED_INFLATION, TAIL
from conceptray.evaluation.metrics import auc

VALIDATED_AUC = 0.6  # Within a diagnosis.
REACHABLE_AUC = 0.8  # Examples so few that a good concept would fall short can't fail one.
PASSED, FAILED, TOO_FEW, UNLABELLED = "passed", "failed", "too few examples", "no labels"


def concept_aucs(present: np.ndarray, scores: np.ndarray, diagnosis: np.ndarray) -> tuple[float, float]:
    """Overall, and over only those pairs of images that share a diagnosis, which a diagnosis score can't win."""
    within = [share * auc(present[rows], scores[rows]) for rows, share in _diagnoses(present, diagnosis)]
    return auc(present, scores), sum(within) if within else np.nan


def chance_weights(present: np.ndarray, diagnosis: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Each group's weight in the AUC within a diagnosis, among absences and among presences: 2 × groups."""
    weights = np.zeros(len(present))
    for rows, share in _diagnoses(present, diagnosis):
        own = present[rows]
        coarseness = np.sqrt(1 + 1 / len(np.unique(groups[rows])))  # The n + 1 of Mann and Whitney's variance.
        weights[rows] = share * coarseness / np.where(own, own.sum(), (~own).sum())
    return np.bincount(present * group_count + groups, weights, 2 * group_count).reshape(2, -1)


def auc_to_pass(weights: np.ndarray, checks: int, crossed: bool) -> float:
    """The AUC that none of a model's `checks` is likely to reach by chance, from their mean `chance_weights`.

    It is van Elteren's stratified rank test with Bonferroni's correction. A group's images count as copies of one.
    """
    variance = (weights**2).sum() / 12 * (CROSSED_INFLATION if crossed else 1)
    return max(VALIDATED_AUC, 0.5 + ndtri(1 - TAIL / checks) * np.sqrt(variance)) if variance else np.nan


def standing(within: float, control: float, needed: float) -> str:
    """`within` is a concept's AUC within a diagnosis, and `control` that of the diagnosis score in its place."""
    if within >= needed and within > control:
        return PASSED
    return FAILED if needed <= max(REACHABLE_AUC, within) else TOO_FEW


def _diagnoses(present: np.ndarray, diagnosis: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """The rows of each diagnosis that has the concept both present and absent, and its share of all such pairs."""
    pairs = np.bincount(diagnosis, present) * np.bincount(diagnosis, ~present)
    for code in np.flatnonzero(pairs):
        yield np.flatnonzero(diagnosis == code), pairs[code] / pairs.sum()


def collapse(scores: np.ndarray) -> float:
    """The share of the standardised scores' variance that lies in one direction: 1 means one number, many names."""
    standard = (scores - scores.mean(0)) / scores.std(0).clip(1e-12)
    variances = np.linalg.svd(standard, compute_uv=False) ** 2
    return float(variances[0] / variances.sum()) if variances.sum() else np.nan
