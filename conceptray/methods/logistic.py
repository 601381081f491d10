"""Penalised logistic regression by Newton's method, with a prior mean and soft targets."""

import numpy as np
from scipy.special import expit

BLOCK = 8192


def balanced(labels: np.ndarray) -> np.ndarray:
    """Row weights with a mean of 1 that give both classes the same total."""
    return np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))


def log_loss(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    return float(weights @ (np.logaddexp(0, logits) - targets * logits))


def fit_logistic(
    x: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    penalty: float,
    offset: np.ndarray | float = 0.0,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Return the coefficients and, last, the unpenalised intercept. `offset` is added to every row's logit."""
    penalties = np.append(np.full(x.shape[1], penalty), 1e-6)

    def logits(beta: np.ndarray) -> np.ndarray:
        return x @ beta[:-1].astype(x.dtype) + beta[-1] + offset

    def cost(beta: np.ndarray) -> float:
        return log_loss(logits(beta), targets, weights) + penalties @ beta**2 / 2

    beta = np.zeros(len(penalties)) if start is None else start
    for _ in range(50):
        probabilities = expit(logits(beta))
        errors = weights * (probabilities - targets)
        gradient = np.append(errors.astype(x.dtype) @ x, errors.sum()) + penalties * beta
        curvature = _gram(x, np.sqrt(weights * probabilities * (1 - probabilities)).astype(x.dtype))
        step = np.linalg.solve(curvature + np.diag(penalties), gradient)
        before = cost(beta)
        while cost(beta - step) > before and np.abs(step).max() > 1e-9:
            step /= 2
        beta = beta - step
        if gradient @ step < 1e-5 * len(x):
            break
    return beta


def _gram(x: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Of the scaled rows with a column of ones. It goes by blocks, so that `x` is never copied whole."""
    total = np.zeros((x.shape[1] + 1,) * 2)
    for start in range(0, len(x), BLOCK):
        own = scales[start : start + BLOCK, None]
        scaled = np.hstack([x[start : start + BLOCK] * own, own])
        total += scaled.T @ scaled
    return total


def platt(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """The slope and intercept that turn scores into probabilities. The slope is kept positive, so ranks are too."""
    mean, spread = float(scores.mean()), float(scores.std()) or 1.0
    weights = np.ones(len(scores)) if weights is None else weights
    standard = (scores.astype(float) - mean) / spread
    slope, intercept = fit_logistic(standard[:, None], targets, weights, 0.3)
    if slope < 0.05:
        slope, (intercept,) = 0.05, fit_logistic(np.empty((len(scores), 0)), targets, weights, 0, 0.05 * standard)
    return float(slope / spread), float(intercept - slope * mean / spread)
