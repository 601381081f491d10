"""Scores every trial against the held-out labels: results, predictions and their means over seeds and folds."""

import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from conceptray.datasets.manifest import SUBGROUP, columns_of
from conceptray.evaluation.bootstrap import Bootstrap, intervals
from conceptray.evaluation.metrics import METRICS, calibration, metrics, specificity_at
from conceptray.methods.logistic import sigmoid
from conceptray.methods.task import Decision, Outcome, Trial
from conceptray.naming import slug
from conceptray.study import Study

MOST_SUBGROUPS = 30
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


@dataclass
class Mean:
    rows: list[dict[str, Any]] = field(default_factory=list)
    total: np.ndarray | float = 0.0

    def add(self, row: dict[str, Any], resampled: np.ndarray) -> None:
        self.rows.append(row)
        self.total = self.total + resampled

    @property
    def resampled(self) -> np.ndarray:
        return np.asarray(self.total) / len(self.rows)

    def __getitem__(self, name: str) -> float:
        return float(np.mean([row[name] for row in self.rows]))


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
    bootstrap: Bootstrap
    bootstrap_rows: np.ndarray

    def measure(
        self, decision: Decision, among: np.ndarray | slice = slice(None)
    ) -> tuple[dict[str, float], np.ndarray]:
        arrays = self.labels[among], decision.scores[self.places][among], decision.predicted[self.places][among]
        values = {name: float(value[0]) for name, value in metrics(*arrays).items()}
        return values, self.bootstrap.resample(self.bootstrap_rows[among], *arrays)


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
        self.subgroups: dict[tuple[Arm, str, str], Mean] = defaultdict(Mean)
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
                values, resampled = part.measure(decision)
                scores, predicted = decision.scores[part.places], decision.predicted[part.places]
                probabilities = sigmoid(decision.calibration[0] * scores + decision.calibration[1])
                clean = metrics(part.labels[~part.leaked], scores[~part.leaked], predicted[~part.leaked])
                row = {
                    "trial": trial_name(trial),
                    **{name: value for name, value in arm._asdict().items() if name != "size"},
                    **{"learning_rate": trial.learning_rate, "train_size": trial.size, "seed": trial.seed},
                    **{"fold": trial.fold, "selected": selected, **values, **intervals(resampled)},
                    **calibration(part.labels, probabilities),
                    **{
                        f"specificity_at_{level}": specificity_at(part.labels, scores, level / 100)
                        for level in (90, 95)
                    },
                    **{f"{name}_without_leaks": float(clean[name][0]) for name in ("bacc", "auc")},
                    **{"threshold": decision.threshold, "validation_auc": decision.validation_auc},
                    **{"labels_used": trial.size + tuned_on, "largest_size": trial.full},
                    **{
                        "fit_seconds": outcome.seconds,
                        "fitted_by": trainer,
                        "synthetic": self._synthetic(part.dataset),
                    },
                }
                self.rows.append(row)
                tables.append(self._prediction_table(row, part, scores, predicted, probabilities))
                if selected:
                    self.means[arm].add(row, resampled)
                if selected and trial.full and strategy in ("grounded", "cbm"):
                    for control in outcome.controls:
                        self.controls[arm].add(*part.measure(control))
        table = pa.concat_tables(tables)
        self.writer = self.writer or parquet.ParquetWriter(self.predictions, table.schema, compression="zstd")
        self.writer.write_table(table)

    def add_subgroups(self, trial: Trial, outcome: Outcome, strategy: str) -> None:
        columns = columns_of(self.study.rows, SUBGROUP)
        for part in self.parts[trial.fold]:
            arm = Arm(part.dataset, part.split, trial.backbone, trial.method, strategy, -1)
            for name, column in columns.iloc[part.rows].items():
                for value in column[column != ""].value_counts().index[:MOST_SUBGROUPS]:
                    among = (column == value).to_numpy()
                    values, resampled = part.measure(outcome.decisions[strategy], among)
                    counts = {"images": int(among.sum()), "positives": int(part.labels[among].sum())}
                    self.subgroups[arm, str(name), value].add(values | counts, resampled)

    def predictions_file(self) -> bytes:
        assert self.writer
        self.writer.close()
        return self.predictions.getvalue()

    def summary(self) -> pd.DataFrame:
        rows = []
        for arm, mean in self.means.items():
            row: dict[str, Any] = arm._asdict() | {"largest_size": arm.size < 0, "trials": len(mean.rows)}
            row |= {name: round(mean[name]) for name in ("train_size", "labels_used")}
            row |= {name: mean[name] for name in METRICS} | intervals(mean.resampled)
            row |= {f"{name}_sd": pd.Series([trial[name] for trial in mean.rows]).std() for name in ("bacc", "auc")}
            row |= {name: mean[name] for name in (*EXTRAS, "validation_auc", "fit_seconds")}
            rows.append(row | {"synthetic": self._synthetic(arm.dataset)})
        return pd.DataFrame(rows).drop(columns="size")

    def subgroup_table(self) -> pd.DataFrame:
        rows = [
            arm._asdict()
            | {"subgroup": name, "value": value, "images": round(mean["images"]), "positives": round(mean["positives"])}
            | {metric: mean[metric] for metric in METRICS}
            | intervals(mean.resampled)
            for (arm, name, value), mean in sorted(self.subgroups.items())
        ]
        return pd.DataFrame(rows, columns=list(rows[0]) if rows else [*Arm._fields, "subgroup"]).drop(columns="size")

    def _synthetic(self, name: str) -> bool:
        return any(dataset.synthetic for dataset in self.study.datasets if dataset.name in (name, self.study.main.name))

    def _parts(self) -> Iterator[tuple[int, list[Part]]]:
        rows, folds = self.study.rows, self.study.folds
        everywhere = rows.iloc[np.unique(np.concatenate([self.study.scored(fold) for fold in folds]))]
        datasets = {
            name: (own, Bootstrap(own.group.to_numpy())) for name, own in everywhere.groupby("dataset", sort=False)
        }
        for fold in folds:
            scored, parts = self.study.scored(fold), []
            for name, (own, bootstrap) in datasets.items():
                places = np.flatnonzero(np.isin(scored, own.index))
                mine = rows.iloc[scored[places]]
                split, leaked = (
                    "test" if own.role.iloc[0] == "main" else "external",
                    mine.index.isin(self.study.leaked(fold)),
                )
                columns = mine.index.to_numpy(), mine.positive.to_numpy(), leaked, pa.array(mine.id.tolist())
                parts.append(Part(str(name), split, places, *columns, bootstrap, own.index.get_indexer(mine.index)))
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
            | {"probability": probabilities, "leaked": part.leaked, "group": part.bootstrap.place[part.bootstrap_rows]}
        )
