"""Scores every trial against the held-out labels: results.csv and summary.csv."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from conceptray.evaluation.held_out import HeldOutCases
from conceptray.evaluation.intervals import Evidence, intervals, predictive_intervals
from conceptray.evaluation.predictions import GIVEN, Outcome, Predictions, Trial, merit
from conceptray.evaluation.verdicts import Verdicts

LARGEST = -1


class Arm(NamedTuple):
    """What is averaged over seeds and folds."""

    dataset: str
    split: str
    backbone: str
    method: str
    strategy: str
    size: int  # LARGEST for the sweep's largest, which may differ between folds.

    def model(self) -> dict[str, str]:
        return {"backbone": self.backbone, "method": self.method, "strategy": self.strategy}

    def names(self) -> dict[str, str]:
        return {"dataset": self.dataset, "split": self.split, **self.model()}


@dataclass(frozen=True)
class Mean:
    """Metrics averaged over repeats, with the evidence for their intervals."""

    values: dict[str, float]
    evidence: Evidence

    @classmethod
    def of(cls, repeats: Iterable[Verdicts], further: bool = False) -> "Mean":
        rows, total = [], None
        for verdicts in repeats:
            rows.append(verdicts.metrics() | (verdicts.further_metrics() if further else {}))
            total = total + verdicts.evidence() if total else verdicts.evidence()
        assert total
        return cls(_means(rows), total)

    def __getitem__(self, name: str) -> float:
        return self.values[name]

    def with_intervals(self) -> dict[str, Any]:
        return self.values | intervals(self.evidence) | predictive_intervals(self.evidence)


class Scoreboard:
    """`held_out` has each fold's cases. `selected` are the trials that won among their learning rates.

    With `pool`, an arm's metrics are those of all its folds' cases together, and otherwise their mean over the folds.
    """

    def __init__(
        self, held_out: dict[int, list[HeldOutCases]], outcomes: dict[Trial, Outcome], selected: set[Trial], pool: bool
    ):
        self.outcomes, self.selected, self.pool = outcomes, selected, pool
        self.main_dataset = next(iter(held_out.values()))[0].dataset
        self.entries: list[tuple[Arm, Trial, HeldOutCases]] = []
        self.members: dict[Arm, list[tuple[Trial, HeldOutCases]]] = defaultdict(list)
        for trial, outcome in outcomes.items():
            size = LARGEST if trial.full else trial.size
            for cases in held_out[trial.fold]:
                for strategy, predictions in outcome.predictions.items():
                    if trial.backbone == GIVEN and np.isnan(predictions.scores[cases.places]).all():
                        continue
                    arm = Arm(cases.dataset, cases.split, trial.backbone, trial.method, strategy, size)
                    self.entries.append((arm, trial, cases))
                    if trial in selected:
                        self.members[arm].append((trial, cases))
        self.means = {arm: Mean.of(self.repeats(arm, pool), further=True) for arm in self.members}

    @property
    def largest(self) -> list[Arm]:
        return [arm for arm in self.members if arm.size == LARGEST]

    def verdicts(self, trial: Trial, cases: HeldOutCases, predictions: Predictions) -> Verdicts:
        return cases.verdicts(predictions, self.outcomes[trial].undecided, trained=trial.size > 0)

    def repeats(self, arm: Arm, pool: bool, control: tuple[str, int] | None = None) -> Iterator[Verdicts]:
        """With `pool`, one for each seed, over all folds. `control` names a kind of control and one of its draws."""
        by_fold = defaultdict(list)
        for trial, cases in self.members[arm]:
            outcome = self.outcomes[trial]
            predictions = outcome.controls[control[0]][control[1]] if control else outcome.predictions[arm.strategy]
            by_fold[trial.fold].append((trial, cases, predictions))
        if not pool or arm.split == "external":  # Every fold has the same external cases.
            yield from (self.verdicts(*entry) for seeds in by_fold.values() for entry in seeds)
            return
        for seed in range(max(map(len, by_fold.values()))):  # A fold whose draw is all its rows has only one seed.
            folds = [self.verdicts(*seeds[seed % len(seeds)]) for seeds in by_fold.values()]
            yield Verdicts.pooled(folds, trained=self.members[arm][0][0].size > 0)

    def controls(self, arm: Arm) -> dict[str, Mean]:
        outcome = self.outcomes[self.members[arm][0][0]]
        kinds = outcome.controls if arm.strategy == outcome.strategy else {}
        return {
            kind: Mean.of(own for draw in range(len(draws)) for own in self.repeats(arm, self.pool, (kind, draw)))
            for kind, draws in kinds.items()
        }

    def best(self, method: str | None = None, strategy: str | None = None, prefer: str | None = None) -> Arm | None:
        """The best such model on validation, and the first by name on a tie. One on the backbone `prefer` wins."""

        def standing(arm: Arm) -> tuple[float, ...]:
            fitting = self._fitting(arm)
            return arm.backbone == prefer, *merit(fitting["validation_auc"], fitting["validation_loss"])

        arms = [arm for arm in sorted(self.largest) if arm.dataset == self.main_dataset and arm.backbone != GIVEN]
        wanted = [arm for arm in arms if method in (None, arm.method) and strategy in (None, arm.strategy)]
        return max(wanted, key=standing, default=None)

    def results(self) -> pd.DataFrame:
        rows = []
        for arm, trial, cases in self.entries:
            outcome = self.outcomes[trial]
            predictions = outcome.predictions[arm.strategy]
            row = {
                "trial": trial.name,
                **arm.names(),
                "learning_rate": trial.learning_rate,
                "train_size": trial.size,
                "seed": trial.seed,
                "fold": trial.fold,
                "selected": trial in self.selected,
                **Mean.of([self.verdicts(trial, cases, predictions)], further=True).with_intervals(),
                "threshold": predictions.rule.threshold,
                "assured_sensitivity": predictions.rule.assured_sensitivity,
                **_fitting(trial, outcome, arm.strategy),
                "largest_size": trial.full,
                "fitted_by": outcome.fitted_by,
                "synthetic": cases.synthetic,
            }
            rows.append(row)
        return pd.DataFrame(rows)

    def summary(self) -> pd.DataFrame:
        rows = []
        for arm, members in self.members.items():
            trials = pd.DataFrame(verdicts.metrics() for verdicts in self.repeats(arm, pool=False))
            fitting = self._fitting(arm)
            row = {
                **arm.names(),
                "largest_size": arm.size == LARGEST,
                "trials": len(members),
                **fitting,
                "train_size": round(fitting["train_size"]),
                "labels_used": round(fitting["labels_used"]),
                **self.means[arm].with_intervals(),
                "bacc_sd": trials.bacc.std(),
                "auc_sd": trials.auc.std(),
                "synthetic": members[0][1].synthetic,
            }
            rows.append(row)
        return pd.DataFrame(rows)

    def _fitting(self, arm: Arm) -> dict[str, float]:
        return _means([_fitting(trial, self.outcomes[trial], arm.strategy) for trial, _ in self.members[arm]])


def _fitting(trial: Trial, outcome: Outcome, strategy: str) -> dict[str, float]:
    rule = outcome.predictions[strategy].rule
    return {
        "train_size": trial.size,
        "labels_used": outcome.labels_used,
        "validation_auc": rule.validation_auc,
        "validation_loss": rule.validation_loss,
        "fit_seconds": outcome.seconds,
    }


def _means(rows: list[dict[str, float]]) -> dict[str, float]:
    """Exact, so that the trials' order is no matter."""
    if len(rows) == 1:
        return rows[0]
    return {name: math.fsum(row[name] for row in rows) / len(rows) for name in rows[0]}
