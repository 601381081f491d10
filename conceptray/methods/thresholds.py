"""How held-out scores fix a threshold and the probabilities."""

import numpy as np

from conceptray.evaluation.metrics import auc
from conceptray.evaluation.predictions import Rule
from conceptray.methods.logistic import balanced, log_loss, platt


def densities_cross(positive: np.ndarray, scores: np.ndarray) -> float:
    """Maximises sensitivity + specificity, and varies less than the best observed cut."""
    slope, intercept = platt(scores, positive, balanced(positive))
    return -intercept / slope


def at_zero(positive: np.ndarray, scores: np.ndarray) -> float:
    return 0.0


def fix_rule(positive: np.ndarray, scores: np.ndarray, threshold: float, strictly_above: bool = False) -> Rule:
    slope, intercept = platt(scores, positive)
    loss = log_loss(slope * scores + intercept, positive, np.ones(len(positive))) / len(positive)
    return Rule(threshold, strictly_above, (slope, intercept), auc(positive, scores), loss)
