"""Class-balanced logistic regression, with its penalty chosen on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from conceptray.evaluation.metrics import auc
from conceptray.evaluation.predictions import merit
from conceptray.methods.base import HeldOutScores
from conceptray.methods.inputs import Labels
from conceptray.methods.logistic import balanced, fit_logistic, log_loss


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray
    intercept: float
    held_out: HeldOutScores


def fit_balanced(x: np.ndarray, labels: Labels, penalties: Sequence[float]) -> Linear:
    def path(rows: np.ndarray) -> np.ndarray:
        return _penalty_path(x[rows], labels.positive[rows], penalties)

    whole = path(labels.train)

    def fit(train: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        fitted = whole if train is labels.train else path(train)
        return lambda rows: x[rows] @ fitted[:, :-1].T + fitted[:, -1]

    held_out = labels.held_out(fit)
    best = best_setting(labels, held_out)
    return Linear(whole[best, :-1], float(whole[best, -1]), HeldOutScores(labels.tuning, held_out[:, best]))


def best_setting(labels: Labels, held_out: np.ndarray) -> int:
    """`held_out` has a column of logits for each setting."""
    positive = labels.positive[labels.tuning]
    losses = [log_loss(logits, positive, balanced(positive)) for logits in held_out.T]
    if not len(labels.validation):  # A few labels give too coarse an AUC to choose by.
        return int(np.argmin(losses))
    merits = [merit(auc(positive, logits), loss) for logits, loss in zip(held_out.T, losses, strict=True)]
    return merits.index(max(merits))


def _penalty_path(x: np.ndarray, positive: np.ndarray, penalties: Sequence[float]) -> np.ndarray:
    """A row for each penalty: the weights, and then the intercept. Each fit starts from the one before."""
    # With fewer rows than features, the solution lies in the rows' span, which is cheaper to search.
    span = np.linalg.qr(x.T)[0] if len(x) < x.shape[1] else None
    x = x if span is None else x @ span
    fits: list[np.ndarray] = []
    for penalty in penalties:
        fits.append(fit_logistic(x, positive, balanced(positive), penalty, start=fits[-1] if fits else None))
    weights, intercepts = np.array(fits)[:, :-1], np.array(fits)[:, -1]
    weights = weights if span is None else weights @ span.T
    return np.column_stack([weights, intercepts])
