"""Standardises the backbone's features and finds their main directions. No label is used."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

COLUMNS = ["embedding", "middle"]
DIRECTIONS = 1024
FITTED_ROWS = 8192
BLOCK = 2048
NOVELTY_MARGIN = 1.2


def joined(parts: list[dict[str, np.ndarray]]) -> np.ndarray:
    """Each backbone's embedding and middle layers, side by side."""
    return np.concatenate([part[name] for part in parts for name in COLUMNS], -1, dtype=np.float16)


@dataclass(frozen=True)
class Scaler:
    """Scales features so that a typical training image has length 1."""

    mean: np.ndarray
    scale: np.ndarray
    novelty_limit: float = np.inf

    @classmethod
    def fit(cls, features: np.ndarray) -> "Scaler":
        sample = features.astype(np.float32)
        mean, spread = sample.mean(0), sample.std(0)
        scale = (spread + 1e-3 * np.median(spread) + 1e-8) * np.float32(np.sqrt(len(spread)))
        lengths = np.linalg.norm((sample - mean) / scale, axis=1)
        return cls(mean, scale, NOVELTY_MARGIN * float(np.quantile(lengths, 0.99)))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        standard = features.astype(np.float32)
        standard -= self.mean
        standard /= self.scale
        return standard

    def project(self, windows: Iterable[np.ndarray], count: int, *bases: np.ndarray) -> list[np.ndarray]:
        """The standard features along each basis, in one pass over `count` rows that come a window at a time."""
        projected, done = [np.empty((count, basis.shape[1]), np.result_type(basis, np.float32)) for basis in bases], 0
        for window in windows:
            for start in range(0, len(window), BLOCK):
                standard = self(window[start : start + BLOCK])
                for basis, rows in zip(bases, projected, strict=True):
                    rows[done : done + len(standard)] = standard @ basis
                done += len(standard)
        return projected


def sample_of(rows: np.ndarray) -> np.ndarray:
    return rows if len(rows) <= FITTED_ROWS else np.sort(np.random.default_rng(0).choice(rows, FITTED_ROWS, False))


def main_directions(standard: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the rows, or the DIRECTIONS that hold most of their variance."""
    sketch = standard
    if len(standard) > DIRECTIONS:  # A randomised range finder with one power step.
        mixing = np.random.default_rng(0).standard_normal((standard.shape[1], DIRECTIONS), np.float32)
        sketch = _orthonormal((standard @ mixing).T).T @ standard
    return _orthonormal(sketch)


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(float)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    kept = values > 1e-10 * values[-1]
    return (rows.T @ (vectors[:, kept] / np.sqrt(values[kept]))).astype(np.float32)
