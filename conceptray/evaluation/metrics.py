"""Metrics of a binary diagnosis. Each takes optional row weights, one column for each bootstrap resample."""

import numpy as np

METRICS = ("bacc", "auc", "sensitivity", "specificity")


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(weighted_auc(labels, scores, np.ones((len(labels), 1)))[0])


def weighted_auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Ties count half. NaN where a class is absent."""
    negatives = np.flatnonzero(~labels)[np.argsort(scores[~labels])]
    below = np.zeros((len(negatives) + 1, weights.shape[1]), np.float32 if len(labels) < 2**22 else float)
    np.cumsum(weights[negatives], axis=0, out=below[1:])
    low, high = (np.searchsorted(scores[negatives], scores[labels], side) for side in ("left", "right"))
    wins = ((below[low] + below[high]) * weights[labels]).sum(0, dtype=float) / 2
    return _ratio(wins, weights[labels].sum(0, dtype=float) * below[-1])


def metrics(
    labels: np.ndarray, scores: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    weights = np.ones((len(labels), 1)) if weights is None else weights
    cells = np.stack([labels & predicted, labels, ~labels & ~predicted, ~labels]).astype(weights.dtype) @ weights
    sensitivity, specificity = _ratio(cells[0], cells[1]), _ratio(cells[2], cells[3])
    values = (sensitivity + specificity) / 2, weighted_auc(labels, scores, weights), sensitivity, specificity
    return dict(zip(METRICS, values, strict=True))


def specificity_at(labels: np.ndarray, scores: np.ndarray, sensitivity: float) -> float:
    """At the highest threshold that finds at least that share of the positives."""
    if labels.all() or not labels.any():
        return np.nan
    found = int(np.ceil(sensitivity * labels.sum() - 1e-9))
    return float((scores[~labels] < np.sort(scores[labels])[-found]).mean())


def reliability(labels: np.ndarray, probabilities: np.ndarray, bins: int = 10) -> np.ndarray:
    """For bins of equal size: the mean probability, the observed share of positives, and the count."""
    edges = np.quantile(probabilities, np.arange(1, bins) / bins)
    _, place, counts = np.unique(np.searchsorted(edges, probabilities), return_inverse=True, return_counts=True)
    return np.stack([np.bincount(place, probabilities) / counts, np.bincount(place, labels) / counts, counts])


def calibration(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    stated, observed, counts = reliability(labels, probabilities)
    error = np.abs(stated - observed) @ counts / len(labels)
    return {"brier": float(np.mean((probabilities - labels) ** 2)), "calibration_error": float(error)}


def youden_threshold(labels: np.ndarray, scores: np.ndarray) -> float:
    """The observed score t at which `score >= t` maximises sensitivity + specificity; the highest on a tie."""
    values, place = np.unique(-scores, return_inverse=True)
    found, alarms = (np.bincount(place, side).cumsum() / side.sum() for side in (labels, ~labels))
    return float(-values[np.argmax(found - alarms)])


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0, dtype=float)
