"""Intervals and paired tests that count independent groups, and hold where those are few."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import betaincinv, stdtr, stdtrit

from conceptray.evaluation.metrics import pairs_won

TAIL = 0.025
FEWEST_GROUPS = 5  # Of each class. With fewer, only sensitivity and specificity get an interval.
# A small sample often lacks the rare group that a model gets wholly wrong, and its variance is then far too low.
# So every variance allows for this much of such a group, in the manner of Agresti and Coull's added cases.
UNSEEN = 0.5
UNSEEN_IN_PAIRS = 0.75  # More, since a t interval is narrower near a perfect result than an exact one.
# In cross-validation any two cases meet twice, each teaching the model that scores the other. That correlates the
# folds, and up to doubles the variance of their mean.
CROSSED_INFLATION = 2
NEGATIVE, POSITIVE = 0, 1


@dataclass(frozen=True)
class Evidence:
    """What each group adds to a model's metrics. Arrays are classes × groups.

    Every metric is a weighted mean over images. So the sum of several trials' evidence is that of their mean, in
    which a group counts once however many seeds have scored it.
    """

    weights: np.ndarray  # The group's share of the class's images.
    hits: np.ndarray  # Its part of the class's right decisions.
    placements: np.ndarray  # Its part of the AUC.
    calls: np.ndarray  # Its share of the images that are called negative, and of those called positive.
    right_calls: np.ndarray
    inflation: float = 1  # Multiplies every variance.

    @classmethod
    def of(
        cls,
        labels: np.ndarray,
        scores: np.ndarray,
        predicted: np.ndarray,
        groups: np.ndarray,
        group_count: int,
        crossed: bool = False,
    ) -> "Evidence":
        """`groups` are numbered from 0, and alike for all the evidence that is to be added or compared.

        `crossed` says that the models of other folds have learnt from these images.
        """
        positives, negatives = labels.sum(), (~labels).sum()
        weights = 1 / np.where(labels, positives, negatives)
        placements = pairs_won(labels, scores) / (positives * negatives or np.nan)
        cells = labels * group_count + groups
        weights, hits, placements = (
            np.bincount(cells, values, 2 * group_count).reshape(2, -1)
            for values in (weights, weights * (predicted == labels), placements)
        )
        shares = 1 / np.where(predicted, predicted.sum(), (~predicted).sum())
        calls, right_calls = (
            np.bincount(predicted * group_count + groups, values, 2 * group_count).reshape(2, -1)
            for values in (shares, shares * (predicted == labels))
        )
        return cls(weights, hits, placements, calls, right_calls, CROSSED_INFLATION if crossed else 1)

    def __add__(self, other: "Evidence") -> "Evidence":
        sums = {name: getattr(self, name) + getattr(other, name) for name in vars(self) if name != "inflation"}
        return replace(self, **sums)

    def counts(self) -> dict[str, Any]:
        """The groups of each class, and the reason for withholding intervals and tests, which is mostly empty."""
        negative, positive = np.count_nonzero(self.weights, axis=1).tolist()
        reason = f"{positive} positive and {negative} negative independent group(s); each class needs {FEWEST_GROUPS}"
        withheld = reason if min(positive, negative) < FEWEST_GROUPS else ""
        return {"positive_groups": positive, "negative_groups": negative, "withheld": withheld}

    def effective_groups(self) -> np.ndarray:
        """Kish's count for each class: groups of unequal size are worth fewer of equal size."""
        with np.errstate(invalid="ignore"):
            return self.weights.sum(1) ** 2 / (self.weights**2).sum(1)

    def linearised(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each class's mean of `hits` or `placements`, and each group's pull on it, whose squares sum to its variance.

        Pulls are measured from the mean over all folds, since a fold with one positive has no spread of its own.
        """
        totals = self.weights.sum(1, keepdims=True)
        with np.errstate(invalid="ignore"):
            means = sums.sum(1, keepdims=True) / totals
            return means[:, 0].clip(0, 1), (sums - means * self.weights) / totals


def intervals(evidence: Evidence) -> dict[str, Any]:
    """Each metric's 95% interval as `_low` and `_high`, and the counts."""
    counts, groups, inflation = evidence.counts(), evidence.effective_groups(), evidence.inflation
    rates, pulls = evidence.linearised(evidence.hits)
    ends = np.array([_share_interval(rates[side], pulls[side], groups[side], inflation) for side in (0, 1)])
    found = {"bacc": np.full(2, np.nan), "auc": np.full(2, np.nan)}
    if not counts["withheld"]:
        found["bacc"] = _mean_interval(rates, ends, pulls)
        aucs, pulls = evidence.linearised(evidence.placements)
        found["auc"] = _share_interval(aucs[POSITIVE], pulls.sum(0), groups.min(), inflation)
    found |= {"sensitivity": ends[POSITIVE], "specificity": ends[NEGATIVE]}
    bounds: dict[str, Any] = {}
    for metric, (low, high) in found.items():
        bounds |= {f"{metric}_low": float(low), f"{metric}_high": float(high)}
    return bounds | counts


def predictive_intervals(evidence: Evidence) -> dict[str, float]:
    """PPV and NPV are sensitivity and specificity with the truth and the verdict swapped."""
    swapped = replace(evidence, weights=evidence.calls, hits=evidence.right_calls)
    rates, pulls = swapped.linearised(swapped.hits)
    groups = swapped.effective_groups()
    bounds: dict[str, float] = {}
    for name, side in (("ppv", POSITIVE), ("npv", NEGATIVE)):
        low, high = _share_interval(rates[side], pulls[side], groups[side], evidence.inflation).tolist()
        bounds |= {f"{name}_low": low, f"{name}_high": high}
    return bounds


def _share_interval(share: float, pulls: np.ndarray, groups: float, inflation: float) -> np.ndarray:
    """After Korn and Graubard: Clopper and Pearson's interval, on the number of independent cases of equal variance.

    That number nears `groups` as errors get too few to show the variance, and is `groups` for single images.
    """
    if np.isnan(share):
        return np.full(2, np.nan)
    binomial = groups * share * (1 - share) + UNSEEN
    observed = groups * (pulls @ pulls) + UNSEEN / groups
    size = binomial / observed / inflation
    right, wrong = size * share, size * (1 - share)
    low = betaincinv(right, wrong + 1, TAIL) if right else 0
    high = betaincinv(right + 1, wrong, 1 - TAIL) if wrong else 1
    return np.array([low, high], float)


def _mean_interval(rates: np.ndarray, ends: np.ndarray, pulls: np.ndarray) -> np.ndarray:
    """Newcombe's square-and-add, for the mean of two rates. They correlate where patients have both classes."""
    scale = np.linalg.norm(pulls, axis=1).prod()
    correlation = max(pulls[NEGATIVE] @ pulls[POSITIVE] / scale, 0) if scale > 1e-12 else 0
    margins = ends - rates[:, None]
    combined = np.sqrt((margins**2).sum(0) + 2 * correlation * margins.prod(0)) / 2
    return rates.mean() + combined * [-1, 1]


def paired(own: Evidence, other: Evidence, metric: str) -> dict[str, Any]:
    """The interval and two-sided p of a difference in "auc" or "bacc", and the counts.

    Both come from one t statistic, so they agree. As in Wilson's score interval, its variance is that under the
    difference being tested: it grows on the side to which a few groups pull hard, since more of them may exist.
    """
    counts, groups = own.counts(), own.effective_groups()
    if counts["withheld"]:
        return dict.fromkeys(("low", "high", "p"), np.nan) | counts
    own_means, own_pulls = own.linearised(own.placements if metric == "auc" else own.hits)
    other_means, other_pulls = other.linearised(other.placements if metric == "auc" else other.hits)
    difference = (own_means - other_means).mean()
    pulls = (own_pulls - other_pulls) * (1 if metric == "auc" else 0.5)
    pulls *= np.sqrt(groups / (groups - 1))[:, None]
    unseen = UNSEEN_IN_PAIRS / groups**2
    by_class, by_group = (pulls**2).sum(1) + unseen, pulls.sum(0)
    freedom = by_class.sum() ** 2 / (by_class**2 / (groups - 1)).sum()  # Welch and Satterthwaite's.
    observed = by_group @ by_group
    variance = max(own.inflation, other.inflation) * (observed + unseen.sum())
    growth = (by_group**3).sum() / observed if observed else 0.0  # Of the variance, for each unit of difference.
    p = 2 * stdtr(freedom, -abs(difference) / np.sqrt(variance + max(-difference * growth, 0)))
    # Each margin solves margin² = t² × (variance + growth × margin).
    t_squared = stdtrit(freedom, 1 - TAIL) ** 2
    shifts = t_squared * np.maximum([-growth, growth], 0) / 2
    below, above = shifts + np.sqrt(shifts**2 + t_squared * variance)
    return {"low": max(difference - below, -1.0), "high": min(difference + above, 1.0), "p": p} | counts


def holm(p_values: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
