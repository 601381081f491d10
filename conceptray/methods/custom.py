"""The user's own method: any object with scikit-learn's interface, on the features that the probe has."""

import copy
import importlib
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import Trial
from conceptray.io.errors import UserError
from conceptray.io.user_code import is_installed
from conceptray.methods.base import Fit, HeldOutScores, Method, Scorer, Scores
from conceptray.methods.inputs import Inputs, Labels
from conceptray.methods.scaling import Projector, Reduction


@dataclass(frozen=True)
class EstimatorScorer(Scorer):
    name: str
    projector: Projector
    estimator: Any

    def scores(self, features: Features) -> Scores:
        return {self.name: _scores(self.name, self.estimator, self.projector(features).astype(np.float32))}


class Estimator(Method):
    scorer = EstimatorScorer
    is_built_in = False

    def __init__(self, name: str, estimator: Any):
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise UserError(f"A method's name can have letters, digits, dots and hyphens; {name!r} has more.")
        can_score = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        if isinstance(estimator, type) or not hasattr(estimator, "fit") or not can_score:
            raise UserError(f"The method {name} must be an object with fit, and predict_proba or decision_function.")
        self.name, self.estimator = name, estimator

    def prepare(self, inputs: Inputs) -> Reduction:
        return inputs.images.reduction

    def fit(self, prepared: Reduction, labels: Labels, trial: Trial) -> Fit:
        def fitted(rows: np.ndarray) -> Any:
            with _blamed(self.name):
                estimator = _seeded_copy(self.estimator, trial.seed)
                estimator.fit(prepared.values[rows], labels.positive[rows].astype(int))
            return estimator

        whole = fitted(labels.train)

        def fit(train: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
            estimator = whole if train is labels.train else fitted(train)
            return lambda rows: _scores(self.name, estimator, prepared.values[rows])

        scorer = EstimatorScorer(self.name, prepared.projector, whole)
        return Fit(scorer, {self.name: HeldOutScores(labels.tuning, labels.held_out(fit))})


def import_method(reference: str) -> Any:
    """`NAME()` from MODULE:NAME. The module may lie in the current folder, as with `python -m`."""
    module, _, name = reference.rpartition(":")
    module = module.removesuffix(".py").replace("/", ".")
    sys.path.insert(0, folder := os.getcwd())
    try:
        with _blamed(reference):
            return getattr(importlib.import_module(module), name)()
    finally:
        sys.path.remove(folder)


def _seeded_copy(estimator: Any, seed: int) -> Any:
    """Every fit starts afresh, and gives the same result when it is repeated."""
    np.random.seed(seed)  # It is what scikit-learn draws from, wherever `random_state` is not set.
    if hasattr(estimator, "__sklearn_clone__"):
        return estimator.__sklearn_clone__()
    return copy.deepcopy(estimator)


def _scores(name: str, estimator: Any, x: np.ndarray) -> np.ndarray:
    with _blamed(name):
        score = getattr(estimator, "decision_function", None) or estimator.predict_proba
        scores = np.asarray(score(x), float)
    if scores.shape not in ((len(x),), (len(x), 1), (len(x), 2)) or not np.isfinite(scores).all():
        raise UserError(f"The method {name} must give a finite score for each of {len(x)} rows; it gave {scores!r}.")
    return scores if scores.ndim == 1 else scores[:, -1]


@contextmanager
def _blamed(name: str) -> Iterator[None]:
    """A fault in the user's code is not one for Ray to retry."""
    try:
        yield
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_installed(frame.filename)]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise UserError(f"The method {name} failed{where}: {type(error).__name__}: {error}") from None
