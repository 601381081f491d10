"""Intervals and paired tests from resampling whole lesions or patients."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from conceptray.evaluation.metrics import METRICS, metrics

RESAMPLES = 1000
CELLS_AT_ONCE = 1_000_000  # Few enough to stay in cache.


class Bootstrap:
    """One set of resamples for a dataset. Every method is scored on the same ones, which makes comparisons paired."""

    def __init__(self, groups: np.ndarray, seed: int = 0):
        unique, self.place = np.unique(groups, return_inverse=True)
        rng, count = np.random.default_rng(seed), len(unique)
        draws = [np.bincount(rng.integers(0, count, count), minlength=count).astype(np.uint8) for _ in range(RESAMPLES)]
        step = max(CELLS_AT_ONCE // count, 16)
        self.counts = [np.stack(draws[start : start + step], 1) for start in range(0, RESAMPLES, step)]

    def resample(self, rows: np.ndarray, labels: np.ndarray, scores: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """METRICS × resamples, for `rows` of the dataset."""

        def tally(bins: np.ndarray, size: int) -> np.ndarray:
            shape = size, len(self.counts[0])
            members = csr_array((np.ones(len(rows), np.float32), (bins, self.place[rows])), shape)
            return np.hstack([members @ part.astype(np.float32) for part in self.counts])

        return np.stack(list(metrics(labels, scores, predicted, tally).values()))


def interval(resampled: np.ndarray) -> tuple[float, float]:
    """Resamples that drew no image of one class are left out."""
    valid = resampled[~np.isnan(resampled)]
    low, high = np.quantile(valid, [0.025, 0.975]) if len(valid) else (np.nan, np.nan)
    return float(low), float(high)


def intervals(resampled: np.ndarray) -> dict[str, float]:
    return {
        f"{name}_{end}": value
        for name, values in zip(METRICS, resampled, strict=True)
        for end, value in zip(("low", "high"), interval(values), strict=True)
    }


def paired_p(difference: float, resampled: np.ndarray) -> float:
    """Two-sided, from the bootstrap's standard error, so that it is not floored by the number of resamples."""
    valid = resampled[~np.isnan(resampled)]
    error = valid.std() if len(valid) else 0
    return float(2 * ndtr(-abs(difference) / error)) if error > 0 else 1.0


def holm(p_values: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
