"""Metrics of a binary diagnosis."""

import numpy as np

METRICS = ("bacc", "auc", "sensitivity", "specificity")


def pairs_won(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each image, how many of the other class it is ranked rightly against. Ties count half."""
    values, place = np.unique(scores, return_inverse=True)
    positives = np.bincount(place[labels], minlength=len(values))
    negatives = np.bincount(place[~labels], minlength=len(values))
    negatives_below = negatives.cumsum() - negatives / 2
    positives_above = positives.sum() - positives.cumsum() + positives / 2
    return np.where(labels, negatives_below[place], positives_above[place])


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """NaN where a class is absent."""
    pairs = labels.sum() * (~labels).sum()
    return float(pairs_won(labels, scores)[labels].sum() / pairs) if pairs else np.nan


def confusion(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    cleared, alarms, missed, found = np.bincount(2 * labels + predicted, minlength=4).tolist()
    return {
        "ppv": found / (found + alarms or np.nan),
        "npv": cleared / (cleared + missed or np.nan),
        "true_positives": found,
        "false_positives": alarms,
        "true_negatives": cleared,
        "false_negatives": missed,
        "number_needed_to_excise": (found + alarms) / (found or np.nan),
    }


def metrics(labels: np.ndarray, scores: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    right = predicted == labels
    sensitivity, specificity = (float(right[side].mean()) if side.any() else np.nan for side in (labels, ~labels))
    values = (sensitivity + specificity) / 2, auc(labels, scores), sensitivity, specificity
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
