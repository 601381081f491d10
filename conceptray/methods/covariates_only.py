"""The baseline for a study with covariates: logistic regression on them alone, with no image."""

from dataclasses import dataclass

import numpy as np

from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import Trial
from conceptray.methods.base import Fit, Method, Scorer, Scores
from conceptray.methods.inputs import Inputs, Labels
from conceptray.methods.linear import fit_balanced
from conceptray.methods.scaling import CovariateScaler

PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01)


@dataclass(frozen=True)
class CovariatesScorer(Scorer):
    scaler: CovariateScaler
    weights: np.ndarray
    intercept: float

    def scores(self, features: Features) -> Scores:
        return {CovariatesOnly.name: self.scaler(features.covariates) @ self.weights + self.intercept}


class CovariatesOnly(Method):
    name = "covariates"
    description = "logistic regression on the covariates alone"
    scorer = CovariatesScorer
    looks_at_images = False

    def prepare(self, inputs: Inputs) -> tuple[CovariateScaler, np.ndarray]:
        scaler = inputs.images.covariate_scaler
        return scaler, scaler(inputs.images.features.covariates)

    def fit(self, prepared: tuple[CovariateScaler, np.ndarray], labels: Labels, trial: Trial) -> Fit:
        scaler, values = prepared
        linear = fit_balanced(values, labels, PENALTIES)
        return Fit(CovariatesScorer(scaler, linear.weights, linear.intercept), {self.name: linear.held_out})
