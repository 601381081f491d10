"""One linear detector for each concept. None of them ever sees a diagnosis."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from conceptray.methods.logistic import platt
from conceptray.methods.scaling import BLOCK, Scaler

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
        ridge = _Ridge(reduced[rows], known, groups[rows])
        penalty, trust, honest = _best_setting(ridge, y, text)
        coefficients, offsets = ridge.solve(y - text * trust, penalty)
        calibrations = [platt(scores, truth) for scores, truth in zip(honest[known].T, y[known].T, strict=True)]
        slopes, shifts = np.array(calibrations).T
        learnt = directions @ coefficients.astype(np.float32)
        weights[:, concepts] = (learnt + text_weights[:, concepts] * trust) * slopes
        intercepts[concepts] = offsets * slopes + shifts
        left_out[np.ix_(rows, concepts)] = expit(honest * slopes + shifts)
    return Detectors(weights, intercepts), left_out


def _best_setting(ridge: "_Ridge", y: np.ndarray, text: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The penalty and the trust in the prompts with the least left-out error, and their left-out scores."""
    spread = np.nanstd(y, 0)
    trusts = [trust * spread for trust in TEXT_TRUST]
    targets = np.hstack([y - text * trust for trust in trusts])
    least = np.inf
    for penalty in PENALTIES:
        predictions = np.hsplit(ridge.left_out(targets, penalty), len(trusts))
        for trust, predicted in zip(trusts, predictions, strict=True):
            honest = predicted + text * trust
            if (error := np.nanmean(((y - honest) / spread) ** 2)) < least:
                least, best = error, (penalty, trust, honest)
    return best


class _Ridge:
    """One decomposition serves every penalty and target, and gives leave-one-group-out predictions in closed form."""

    def __init__(self, x: np.ndarray, known: np.ndarray, groups: np.ndarray):
        """Only the `known` rows are fitted. `x` is overwritten, since it can be gigabytes."""
        self.known, self.centre = known, x.mean(0, where=known[:, None])
        self.count = int(known.sum())
        x -= self.centre
        self.variances, self.axes = np.linalg.eigh((x.T @ x - x[~known].T @ x[~known]).astype(float))
        for start in range(0, len(x), BLOCK):
            x[start : start + BLOCK] = x[start : start + BLOCK] @ self.axes.astype(np.float32)
        self.rotated, self.batches = x, list(_groups_of_one_size(groups))

    def _shrunk(self, y: np.ndarray, penalty: float) -> np.ndarray:
        centred = np.where(self.known[:, None], y - y[self.known].mean(0), 0)
        return self.rotated.T @ centred.astype(np.float32) / (self.variances + penalty)[:, None]

    def solve(self, y: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        coefficients = self.axes @ self._shrunk(y, penalty)
        return coefficients, y[self.known].mean(0) - self.centre @ coefficients

    def left_out(self, y: np.ndarray, penalty: float) -> np.ndarray:
        """Leaving out a group lowers its fit by H (I − H)⁻¹ times its residuals; H is its block of the hat matrix."""
        fitted = self.rotated @ self._shrunk(y, penalty).astype(np.float32) + y[self.known].mean(0)
        residuals = np.where(self.known[:, None], y - fitted, 0)
        scale = (1 / np.sqrt(self.variances + penalty)).astype(np.float32)
        for rows in self.batches:
            # With the intercept as a last column, H is `whitened` times the transpose of its known rows.
            intercept = np.full((*rows.shape, 1), self.count**-0.5, np.float32)
            whitened = np.concatenate([self.rotated[rows] * scale, intercept], -1)
            fitting = (whitened * self.known[rows, None]).mT
            size, width = whitened.shape[1:]
            if size <= width:
                hat = whitened @ fitting
                fitted[rows] -= hat @ np.linalg.solve(np.eye(size) - hat, residuals[rows])
            else:  # The same product, through the smaller matrix.
                fitted[rows] -= whitened @ np.linalg.solve(
                    np.eye(width) - fitting @ whitened, fitting @ residuals[rows]
                )
        return fitted


def _groups_of_one_size(groups: np.ndarray) -> Iterator[np.ndarray]:
    """Matrices of row numbers, with a group in each line and about BLOCK numbers in all."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        yield from np.array_split(rows, min(len(rows), 1 + rows.size // BLOCK))
