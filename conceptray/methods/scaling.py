"""Standardises the backbone's layers and finds their main directions. No label is used."""

from dataclasses import dataclass, replace

import numpy as np

from conceptray.embedding.features import Features

DIRECTIONS = 1024
FITTED_ROWS = 8192
BLOCK = 2048
NOVELTY_MARGIN = 1.2
COVARIATE_SPREAD = 0.3  # About that of the first main direction.


@dataclass(frozen=True)
class Scaler:
    """Scales layers so that a typical training image has length 1."""

    mean: np.ndarray
    scale: np.ndarray
    novelty_limit: float = np.inf

    @classmethod
    def fit(cls, layers: np.ndarray) -> "Scaler":
        sample = layers.astype(np.float32)
        mean, spread = sample.mean(0), sample.std(0)
        scale = (spread + 1e-3 * np.median(spread) + 1e-8) * np.float32(np.sqrt(len(spread)))
        sample -= mean
        sample /= scale
        lengths = np.sqrt(np.vecdot(sample, sample))
        return cls(mean, scale, NOVELTY_MARGIN * float(np.quantile(lengths, 0.99)))

    def __call__(self, layers: np.ndarray) -> np.ndarray:
        standard = layers.astype(np.float32)
        standard -= self.mean
        standard /= self.scale
        return standard

    def project(self, layers: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """The standard layers along each of the basis's columns."""
        basis = basis.astype(np.float32, copy=False)
        return np.concatenate([self(block) @ basis for block in _blocks(layers)])

    def is_novel(self, layers: np.ndarray) -> np.ndarray:
        """Whether each image is unlike those of training."""
        lengths = [np.linalg.norm(self(block), axis=1) for block in _blocks(layers)]
        return np.concatenate(lengths) > self.novelty_limit


@dataclass(frozen=True)
class CovariateScaler:
    """A blank becomes the training mean, so it adds nothing to a score."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, covariates: np.ndarray) -> "CovariateScaler":
        known = np.ma.masked_invalid(covariates)
        spread = known.std(0).filled(0)
        return cls(known.mean(0).filled(0), np.where(spread > 0, spread / COVARIATE_SPREAD, 1))

    def __call__(self, covariates: np.ndarray) -> np.ndarray:
        return np.nan_to_num((covariates - self.mean) / self.scale)


@dataclass(frozen=True)
class Projector:
    """A linear map of the standard layers and the covariates."""

    scaler: Scaler
    covariate_scaler: CovariateScaler
    layer_weights: np.ndarray
    covariate_weights: np.ndarray
    intercepts: np.ndarray

    def __call__(self, features: Features) -> np.ndarray:
        from_covariates = self.covariate_scaler(features.covariates) @ self.covariate_weights
        return self.scaler.project(features.layers, self.layer_weights) + from_covariates + self.intercepts

    def then(self, weights: np.ndarray, intercepts: np.ndarray) -> "Projector":
        """This map followed by another, as one."""
        return replace(
            self,
            layer_weights=self.layer_weights @ weights.astype(np.float32),
            covariate_weights=self.covariate_weights @ weights,
            intercepts=self.intercepts @ weights + intercepts,
        )


@dataclass(frozen=True)
class Reduction:
    """`values` is what `projector` gives for every row: the layers' main directions, and then the covariates."""

    projector: Projector
    values: np.ndarray

    @property
    def directions(self) -> np.ndarray:
        return self.projector.layer_weights[:, : self.values.shape[1] - len(self.projector.covariate_weights)]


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


def _blocks(layers: np.ndarray) -> list[np.ndarray]:
    return np.array_split(layers, 1 + len(layers) // BLOCK)
