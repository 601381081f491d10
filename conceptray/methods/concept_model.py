"""A scorer whose diagnosis is computed from named concepts and nothing else."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from conceptray.embedding.features import Features
from conceptray.methods.base import Scorer
from conceptray.methods.multinomial import combined

CONTROL_DRAWS = 5
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(96)


@dataclass(frozen=True)
class Head:
    """From concept values to a score against each rival diagnosis, and from those to one against them all.

    A score against one rival is its base, plus each weight times the value's distance from the `typical` one.
    """

    weights: np.ndarray  # A row for each concept and then for each covariate's column; a column for each rival.
    bases: np.ndarray
    typical: np.ndarray
    # What a clinician's finding adds to every score, for each unit by which it departs from the detector's value.
    evidence: np.ndarray
    rivals: tuple[str, ...] = ("the rest",)

    @classmethod
    def linear(cls, weights: np.ndarray, typical: np.ndarray, base: float) -> "Head":
        """With one rival, and findings that take the detectors' places."""
        return cls(weights[:, None], np.array([base]), typical, weights)

    @property
    def base(self) -> float:
        """The score of a case in which every concept is typical."""
        return float(combined(self.bases))

    @property
    def influence(self) -> np.ndarray:
        return np.abs(self.evidence)

    def against_each(self, values: np.ndarray) -> np.ndarray:
        """A value of NaN counts as typical."""
        return np.nan_to_num(values - self.typical) @ self.weights + self.bases

    def score(self, values: np.ndarray, findings: np.ndarray | None = None) -> np.ndarray:
        """`findings` holds a clinician's value for each case and concept, or NaN."""
        scores = combined(self.against_each(values))
        if findings is None:
            return scores
        return scores + np.nan_to_num(findings - values[:, : len(self.evidence)]) @ self.evidence

    def weights_for(self, values: np.ndarray) -> np.ndarray:
        """One case's weights, by which its contributions add up to its score less `base`.

        Each rival's weights count by that rival's mean share of the odds, on the way from the typical case to this.
        """
        way = self.bases + np.outer((_NODES + 1) / 2, self.against_each(values) - self.bases)
        return self.weights @ (_NODE_WEIGHTS / 2 @ softmax(-way, axis=1))


@dataclass(frozen=True)
class ConceptScorer(Scorer):
    sources: dict[str, str]  # What taught each concept: labelled, measured or text.
    head: Head

    @abstractmethod
    def concepts(self, features: Features) -> np.ndarray:
        """Images × concepts."""

    def head_inputs(self, features: Features) -> np.ndarray:
        """The concepts, and then the covariates if the head takes them."""
        takes_covariates = len(self.head.weights) > len(self.sources)
        concepts = self.concepts(features)
        return np.hstack([concepts, features.covariates]) if takes_covariates else concepts

    def layer_weights(self, concept: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Where a concept's logit is linear in `Features.layers`: their weights, and the mean they count from."""
        return None
