"""The concept head: the positive class against each other diagnosis, from the concepts' scores and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conceptray.methods.base import HeldOutScores
from conceptray.methods.concept_model import Head
from conceptray.methods.differential import best_penalty
from conceptray.methods.inputs import Labels
from conceptray.methods.linear import best_setting
from conceptray.methods.multinomial import Problem, combined

PENALTIES = (1000, 300, 100, 30, 10, 3, 1)
PRIOR_SPREAD = 1.5  # The deviation of the head's logit before it has seen a diagnosis.
LIKENESS = 0.3
FEWEST_CASES, MOST_RIVALS = 5, 12  # Rarer diagnoses are one rival together.
OTHERS = "other diagnoses"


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
    """A concept with a prior never counts the other way, against any rival."""
    rival_of_class, rivals = _rivals(labels)
    rival = np.where(labels.positive, -1, rival_of_class[labels.classes])
    signs = np.repeat(np.sign(standard.prior)[:, None], len(rivals), 1)

    def path(rows: np.ndarray) -> np.ndarray:
        counts = np.bincount(rival[rows] + 1, minlength=len(rivals) + 1).clip(0.5)
        # The positive class weighs as much as all its rivals, and rare rivals are lifted so that they are learnt.
        shares = np.append(0.5, 0.5 * np.sqrt(counts[1:]) / np.sqrt(counts[1:]).sum())
        fits = _penalty_path(standard, rows, rival, (shares / counts * len(rows))[rival[rows] + 1], signs)
        fits[:, -1] -= np.log(0.5 * counts[1:] / counts[1:].sum() / shares[1:])  # Back to their true shares.
        return fits

    whole = path(labels.train)

    def fit(train: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        fits = whole if train is labels.train else path(train)
        return lambda rows: combined(standard.x[rows] @ fits).T

    held_out = labels.held_out(fit)
    best = best_setting(labels, held_out)
    return standard.head(whole[best], rivals), HeldOutScores(labels.tuning, held_out[:, best])


def fit_differential(standard: Standard, labels: Labels) -> Head:
    """The commonest positive class against each other class, in their order. All classes weigh the same."""
    reference = labels.reference_class
    others = np.delete(np.arange(len(labels.class_names)), reference)
    rival = np.where(labels.classes == reference, -1, np.searchsorted(others, labels.classes))
    is_negative = ~np.isin(others, labels.classes[labels.train][labels.positive[labels.train]])
    signs = np.outer(np.sign(standard.prior), is_negative)

    def path(rows: np.ndarray) -> np.ndarray:
        return _penalty_path(standard, rows, rival, labels.class_balance(rows), signs)

    whole = path(labels.train)

    def fit(train: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        fits = whole if train is labels.train else path(train)
        return lambda rows: np.insert(-standard.x[rows] @ fits, reference, 0, axis=-1).swapaxes(0, 1)

    best = best_penalty(labels, labels.held_out(fit))
    return standard.head(whole[best], tuple(labels.class_names[other] for other in others))


def _penalty_path(
    standard: Standard, rows: np.ndarray, rival: np.ndarray, row_weights: np.ndarray, signs: np.ndarray
) -> np.ndarray:
    """Penalties × features × rivals. Each fit starts from the one before."""
    problem = Problem(standard.x[rows], rival[rows], row_weights, standard.prior, signs, LIKENESS)
    fits: list[np.ndarray] = []
    for penalty in PENALTIES:
        fits.append(problem.solve(penalty, fits[-1] if fits else None))
    return np.array(fits)


def _rivals(labels: Labels) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each class's rival, and the rivals' names."""
    negatives = labels.train[~labels.positive[labels.train]]
    counts = np.bincount(labels.classes[negatives], minlength=len(labels.class_names))
    present = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    named = [number for number in present[:MOST_RIVALS] if counts[number] >= FEWEST_CASES]
    rest = present[len(named) :]
    names = [labels.class_names[number] for number in named]
    if len(rest):
        names.append(labels.class_names[rest[0]] if len(rest) == 1 else OTHERS)
    rival_of_class = np.full(len(counts), len(names) - 1)
    rival_of_class[named] = np.arange(len(named))
    return rival_of_class, tuple(names)
