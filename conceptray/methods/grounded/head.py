"""The concept head: the positive class against each other diagnosis, from the concepts' scores and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conceptray.data.diagnoses import is_non_melanocytic
from conceptray.methods.base import HeldOutScores
from conceptray.methods.concept_model import Head
from conceptray.methods.differential import best_penalty
from conceptray.methods.inputs import Labels
from conceptray.methods.linear import best_setting
from conceptray.methods.logistic import balanced
from conceptray.methods.multinomial import Problem, combined

PENALTIES = (1000, 300, 100, 30, 10, 3, 1)
PRIOR_SPREAD = 1.5  # The deviation of the head's logit before it has seen a diagnosis.
FEWEST_CASES, MOST_RIVALS = 5, 12  # Rarer diagnoses are one rival together.
OTHERS = "the rarer diagnoses"


@dataclass(frozen=True)
class Standard:
    """Every row's values at zero mean and unit variance over all the training rows, and then a column of ones."""

    x: np.ndarray
    typical: np.ndarray
    spread: np.ndarray
    prior: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, train: np.ndarray, priors: np.ndarray) -> "Standard":
        known = np.ma.masked_invalid(values[train])
        typical, spread = known.mean(0).filled(0), known.std(0).filled(0).clip(1e-3)
        x = np.nan_to_num((values - typical) / spread)
        prior = priors * PRIOR_SPREAD / max((x[train] @ priors).std(), 1e-9)
        return cls(np.column_stack([x, np.ones(len(x))]).astype(np.float32), typical, spread, np.append(prior, 0))

    def head(self, weights: np.ndarray, rivals: tuple[str, ...]) -> Head:
        return Head(weights[:-1] / self.spread[:, None], weights[-1], self.typical, 0 * self.typical, rivals)


def fit_head(standard: Standard, labels: Labels) -> tuple[Head, HeldOutScores]:
    """Each rival has a fit of its own, so that common carcinomas can't teach the answer against nevi."""
    rivals = _rivals(labels)

    def path(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([_against(classes, standard, labels, rows) for classes in rivals.values()], axis=2)

    whole = path(labels.train)

    def fit(train: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        fits = whole if train is labels.train else path(train)
        return lambda rows: combined(standard.x[rows] @ fits).T

    held_out = labels.held_out(fit)
    best = best_setting(labels, held_out)
    return standard.head(whole[best], tuple(rivals)), HeldOutScores(labels.tuning, held_out[:, best])


def _against(classes: np.ndarray, standard: Standard, labels: Labels, rows: np.ndarray) -> np.ndarray:
    """The positive class against those classes: penalties × features × 1."""
    negatives = (~labels.positive[rows]).sum()
    rows = rows[labels.positive[rows] | np.isin(labels.classes[rows], classes)]
    positive = labels.positive[rows]
    prior = standard.prior * _priors_hold(labels, classes).any()
    row_weights = balanced(positive) if not positive.all() else np.ones(len(rows))
    fits = _penalty_path(Problem(standard.x[rows], -positive.astype(int), row_weights, prior, np.sign(prior)[:, None]))
    fits[:, -1] += np.log(negatives / max((~positive).sum(), 0.5))  # A rare rival has less say in the overall score.
    return fits


def _priors_hold(labels: Labels, classes: np.ndarray) -> np.ndarray:
    """The checklists tell melanoma from nevi. They say nothing of carcinomas, keratoses and the like."""
    return np.array([not is_non_melanocytic(labels.class_names[number]) for number in classes])


def fit_differential(standard: Standard, labels: Labels) -> Head:
    """The commonest positive class against each other class, in their order. All classes weigh the same."""
    reference = labels.reference_class
    others = np.delete(np.arange(len(labels.class_names)), reference)
    rival = np.where(labels.classes == reference, -1, np.searchsorted(others, labels.classes))
    is_negative = ~np.isin(others, labels.classes[labels.train][labels.positive[labels.train]])
    signs = np.outer(np.sign(standard.prior), is_negative & _priors_hold(labels, others))

    def path(rows: np.ndarray) -> np.ndarray:
        return _penalty_path(Problem(standard.x[rows], rival[rows], labels.class_balance(rows), standard.prior, signs))

    whole = path(labels.train)

    def fit(train: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        fits = whole if train is labels.train else path(train)
        return lambda rows: np.insert(-standard.x[rows] @ fits, reference, 0, axis=-1).swapaxes(0, 1)

    best = best_penalty(labels, labels.held_out(fit))
    return standard.head(whole[best], tuple(labels.class_names[other] for other in others))


def _penalty_path(problem: Problem) -> np.ndarray:
    """Penalties × features × rivals. Each fit starts from the one before."""
    fits: list[np.ndarray] = []
    for penalty in PENALTIES:
        fits.append(problem.solve(penalty, fits[-1] if fits else None))
    return np.array(fits)


def _rivals(labels: Labels) -> dict[str, np.ndarray]:
    """Each rival's classes, by its name, with the commonest first."""
    negatives = labels.train[~labels.positive[labels.train]]
    counts = np.bincount(labels.classes[negatives])
    present = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    alone = min((counts >= FEWEST_CASES).sum(), MOST_RIVALS)
    parts = [*present[:alone, None], present[alone:]]
    return {labels.class_names[part[0]] if len(part) == 1 else OTHERS: part for part in parts if len(part)}
