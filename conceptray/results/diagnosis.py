"""Scores every trial against the held-out labels: results, predictions and their means over seeds and folds."""

import io
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from conceptray.evaluation.intervals import Evidence, intervals
from conceptray.evaluation.metrics import METRICS, calibration, metrics, specificity_at
from conceptray.methods.logistic import sigmoid
from conceptray.methods.task import Decision, Outcome, Trial, merit
from conceptray.naming import slug
from conceptray.study import Study

EXTRAS = (
    "brier",
    "calibration_error",
    "specificity_at_90",
    "specificity_at_95",
    "bacc_without_leaks",
    "auc_without_leaks",
)


class Arm(NamedTuple):
    """What is averaged over seeds and folds."""

    dataset: str
    split: str
    backbone: str
    method: str
    strategy: str
    size: int  # -1 for the sweep's largest, which may differ between folds.

    def model(self) -> dict[str, str]:
        return {"backbone": self.backbone, "method": self.method, "strategy": self.strategy}


@dataclass
class Mean:
    rows: list[dict[str, Any]] = field(default_factory=list)
    evidence: Evidence = field(init=False)

    def add(self, row: dict[str, Any], evidence: Evidence) -> None:
        self.evidence = self.evidence + evidence if self.rows else evidence
        self.rows.append(row)

    def __getitem__(self, name: str) -> float:
        return math.fsum(row[name] for row in self.rows) / len(self.rows)  # Exact, so the trials' order is no matter.


@dataclass(frozen=True)
class Part:
    """One dataset's share of a fold's scored rows."""

    dataset: str
    split: str
    places: np.ndarray  # Among the scored rows.
    rows: np.ndarray  # In the study.
    labels: np.ndarray
    leaked: np.ndarray
    ids: pa.Array
    groups: np.ndarray  # Numbered over the dataset's scored rows in all folds.
    group_count: int
    crossed: bool  # Other folds train on these rows.

    def measure(self, decision: Decision, learnt: bool) -> tuple[dict[str, float], Evidence]:
        arrays = self.labels, decision.scores[self.places], decision.predicted[self.places]
        return metrics(*arrays), Evidence.of(*arrays, self.groups, self.group_count, self.crossed and learnt)


def folds_cross(study: Study) -> bool:
    """Whether one fold trains on another's test rows, as in cross-validation."""
    tested = np.concatenate([fold.test for fold in study.folds])
    return any(np.isin(fold.train, tested).any() for fold in study.folds)


def trial_name(trial: Trial) -> str:
    rate = f"_lr{trial.learning_rate:.10g}" if trial.learning_rate else ""
    return f"{slug(trial.backbone)}_{trial.method}_n{trial.size}{rate}_seed{trial.seed}_fold{trial.fold}"


class Scoreboard:
    def __init__(self, study: Study, strict_budget: bool):
        self.study, self.strict_budget = study, strict_budget
        self.parts = dict(self._parts())
        self.rows: list[dict[str, Any]] = []
        self.means: dict[Arm, Mean] = defaultdict(Mean)
        self.controls: dict[Arm, Mean] = defaultdict(Mean)
        self.predictions = io.BytesIO()
        self.writer: parquet.ParquetWriter | None = None

    def add(self, trial: Trial, outcome: Outcome, selected: bool, trainer: str) -> None:
        fold, tables = next(fold for fold in self.study.folds if fold.number == trial.fold), []
        tuned_on = 0 if self.strict_budget else len(fold.validation) or (0 if trial.size else len(fold.train))
        for part in self.parts[trial.fold]:
            for strategy, decision in outcome.decisions.items():
                arm = Arm(
                    part.dataset, part.split, trial.backbone, trial.method, strategy, -1 if trial.full else trial.size
                )
                values, evidence = part.measure(decision, trial.size > 0)
                scores, predicted = decision.scores[part.places], decision.predicted[part.places]
                probabilities = sigmoid(decision.calibration[0] * scores + decision.calibration[1])
                clean = metrics(part.labels[~part.leaked], scores[~part.leaked], predicted[~part.leaked])
                row = {
                    "trial": trial_name(trial),
                    **{name: value for name, value in arm._asdict().items() if name != "size"},
                    **{"learning_rate": trial.learning_rate, "train_size": trial.size, "seed": trial.seed},
                    **{"fold": trial.fold, "selected": selected, **values, **intervals(evidence)},
                    **calibration(part.labels, probabilities),
                    **{
                        f"specificity_at_{level}": specificity_at(part.labels, scores, level / 100)
                        for level in (90, 95)
                    },
                    **{f"{name}_without_leaks": clean[name] for name in ("bacc", "auc")},
                    **{"threshold": decision.threshold, "validation_auc": decision.validation_auc},
                    **{"labels_used": trial.size + tuned_on, "largest_size": trial.full},
                    **{
                        "fit_seconds": outcome.seconds,
                        "fitted_by": trainer,
                        "synthetic": self._synthetic(part.dataset),
                    },
                    "validation_loss": decision.validation_loss,
                }
                self.rows.append(row)
                tables.append(self._prediction_table(row, part, scores, predicted, probabilities))
                if selected:
                    self.means[arm].add(row, evidence)
                if selected and trial.full and strategy in ("grounded", "cbm"):
                    for control in outcome.controls:
                        self.controls[arm].add(*part.measure(control, trial.size > 0))
        table = pa.concat_tables(tables)
        self.writer = self.writer or parquet.ParquetWriter(self.predictions, table.schema, compression="zstd")
        self.writer.write_table(table)

    def best(self, method: str | None = None, strategy: str | None = None, prefer: str | None = None) -> Arm | None:
        """The best such model on validation, and the first by name on a tie. One on the backbone `prefer` wins."""

        def standing(arm: Arm) -> tuple[float, ...]:
            mean = self.means[arm]
            return arm.backbone == prefer, *merit(mean["validation_auc"], mean["validation_loss"])

        largest = [arm for arm in sorted(self.means) if arm.size < 0 and arm.split == "test"]
        wanted = [arm for arm in largest if method in (None, arm.method) and strategy in (None, arm.strategy)]
        return max(wanted, key=standing, default=None)

    def predictions_file(self) -> bytes:
        assert self.writer
        self.writer.close()
        return self.predictions.getvalue()

    def summary(self) -> pd.DataFrame:
        rows = []
        for arm, mean in self.means.items():
            row: dict[str, Any] = arm._asdict() | {"largest_size": arm.size < 0, "trials": len(mean.rows)}
            row |= {name: round(mean[name]) for name in ("train_size", "labels_used")}
            row |= {name: mean[name] for name in METRICS} | intervals(mean.evidence)
            row |= {f"{name}_sd": pd.Series([trial[name] for trial in mean.rows]).std() for name in ("bacc", "auc")}
            row |= {name: mean[name] for name in (*EXTRAS, "validation_auc", "validation_loss", "fit_seconds")}
            rows.append(row | {"synthetic": self._synthetic(arm.dataset)})
        return pd.DataFrame(rows).drop(columns="size")

    def _synthetic(self, name: str) -> bool:
        return any(dataset.synthetic for dataset in self.study.datasets if dataset.name in (name, self.study.main.name))

    def _parts(self) -> Iterator[tuple[int, list[Part]]]:
        rows, folds = self.study.rows, self.study.folds
        everywhere = rows.iloc[np.unique(np.concatenate([self.study.scored(fold) for fold in folds]))]
        datasets = {name: (own, np.unique(own.group)) for name, own in everywhere.groupby("dataset", sort=False)}
        crossed = folds_cross(self.study)
        for fold in folds:
            scored, parts = self.study.scored(fold), []
            for name, (own, groups) in datasets.items():
                places = np.flatnonzero(np.isin(scored, own.index))
                mine = rows.iloc[scored[places]]
                split, leaked = (
                    "test" if own.role.iloc[0] == "main" else "external",
                    mine.index.isin(self.study.leaked(fold)),
                )
                columns = mine.index.to_numpy(), mine.positive.to_numpy(), leaked, pa.array(mine.id.tolist())
                grouping = np.searchsorted(groups, mine.group), len(groups), crossed and split == "test"
                parts.append(Part(str(name), split, places, *columns, *grouping))
            yield fold.number, parts

    @staticmethod
    def _prediction_table(
        row: dict[str, Any], part: Part, scores: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray
    ) -> pa.Table:
        return pa.table(
            {name: pa.repeat(row[name], len(scores)) for name in ("trial", "dataset", "split", "strategy")}
            | {
                "id": part.ids,
                "label": part.labels.astype(np.int8),
                "score": scores,
                "predicted": predicted.astype(np.int8),
            }
            | {"probability": probabilities, "leaked": part.leaked, "group": part.groups}
        )
