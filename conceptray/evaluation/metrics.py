"""Metrics of a binary diagnosis."""

from collections.abc import Callable

import numpy as np

METRICS = ("bacc", "auc", "sensitivity", "specificity")
# Given each row's bin and the number of bins, the rows' weight in each: bins × bootstrap resamples.
Tally = Callable[[np.ndarray, int], np.ndarray]


def _count(bins: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(bins, minlength=size)[:, None]


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(_tallied_auc(labels, scores, _count)[0])


def _tallied_auc(labels: np.ndarray, scores: np.ndarray, tally: Tally) -> np.ndarray:
    """Ties count half. NaN where a class is absent.

    Only the order between the classes matters, so neighbouring scores of one class share a bin.
    """
    values, place = np.unique(scores, return_inverse=True)
    has_positive, has_negative = (np.bincount(place, side, len(values)) > 0 for side in (labels, ~labels))
    # A step is some negatives and then some positives, or else one tie between the classes.
    tied = has_positive & has_negative
    starts = np.zeros(len(values), int)
    starts[1:] = tied[1:] | tied[:-1] | (has_positive[:-1] & has_negative[1:])
    steps = starts.cumsum()
    tie_share = np.bincount(steps, tied) / 2
    weights = tally(2 * steps[place] + labels, 2 * len(tie_share))
    negatives, positives = weights[0::2], weights[1::2]
    beaten = negatives.cumsum(0, dtype=float) - tie_share[:, None] * negatives
    return _ratio(np.einsum("sr,sr->r", beaten, positives), positives.sum(0, dtype=float) * negatives.sum(0))


def metrics(
    labels: np.ndarray, scores: np.ndarray, predicted: np.ndarray, tally: Tally = _count
) -> dict[str, np.ndarray]:
    cleared, alarms, missed, found = tally(2 * labels + predicted, 4)
    sensitivity, specificity = _ratio(found, found + missed), _ratio(cleared, cleared + alarms)
    values = (sensitivity + specificity) / 2, _tallied_auc(labels, scores, tally), sensitivity, specificity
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
