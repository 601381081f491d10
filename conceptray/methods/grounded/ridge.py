"""Ridge regression, with leave-one-group-out predictions in closed form."""

from collections.abc import Iterator, Sequence

import numpy as np

from conceptray.methods.scaling import BLOCK


class Ridge:
    """One decomposition serves every penalty and target. `x` can be gigabytes, so it is read a block at a time."""

    def __init__(self, x: np.ndarray, rows: np.ndarray, known: np.ndarray, groups: np.ndarray):
        """`known`, `groups` and every `y` have a line for each of `rows`. Only the known ones are fitted."""
        self.x, self.rows, self.known, self.groups = x, rows, known, groups
        self.count = int(known.sum())
        self.blocks = np.array_split(np.flatnonzero(known), 1 + self.count // BLOCK)
        total = sum(x[rows[block]].sum(0, dtype=float) for block in self.blocks)
        self.centre = np.asarray(total / self.count, np.float32)
        scatter = sum((centred.T @ centred).astype(float) for centred in map(self._centred, self.blocks))
        self.variances, self.axes = np.linalg.eigh(scatter)

    def solve(self, y: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and the intercepts."""
        mean, moments = self._moments(y)
        coefficients = self.axes @ (moments / (self.variances + penalty)[:, None])
        return coefficients, mean - self.centre @ coefficients

    def left_out(self, y: np.ndarray, penalties: Sequence[float]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some lines at a time: their places, and their predictions as penalties × lines × targets."""
        mean, moments = self._moments(y)
        axes = self.axes.astype(np.float32)
        for lines in _groups_of_one_size(self.groups):
            rotated, known = self._centred(lines.ravel()) @ axes, self.known[lines, None]
            predictions = []
            for penalty in penalties:
                scale = 1 / np.sqrt(self.variances + penalty)
                whitened = rotated * scale.astype(np.float32)
                fitted = whitened @ (moments * scale[:, None]).astype(np.float32) + mean
                residuals = np.where(known, y[lines] - fitted.reshape(*lines.shape, -1), 0)
                predictions.append(fitted - self._own_share(whitened, known, residuals).reshape(fitted.shape))
            yield lines.ravel(), np.stack(predictions)

    def _own_share(self, whitened: np.ndarray, known: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Leaving out a group lowers its fit by H (I − H)⁻¹ times its residuals; H is its block of the hat matrix."""
        # With the intercept as a last column, H is `design` times the transpose of its known rows.
        intercept = np.full((len(whitened), 1), self.count**-0.5, np.float32)
        design = np.hstack([whitened, intercept]).reshape(*known.shape[:2], -1)
        fitting = (design * known).mT
        size, width = design.shape[1:]
        if size <= width:
            hat = design @ fitting
            return hat @ np.linalg.solve(np.eye(size) - hat, residuals)
        # The same product, through the smaller matrix.
        return design @ np.linalg.solve(np.eye(width) - fitting @ design, fitting @ residuals)

    def _centred(self, lines: np.ndarray) -> np.ndarray:
        return self.x[self.rows[lines]] - self.centre

    def _moments(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets' means, and their products with the features along each axis."""
        mean = y.mean(0, where=self.known[:, None])
        products = sum(self._centred(block).T @ (y[block] - mean).astype(np.float32) for block in self.blocks)
        return mean, self.axes.T @ products


def _groups_of_one_size(groups: np.ndarray) -> Iterator[np.ndarray]:
    """Matrices of row numbers, with a group in each line and about BLOCK numbers in all."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        yield from np.array_split(rows, min(len(rows), 1 + rows.size // BLOCK))
