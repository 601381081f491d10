"""The paper's probe: L-BFGS for 1,000 iterations, no class weights, and the strength chosen by accuracy."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conceptray.embedding.backbones import Backbone
from conceptray.embedding.features import Features
from conceptray.embedding.views import CENTRE
from conceptray.evaluation.predictions import Trial, merit
from conceptray.methods.base import Fit, HeldOutScores, Method, Scorer, Scores, only_one
from conceptray.methods.inputs import Inputs, Labels
from conceptray.methods.logistic import log_loss
from conceptray.methods.thresholds import at_zero

STRENGTHS = (1e-3, 1e-2, 1e-1, 1, 10, 100, 1000)


@dataclass(frozen=True)
class PlainScorer(Scorer):
    weights: np.ndarray
    intercept: float

    def scores(self, features: Features) -> Scores:
        return {PlainProbe.name: self.logits(features.penultimate)}

    def logits(self, penultimate: np.ndarray) -> np.ndarray:
        return penultimate @ self.weights + self.intercept


class PlainProbe(Method):
    name = "plain-probe"
    description = "unweighted logistic regression"
    scorer = PlainScorer
    view = CENTRE
    takes_covariates = False

    def obstacle(self, backbones: list[Backbone], layout: str) -> str | None:
        return only_one(backbones)

    def prepare(self, inputs: Inputs) -> np.ndarray:
        return inputs.images.map(lambda features: features.penultimate)

    def fit(self, prepared: np.ndarray, labels: Labels, trial: Trial) -> Fit:
        def fit_each(train: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
            scorers = [_regression(prepared[train], labels.positive[train], strength) for strength in STRENGTHS]
            return lambda rows: np.column_stack([scorer.logits(prepared[rows]) for scorer in scorers])

        held_out, positive = labels.held_out(fit_each), labels.positive[labels.tuning]
        merits = []
        for logits in held_out.T:
            accuracy = np.mean((logits > 0) == positive)
            merits.append(merit(float(accuracy), log_loss(logits, positive, np.ones(len(positive)))))
        best = merits.index(max(merits))
        scorer = _regression(prepared[labels.train], labels.positive[labels.train], STRENGTHS[best])
        return Fit(scorer, {self.name: HeldOutScores(labels.tuning, held_out[:, best], at_zero)})


def _regression(x: np.ndarray, positive: np.ndarray, strength: float) -> PlainScorer:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = LogisticRegression(alpha=1 / strength, max_iter=1000).fit(x.astype(np.float32), positive)
    return PlainScorer(fitted.coef_[0].astype(float), float(fitted.intercept_[0]))
