"""The fair black box: class-balanced logistic regression on the features that the grounded method has."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import Trial
from conceptray.methods.base import Fit, Method, Scorer, Scores
from conceptray.methods.differential import best_penalty
from conceptray.methods.inputs import Inputs, Labels
from conceptray.methods.linear import fit_balanced
from conceptray.methods.scaling import Projector, Reduction

PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01)
DIFFERENTIAL_PENALTIES = (3, 1, 0.3, 0.1)


@dataclass(frozen=True)
class ProbeScorer(Scorer):
    logit: Projector
    class_logits: Projector | None = None

    def scores(self, features: Features) -> Scores:
        return {Probe.name: self.logit(features)[:, 0]}

    def class_scores(self, features: Features) -> np.ndarray | None:
        return self.class_logits(features) if self.class_logits else None


class Probe(Method):
    name = "probe"
    description = "class-balanced logistic regression on the features"
    scorer = ProbeScorer
    needs = ("differential",)

    def prepare(self, inputs: Inputs) -> tuple[Reduction, bool]:
        return inputs.images.reduction, inputs.differential

    def fit(self, prepared: tuple[Reduction, bool], labels: Labels, trial: Trial) -> Fit:
        reduction, differential = prepared
        linear = fit_balanced(reduction.values, labels, PENALTIES)
        scorer = ProbeScorer(reduction.projector.then(linear.weights[:, None], np.array([linear.intercept])))
        if differential and trial.full:
            weights = _fit_all_classes(reduction.values, labels)
            scorer = replace(scorer, class_logits=reduction.projector.then(weights[:-1], weights[-1]))
        return Fit(scorer, {self.name: linear.held_out})


def _fit_all_classes(x: np.ndarray, labels: Labels) -> np.ndarray:
    """Features × classes, with the intercepts as a last row."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    def path(rows: np.ndarray) -> np.ndarray:
        model = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=300)
        fits = np.zeros((len(DIFFERENTIAL_PENALTIES), x.shape[1] + 1, len(labels.class_names)))
        fits[:, -1] = -100  # For a class that the rows lack.
        for weights, penalty in zip(fits, DIFFERENTIAL_PENALTIES, strict=True):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(alpha=penalty).fit(x[rows], labels.classes[rows])
            weights[:, model.classes_] = 0  # Of two classes, only the second gets weights.
            weights[:, model.classes_[-len(model.coef_) :]] = np.vstack([model.coef_.T, model.intercept_])
        return fits

    whole = path(labels.train)

    def fit(train: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        fits = whole if train is labels.train else path(train)
        return lambda rows: (x[rows] @ fits[:, :-1] + fits[:, -1:]).swapaxes(0, 1)

    return whole[best_penalty(labels, labels.held_out(fit))]
