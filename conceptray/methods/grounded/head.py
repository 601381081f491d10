"""The concept head: a diagnosis from the concepts' scores and nothing else."""

import numpy as np

from conceptray.methods.base import HeldOutScores
from conceptray.methods.concept_model import Head
from conceptray.methods.inputs import Labels
from conceptray.methods.linear import fit_balanced

PENALTIES = (1000, 300, 100, 30, 10, 3, 1)
PRIOR_SPREAD = 1.5  # The deviation of the head's logit before it has seen a diagnosis.


def fit_head(
    values: np.ndarray, population: np.ndarray, labels: Labels, priors: np.ndarray, findings: np.ndarray | None
) -> tuple[Head, HeldOutScores]:
    """`population` is all the training rows. Beyond the draw in `labels`, their diagnoses are not used."""
    typical = values[population].mean(0)
    spread = values[population].std(0).clip(1e-3)
    standard = (values - typical) / spread
    prior = priors * PRIOR_SPREAD / max((standard[population] @ priors).std(), 1e-9)
    # The head also sees each case with its labels filled in, so that it weighs a user's corrections rightly.
    corrected = None if findings is None else np.where(np.isnan(findings), standard, (findings - typical) / spread)
    linear = fit_balanced(standard, labels, PENALTIES, prior, corrected)
    return Head(linear.weights / spread, typical, linear.intercept), linear.held_out
