"""subgroups.csv: the featured models' metrics for each value of each subgroup column."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from conceptray.datasets.manifest import SUBGROUP, columns_of
from conceptray.evaluation.intervals import Evidence, intervals
from conceptray.evaluation.metrics import METRICS, metrics
from conceptray.methods.task import Decision, Outcome, Trial
from conceptray.results.diagnosis import Arm, Mean, Part, Scoreboard

MOST_VALUES = 30
COLUMNS = ["dataset", "split", "backbone", "method", "strategy", "subgroup", "value", "images", "positives", *METRICS]
COLUMNS += [f"{metric}_{end}" for metric in METRICS for end in ("low", "high")]
COLUMNS += ["positive_groups", "negative_groups", "withheld", "values_pooled"]


def subgroups(board: Scoreboard, featured: list[Arm], outcomes: dict[Trial, Outcome]) -> pd.DataFrame:
    """`outcomes` are those of the selected trials at the largest size."""
    columns, rows = columns_of(board.study.rows, SUBGROUP), []
    for model in featured if len(columns.columns) else []:
        own = [trial for trial in outcomes if (trial.backbone, trial.method) == (model.backbone, model.method)]
        decisions = defaultdict(list)
        for trial in own:
            decisions[trial.fold].append(outcomes[trial].decisions[model.strategy])
        for parts in zip(*(board.parts[fold] for fold in decisions), strict=True):
            names = {"dataset": parts[0].dataset, "split": parts[0].split} | model.model()
            found = _dataset_rows(columns, parts, list(decisions.values()), learnt=own[0].size > 0)
            rows += [names | row for row in found]
    return pd.DataFrame(rows, columns=COLUMNS)


def _dataset_rows(
    columns: pd.DataFrame, parts: tuple[Part, ...], by_fold: list[list[Decision]], learnt: bool
) -> Iterator[dict[str, Any]]:
    """`parts` and `by_fold` have an entry for each fold: its rows of one dataset, and each seed's decision."""
    if all(np.array_equal(part.rows, parts[0].rows) for part in parts):  # An external set has nothing to pool.
        repeats = [[(part, decision)] for part, own in zip(parts, by_fold, strict=True) for decision in own]
    else:
        seeds = range(max(map(len, by_fold)))  # A fold whose draw is all its training rows has only one.
        repeats = [[(part, own[seed % len(own)]) for part, own in zip(parts, by_fold, strict=True)] for seed in seeds]
    pooled = [part for part, _ in repeats[0]]
    rows = np.concatenate([part.rows for part in pooled])
    labels = np.concatenate([part.labels for part in pooled])
    groups = np.concatenate([part.groups for part in pooled])
    verdicts = [_pooled(repeat) for repeat in repeats]
    for name, column in columns.iloc[rows].sort_index(axis=1).items():
        for value, count, among in _values(column):
            distinct, numbered = np.unique(groups[among], return_inverse=True)
            mean = Mean()
            for logits, predicted in verdicts:
                arrays = labels[among], logits[among], predicted[among]
                evidence = Evidence.of(*arrays, numbered, len(distinct), learnt and parts[0].crossed)
                mean.add(metrics(*arrays), evidence)
            yield {
                "subgroup": name,
                "value": value,
                "images": len(np.unique(rows[among])),
                "positives": len(np.unique(rows[among & labels])),
                **{metric: mean[metric] for metric in METRICS},
                **intervals(mean.evidence),
                "values_pooled": count,
            }


def _pooled(folds: list[tuple[Part, Decision]]) -> tuple[np.ndarray, np.ndarray]:
    """Calibrated logits, which unlike scores share one scale over the folds' models, and the decisions."""
    logits, predicted = [], []
    for part, decision in folds:
        slope, intercept = decision.calibration
        logits.append(slope * decision.scores[part.places].astype(float) + intercept)
        predicted.append(decision.predicted[part.places])
    return np.concatenate(logits), np.concatenate(predicted)


def _values(column: pd.Series) -> Iterator[tuple[str, int, np.ndarray]]:
    """Each row's name, number of values and images: the commonest values singly, and then the rest together."""
    codes, values = pd.factorize(column.mask(column == ""), sort=True)
    by_count = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")
    alone = len(values) if len(values) <= MOST_VALUES + 1 else MOST_VALUES
    for code in np.sort(by_count[:alone]):
        yield values[code], 1, codes == code
    if len(rest := by_count[alone:]):
        yield f"({len(rest):,} other values)", len(rest), np.isin(codes, rest)
