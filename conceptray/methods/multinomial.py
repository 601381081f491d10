"""Multinomial logistic regression by projected Newton steps, for weights that may be held to one sign."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

LIKENESS = 0.3  # How strongly the rivals are drawn to their mean, as a share of the penalty.
INTERCEPT_PENALTY = 1e-3  # Keeps the intercept finite for a rival that the rows lack.


@dataclass(frozen=True)
class Problem:
    """Each rival has a logit: the log odds of the reference class against it. Weights are features × rivals.

    The last feature is the intercept's column of ones.
    """

    x: np.ndarray
    rival: np.ndarray  # Each row's, or -1 for the reference class.
    row_weights: np.ndarray
    prior: np.ndarray  # For each feature, where the rivals' mean weight is drawn to.
    signs: np.ndarray  # Features × rivals: 1 or -1 where a weight must not have the other sign, and otherwise 0.

    def solve(self, penalty: float, start: np.ndarray | None = None) -> np.ndarray:
        features, rivals = self.signs.shape
        centre = np.repeat(self.prior[:, None], rivals, 1)
        stiffness = self._stiffness(penalty)
        truth = self.rival[:, None] == np.arange(rivals)

        def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits = (self.x @ weights.astype(self.x.dtype)).astype(float)
            normaliser = np.logaddexp(0, -combined(logits))
            loss = self.row_weights @ (normaliser + (truth * logits).sum(1))
            offsets = (weights - centre).ravel()
            return loss + offsets @ stiffness @ offsets / 2, np.exp(-logits - normaliser[:, None])

        weights = self._allowed(centre if start is None else start)
        least, chances = cost(weights)
        for _ in range(100):
            errors = self.row_weights[:, None] * (truth - chances)
            gradient = (self.x.T @ errors.astype(self.x.dtype)).ravel() + stiffness @ (weights - centre).ravel()
            pressed = (np.abs(weights.ravel()) < 1e-9) & (gradient * self.signs.ravel() > 0)
            curvature = self._curvature(chances) + stiffness
            step = np.zeros(features * rivals)
            step[~pressed] = np.linalg.solve(curvature[np.ix_(~pressed, ~pressed)], gradient[~pressed])
            for halvings in range(30):
                moved = self._allowed(weights - step.reshape(features, rivals) / 2**halvings)
                value, moved_chances = cost(moved)
                if value <= least:
                    weights, chances, least = moved, moved_chances, value
                    break
            if gradient @ step < 1e-5 * len(self.x) or halvings == 29:
                break
        return weights

    def _allowed(self, weights: np.ndarray) -> np.ndarray:
        return np.where(weights * self.signs < 0, 0.0, weights)

    def _stiffness(self, penalty: float) -> np.ndarray:
        """The penalty's matrix: on the mean weight's distance from the prior, and on each rival's from the mean."""
        features, rivals = self.signs.shape
        mean = np.full((rivals, rivals), 1 / rivals)
        between_rivals = mean / rivals + LIKENESS * (np.eye(rivals) - mean)
        stiffness = np.kron(np.eye(features), penalty * between_rivals)
        stiffness[-rivals:, -rivals:] = INTERCEPT_PENALTY * np.eye(rivals)
        return stiffness

    def _curvature(self, chances: np.ndarray) -> np.ndarray:
        features, rivals = self.signs.shape
        blocks = np.empty((features, rivals, features, rivals))
        for first, second in combinations_with_replacement(range(rivals), 2):
            scales = self.row_weights * chances[:, first] * ((first == second) - chances[:, second])
            block = self.x.T @ (self.x * scales.astype(self.x.dtype)[:, None])
            blocks[:, first, :, second] = blocks[:, second, :, first] = block
        return blocks.reshape(features * rivals, -1)


def combined(logits: np.ndarray) -> np.ndarray:
    """The log odds against all the rivals together, from those against each, which lie along the last axis."""
    nearest = logits.min(-1)
    return nearest - np.log(np.exp(nearest[..., None] - logits).sum(-1))
