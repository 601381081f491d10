"""One linear detector for each concept. None of them ever sees a diagnosis."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from conceptray.methods.grounded.ridge import Ridge
from conceptray.methods.logistic import platt
from conceptray.methods.scaling import Scaler

PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
TEXT_TRUST = (0.0, 0.3)  # The correlation with its label that a prompt may be credited with.
FEWEST_OF_A_KIND = 3


@dataclass(frozen=True)
class Detectors:
    """Scores from 0 to 1: the chance that a concept is present, or a measured property's percentile."""

    weights: np.ndarray
    intercepts: np.ndarray

    def __call__(self, scaler: Scaler, layers: np.ndarray) -> np.ndarray:
        return expit(scaler.project(layers, self.weights).astype(float) + self.intercepts)


def learnable(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Whether each concept is present, and absent, in enough lesions or patients."""
    fewest = [min(len(np.unique(groups[side])) for side in (column > 0.5, column <= 0.5)) for column in labels.T]
    return np.array(fewest, int) >= FEWEST_OF_A_KIND


def fit_detectors(
    reduced: np.ndarray,
    directions: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    text_scores: np.ndarray,
    text_weights: np.ndarray,
) -> tuple[Detectors, np.ndarray]:
    """Ridge regressions that start from each concept's prompt. A concept with too few labels keeps to its prompt.

    `labels` is rows × concepts, with NaN wherever a label is absent or held out. `reduced` holds the standard features
    along `directions`, and `text_scores` holds them along `text_weights`, at unit variance.
    Every row of a group that has labels also gets a score from a fit without that group, so that the head learns from
    honest scores. Other rows get NaN.
    """
    weights, intercepts = text_weights.copy(), np.zeros(labels.shape[1])
    left_out = np.full(labels.shape, np.nan)
    alike: dict[bytes, list[int]] = {}
    for concept in np.flatnonzero(learnable(labels, groups)).tolist():
        alike.setdefault(np.isnan(labels[:, concept]).tobytes(), []).append(concept)
    for concepts in map(np.array, alike.values()):
        has_label = ~np.isnan(labels[:, concepts[0]])
        rows = np.flatnonzero(np.isin(groups, groups[has_label]))
        known = has_label[rows]
        y, text = labels[np.ix_(rows, concepts)].astype(float), text_scores[np.ix_(rows, concepts)]
        ridge = Ridge(reduced, rows, known, groups[rows])
        penalty, trust = _best_setting(ridge, y, text)
        honest = text * trust
        unexplained = y - honest
        for own, (predicted,) in ridge.left_out(unexplained, [penalty]):
            honest[own] += predicted
        coefficients, offsets = ridge.solve(unexplained, penalty)
        calibrations = [platt(scores, truth) for scores, truth in zip(honest[known].T, y[known].T, strict=True)]
        slopes, shifts = np.array(calibrations).T
        learnt = directions @ coefficients.astype(np.float32)
        weights[:, concepts] = (learnt + text_weights[:, concepts] * trust) * slopes
        intercepts[concepts] = offsets * slopes + shifts
        left_out[np.ix_(rows, concepts)] = expit(honest * slopes + shifts)
    return Detectors(weights, intercepts), left_out


def _best_setting(ridge: Ridge, y: np.ndarray, text: np.ndarray) -> tuple[float, np.ndarray]:
    """The penalty and the trust in the prompts with the least left-out error."""
    spread = np.nanstd(y, 0)
    trusts = [trust * spread for trust in TEXT_TRUST]
    targets = np.hstack([y - text * trust for trust in trusts])
    errors = np.zeros((len(PENALTIES), len(trusts)))
    for rows, predicted in ridge.left_out(targets, PENALTIES):
        misses = (targets[rows] - predicted).reshape(len(PENALTIES), len(rows), len(trusts), -1)
        errors += np.nansum((misses / spread) ** 2, (1, 3))
    penalty, trust = np.unravel_index(errors.argmin(), errors.shape)
    return PENALTIES[penalty], trusts[trust]
