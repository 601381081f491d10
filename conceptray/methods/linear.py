"""The linear classifiers: the fair probe, the grounded head, and the paper's plain probe."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conceptray.evaluation.metrics import auc
from conceptray.methods.logistic import balanced, fit_logistic, log_loss
from conceptray.methods.task import Labels, merit

PROBE_PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01)
HEAD_PENALTIES = (1000, 300, 100, 30, 10, 3, 1)
PLAIN_STRENGTHS = (1e-3, 1e-2, 1e-1, 1, 10, 100, 1000)


@dataclass(frozen=True)
class Linear:
    weights: np.ndarray
    intercept: float
    tuning_scores: np.ndarray  # For `Labels.tuning`, each from a fit that did not see its row.

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weights + self.intercept


def fit_balanced(
    x: np.ndarray,
    labels: Labels,
    penalties: Sequence[float],
    prior: np.ndarray | None = None,
    twins: np.ndarray | None = None,
) -> Linear:
    """Class-balanced logistic regression, shrunk towards `prior`. Held-out rows choose how far.

    `twins` is a second version of each row of `x`, which is trained on but never scored.
    """
    prior = np.zeros(x.shape[1]) if prior is None else prior

    def path(rows: np.ndarray) -> np.ndarray:
        inputs, y, found = x[rows], labels.positive[rows], list[np.ndarray]()
        if twins is not None:
            inputs, y = np.concatenate([inputs, twins[rows]]), np.tile(y, 2)
        offset = inputs @ prior
        # With fewer rows than features, the solution lies in the rows' span, which is cheaper to search.
        span = np.linalg.qr(inputs.T)[0] if len(inputs) < x.shape[1] else None
        inputs = inputs if span is None else inputs @ span
        for penalty in penalties:
            found.append(fit_logistic(inputs, y, balanced(y), penalty, offset, found[-1] if found else None))
        betas = np.array(found)
        return np.column_stack([(betas[:, :-1] if span is None else betas[:, :-1] @ span.T) + prior, betas[:, -1]])

    def score(betas: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return x[rows] @ betas[:, :-1].T + betas[:, -1]

    betas, y = path(labels.train), labels.positive[labels.tuning]
    if len(labels.validation):
        held_out = score(betas, labels.validation)
        merits = [merit(auc(y, scores), log_loss(scores, y, balanced(y))) for scores in held_out.T]
        best = merits.index(max(merits))
    else:  # A few labels give too coarse an AUC to choose by.
        held_out = np.empty((len(y), len(penalties)))
        for part in labels.inner_parts():
            held_out[part] = score(path(labels.train[~part]), labels.train[part])
        best = int(np.argmin([log_loss(scores, y, balanced(y)) for scores in held_out.T]))
    return Linear(betas[best, :-1], float(betas[best, -1]), held_out[:, best])


def fit_plain(x: np.ndarray, labels: Labels) -> Linear:
    """As the paper describes it: L-BFGS, 1,000 iterations, no class weights, the strength chosen by accuracy."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    def fit(strength: float, rows: np.ndarray) -> LogisticRegression:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return LogisticRegression(C=strength, max_iter=1000).fit(x[rows].astype(np.float32), labels.positive[rows])

    y, held_out = labels.positive[labels.tuning], np.empty((len(PLAIN_STRENGTHS), len(labels.tuning)))
    for scores, strength in zip(held_out, PLAIN_STRENGTHS, strict=True):
        if len(labels.validation):
            scores[:] = fit(strength, labels.train).decision_function(x[labels.validation])
        else:
            for part in labels.inner_parts():
                scores[part] = fit(strength, labels.train[~part]).decision_function(x[labels.train[part]])
    merits = [merit(((scores > 0) == y).mean(), log_loss(scores, y, np.ones(len(y)))) for scores in held_out]
    best = merits.index(max(merits))
    model = fit(PLAIN_STRENGTHS[best], labels.train)
    return Linear(model.coef_[0].astype(float), float(model.intercept_[0]), held_out[best])
