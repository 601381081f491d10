"""The fair black box: class-balanced logistic regression on the features that the grounded method has."""

from dataclasses import dataclass

import numpy as np

from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import Trial
from conceptray.methods.base import Fit, Method, Scorer, Scores
from conceptray.methods.inputs import Inputs, Labels
from conceptray.methods.linear import fit_balanced
from conceptray.methods.scaling import Reduction, Scaler

PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01)


@dataclass(frozen=True)
class ProbeScorer(Scorer):
    scaler: Scaler
    weights: np.ndarray
    intercept: float

    def scores(self, features: Features) -> Scores:
        logits = self.scaler.project(features.layers, self.weights)
        return {Probe.name: logits.astype(float) + self.intercept}


class Probe(Method):
    name = "probe"
    scorer = ProbeScorer

    def prepare(self, inputs: Inputs) -> Reduction:
        return inputs.images.reduction

    def fit(self, prepared: Reduction, labels: Labels, trial: Trial) -> Fit:
        linear = fit_balanced(prepared.values, labels, PENALTIES)
        weights = prepared.directions @ linear.weights.astype(np.float32)
        return Fit(ProbeScorer(prepared.scaler, weights, linear.intercept), {self.name: linear.held_out})
