"""One linear detector for each concept. None of them ever sees a diagnosis."""

from dataclasses import dataclass

import numpy as np

from conceptray.concepts.features import Scaler
from conceptray.methods.logistic import platt, sigmoid

PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
TEXT_TRUST = (0.0, 0.3)  # The correlation with its label that a prompt may be credited with.
FEWEST_OF_A_KIND = 3


@dataclass(frozen=True)
class Detectors:
    """Scores from 0 to 1: the chance that a concept is present, or a measured property's percentile."""

    weights: np.ndarray
    intercepts: np.ndarray

    def __call__(self, scaler: Scaler, features: np.ndarray) -> np.ndarray:
        (logits,) = scaler.project([features], len(features), self.weights)
        return sigmoid(logits.astype(float) + self.intercepts)


def learnable(labels: np.ndarray) -> np.ndarray:
    return np.minimum((labels > 0.5).sum(0), (labels <= 0.5).sum(0)) >= FEWEST_OF_A_KIND


def fit_detectors(
    reduced: np.ndarray, directions: np.ndarray, labels: np.ndarray, text_scores: np.ndarray, text_weights: np.ndarray
) -> tuple[Detectors, np.ndarray]:
    """Ridge regressions that start from each concept's prompt. A concept with too few labels keeps to its prompt.

    `labels` is rows × concepts, with NaN wherever a label is absent or held out. `reduced` holds the standard features
    along `directions`, and `text_scores` holds them along `text_weights`, at unit variance.
    Also returns each labelled row's score from a fit without that row, so that the head learns from honest scores.
    """
    weights, intercepts = text_weights.copy(), np.zeros(labels.shape[1])
    left_out = np.full(labels.shape, np.nan)
    alike: dict[bytes, list[int]] = {}
    for concept in np.flatnonzero(learnable(labels)).tolist():
        alike.setdefault(np.isnan(labels[:, concept]).tobytes(), []).append(concept)
    for concepts in map(np.array, alike.values()):
        rows = np.flatnonzero(~np.isnan(labels[:, concepts[0]]))
        y, text = labels[np.ix_(rows, concepts)], text_scores[np.ix_(rows, concepts)]
        ridge = _Ridge(reduced[rows])
        candidates = [(penalty, trust * y.std(0)) for penalty in PENALTIES for trust in TEXT_TRUST]
        errors = [np.mean((ridge.left_out_errors(y - text * trust, p) / y.std(0)) ** 2) for p, trust in candidates]
        penalty, trust = candidates[np.argmin(errors)]
        coefficients, offsets = ridge.solve(y - text * trust, penalty)
        honest = y - ridge.left_out_errors(y - text * trust, penalty)
        slopes, shifts = np.array([platt(scores, truth) for scores, truth in zip(honest.T, y.T, strict=True)]).T
        weights[:, concepts] = (
            directions @ coefficients.astype(np.float32) + text_weights[:, concepts] * trust
        ) * slopes
        intercepts[concepts] = offsets * slopes + shifts
        left_out[np.ix_(rows, concepts)] = sigmoid(honest * slopes + shifts)
    return Detectors(weights, intercepts), left_out


class _Ridge:
    """One decomposition serves every penalty and target, and gives leave-one-out errors in closed form."""

    def __init__(self, x: np.ndarray):
        """`x` is overwritten, since it can be gigabytes."""
        self.centre = x.mean(0)
        x -= self.centre
        self.variances, self.axes = np.linalg.eigh((x.T @ x).astype(float))
        self.rotated = x @ self.axes.astype(np.float32)
        self.squared = np.square(self.rotated, out=x)

    def _shrunk(self, y: np.ndarray, penalty: float) -> np.ndarray:
        return self.rotated.T @ (y - y.mean(0)).astype(np.float32) / (self.variances + penalty)[:, None]

    def solve(self, y: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        coefficients = self.axes @ self._shrunk(y, penalty)
        return coefficients, y.mean(0) - self.centre @ coefficients

    def left_out_errors(self, y: np.ndarray, penalty: float) -> np.ndarray:
        leverage = self.squared @ (1 / (self.variances + penalty)).astype(np.float32) + 1 / len(y)
        fitted = self.rotated @ self._shrunk(y, penalty).astype(np.float32) + y.mean(0)
        return (y - fitted) / (1 - leverage)[:, None]
