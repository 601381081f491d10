"""Scores every trial against the held-out labels: results.csv, predictions.parquet and summary.csv."""

import io
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from conceptray.evaluation.held_out import HeldOutCases
from conceptray.evaluation.intervals import Evidence, intervals
from conceptray.evaluation.metrics import METRICS, calibration, metrics, specificity_at
from conceptray.evaluation.predictions import Outcome, Predictions, Trial, merit

LARGEST = -1
AVERAGED = (
    *("brier", "calibration_error", "specificity_at_90", "specificity_at_95"),
    *("bacc_without_leaks", "auc_without_leaks", "validation_auc", "validation_loss", "fit_seconds"),
)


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


@dataclass
class Mean:
    rows: list[dict[str, Any]] = field(default_factory=list)
    evidence: Evidence = field(init=False)

    def add(self, row: dict[str, Any], evidence: Evidence) -> None:
        self.evidence = self.evidence + evidence if self.rows else evidence
        self.rows.append(row)

    def __getitem__(self, name: str) -> float:
        return math.fsum(row[name] for row in self.rows) / len(self.rows)  # Exact, so the trials' order is no matter.


class Scoreboard:
    """`held_out` has each fold's cases. `selected` are the trials that won among their learning rates."""

    def __init__(self, held_out: dict[int, list[HeldOutCases]], outcomes: dict[Trial, Outcome], selected: set[Trial]):
        self.held_out, self.outcomes = held_out, outcomes
        self.means: dict[Arm, Mean] = defaultdict(Mean)
        self.controls: dict[Arm, Mean] = defaultdict(Mean)
        self._rows: list[dict[str, Any]] = []
        for trial, outcome in outcomes.items():
            for cases in held_out[trial.fold]:
                for strategy in outcome.predictions:
                    self._add(trial, cases, strategy, trial in selected)

    def _add(self, trial: Trial, cases: HeldOutCases, strategy: str, selected: bool) -> None:
        outcome, trained = self.outcomes[trial], trial.size > 0
        predictions = outcome.predictions[strategy]
        size = LARGEST if trial.full else trial.size
        arm = Arm(cases.dataset, cases.split, trial.backbone, trial.method, strategy, size)
        values, evidence = cases.measure(predictions, trained)
        row = {
            "trial": trial.name,
            "dataset": cases.dataset,
            "split": cases.split,
            **arm.model(),
            "learning_rate": trial.learning_rate,
            "train_size": trial.size,
            "seed": trial.seed,
            "fold": trial.fold,
            "selected": selected,
            **values,
            **intervals(evidence),
            **_further_metrics(cases, predictions),
            "threshold": predictions.rule.threshold,
            "validation_auc": predictions.rule.validation_auc,
            "labels_used": outcome.labels_used,
            "largest_size": trial.full,
            "fit_seconds": outcome.seconds,
            "fitted_by": outcome.fitted_by,
            "synthetic": cases.synthetic,
            "validation_loss": predictions.rule.validation_loss,
        }
        self._rows.append(row)
        if selected:
            self.means[arm].add(row, evidence)
        if selected and strategy == outcome.strategy:
            for control in outcome.controls:
                self.controls[arm].add(*cases.measure(control, trained))

    def best(self, method: str | None = None, strategy: str | None = None, prefer: str | None = None) -> Arm | None:
        """The best such model on validation, and the first by name on a tie. One on the backbone `prefer` wins."""

        def standing(arm: Arm) -> tuple[float, ...]:
            mean = self.means[arm]
            return arm.backbone == prefer, *merit(mean["validation_auc"], mean["validation_loss"])

        main = next(iter(self.held_out.values()))[0].dataset
        largest = [arm for arm in sorted(self.means) if arm.size == LARGEST and arm.dataset == main]
        wanted = [arm for arm in largest if method in (None, arm.method) and strategy in (None, arm.strategy)]
        return max(wanted, key=standing, default=None)

    def results(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)

    def summary(self) -> pd.DataFrame:
        rows = []
        for arm, mean in self.means.items():
            trials = pd.DataFrame(mean.rows)
            row = {
                "dataset": arm.dataset,
                "split": arm.split,
                **arm.model(),
                "largest_size": arm.size == LARGEST,
                "trials": len(trials),
                "train_size": round(mean["train_size"]),
                "labels_used": round(mean["labels_used"]),
                **{name: mean[name] for name in METRICS},
                **intervals(mean.evidence),
                "bacc_sd": trials.bacc.std(),
                "auc_sd": trials.auc.std(),
                **{name: mean[name] for name in AVERAGED},
                "synthetic": trials.synthetic.any(),
            }
            rows.append(row)
        return pd.DataFrame(rows)

    def predictions_file(self) -> bytes:
        """Written a trial at a time, since a large sweep's rows would not fit in memory."""
        file, writer = io.BytesIO(), None
        for trial, outcome in self.outcomes.items():
            table = pa.concat_tables(
                _prediction_table(trial, cases, strategy, predictions)
                for cases in self.held_out[trial.fold]
                for strategy, predictions in outcome.predictions.items()
            )
            writer = writer or parquet.ParquetWriter(file, table.schema, compression="zstd")
            writer.write_table(table)
        assert writer
        writer.close()
        return file.getvalue()


def _further_metrics(cases: HeldOutCases, predictions: Predictions) -> dict[str, float]:
    scores, rule = cases.scores(predictions), predictions.rule
    clean = ~cases.leaked
    without_leaks = metrics(cases.positive[clean], scores[clean], rule.decide(scores[clean]))
    return {
        **calibration(cases.positive, rule.probabilities(scores)),
        "specificity_at_90": specificity_at(cases.positive, scores, 0.9),
        "specificity_at_95": specificity_at(cases.positive, scores, 0.95),
        "bacc_without_leaks": without_leaks["bacc"],
        "auc_without_leaks": without_leaks["auc"],
    }


def _prediction_table(trial: Trial, cases: HeldOutCases, strategy: str, predictions: Predictions) -> pa.Table:
    scores, rule = cases.scores(predictions), predictions.rule
    names = {"trial": trial.name, "dataset": cases.dataset, "split": cases.split, "strategy": strategy}
    return pa.table(
        {
            **{column: pa.repeat(name, len(scores)) for column, name in names.items()},
            "id": pa.array(cases.ids, pa.string()),
            "label": cases.positive.astype(np.int8),
            "score": scores,
            "predicted": rule.decide(scores).astype(np.int8),
            "probability": rule.probabilities(scores),
            "leaked": cases.leaked,
            "group": cases.groups,
        }
    )
