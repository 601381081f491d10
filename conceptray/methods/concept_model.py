"""A scorer whose diagnosis is computed from named concepts and nothing else."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from conceptray.embedding.features import Features
from conceptray.methods.base import Scorer

CONTROL_DRAWS = 5


@dataclass(frozen=True)
class Head:
    """From concept values to a score: `base`, plus each weight times the distance from the `typical` value."""

    weights: np.ndarray
    typical: np.ndarray
    base: float

    @property
    def influence(self) -> np.ndarray:
        return np.abs(self.weights)

    def score(self, values: np.ndarray, findings: np.ndarray | None = None) -> np.ndarray:
        """`findings` holds a clinician's value for each case and concept, or NaN."""
        values = values if findings is None else np.where(np.isnan(findings), values, findings)
        return (values - self.typical) @ self.weights + self.base


@dataclass(frozen=True)
class ConceptScorer(Scorer):
    sources: dict[str, str]  # What taught each concept: labelled, measured or text.
    head: Head

    @abstractmethod
    def concepts(self, features: Features) -> np.ndarray:
        """Images × concepts."""
