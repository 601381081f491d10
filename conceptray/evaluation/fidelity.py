"""Whether concept scores are about their concepts, and what correcting them does."""

import numpy as np

from conceptray.evaluation.metrics import auc, metrics

VALIDATED_AUC = 0.6  # Within a diagnosis.


def concept_aucs(present: np.ndarray, scores: np.ndarray, diagnosis: np.ndarray) -> tuple[float, float]:
    """Overall, and over only those pairs of images that share a diagnosis, which a diagnosis score can't win."""
    wins = pairs = 0.0
    for side in (diagnosis, ~diagnosis):
        if count := present[side].sum() * (~present[side]).sum():
            wins, pairs = wins + count * auc(present[side], scores[side]), pairs + count
    return auc(present, scores), wins / pairs if pairs else np.nan


def is_validated(within: float, posing: float, present: float, absent: float) -> bool:
    """`within` is a concept's AUC within a diagnosis, and `posing` that of the diagnosis score in its place."""
    chance_error = np.sqrt((1 / present + 1 / absent) / 12)
    return bool(within >= VALIDATED_AUC and within > max(posing, 0.5 + 1.96 * chance_error))


def collapse(scores: np.ndarray) -> float:
    """The share of the standardised scores' variance that lies in one direction: 1 means one number, many names."""
    standard = (scores - scores.mean(0)) / scores.std(0).clip(1e-12)
    variances = np.linalg.svd(standard, compute_uv=False) ** 2
    return float(variances[0] / variances.sum()) if variances.sum() else np.nan


def intervention_curve(
    scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, margins: np.ndarray, diagnosis: np.ndarray
) -> list[dict[str, float]]:
    """Metrics as each case's concepts are corrected one by one. `margins` are its scores less the threshold.

    The most doubtful and most weighty concept comes first, an order that needs no label.
    """
    known = ~np.isnan(truth)
    order = np.argsort(-np.where(known, np.abs(weights) * scores * (1 - scores), -1), axis=1, kind="stable")
    changes = np.take_along_axis(np.where(known, (truth - scores) * weights, 0), order, 1)
    corrected = np.column_stack([margins, changes]).cumsum(1)[:, : known.sum(1).max() + 1]
    found = (metrics(diagnosis, values, values >= 0) for values in corrected.T)
    return [{"corrected": n, "bacc": float(m["bacc"][0]), "auc": float(m["auc"][0])} for n, m in enumerate(found)]
