"""subgroups.csv: the featured models' metrics for each value of each subgroup column."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from conceptray.evaluation.held_out import HeldOutCases
from conceptray.evaluation.intervals import Evidence, intervals
from conceptray.evaluation.metrics import METRICS, metrics
from conceptray.evaluation.predictions import Predictions, Trial
from conceptray.evaluation.scoreboard import Arm, Mean, Scoreboard

MOST_VALUES = 30
COLUMNS = ["dataset", "split", "backbone", "method", "strategy", "subgroup", "value", "images", "positives", *METRICS]
COLUMNS += [f"{metric}_{end}" for metric in METRICS for end in ("low", "high")]
COLUMNS += ["positive_groups", "negative_groups", "withheld", "values_pooled"]
Repeat = list[tuple[HeldOutCases, Predictions]]  # One seed's predictions, over the folds that are pooled.


def subgroups(board: Scoreboard, featured: list[Arm], trials: list[Trial]) -> pd.DataFrame:
    """`trials` are the selected ones at the largest size."""
    rows = []
    for model in featured:
        own = [trial for trial in trials if (trial.backbone, trial.method) == (model.backbone, model.method)]
        seeds_by_fold = defaultdict(list)
        for trial in own:
            seeds_by_fold[trial.fold].append(board.outcomes[trial].predictions[model.strategy])
        for folds in zip(*(board.held_out[fold] for fold in seeds_by_fold), strict=True):
            names = {"dataset": folds[0].dataset, "split": folds[0].split, **model.model()}
            repeats = _repeats(folds, list(seeds_by_fold.values()))
            rows += [names | row for row in _dataset_rows(repeats, trained=own[0].size > 0)]
    return pd.DataFrame(rows, columns=COLUMNS)


def _repeats(folds: tuple[HeldOutCases, ...], seeds_by_fold: list[list[Predictions]]) -> list[Repeat]:
    pairs = list(zip(folds, seeds_by_fold, strict=True))
    if all(np.array_equal(cases.ids, folds[0].ids) for cases in folds):  # An external set has nothing to pool.
        return [[(cases, predictions)] for cases, seeds in pairs for predictions in seeds]
    most = max(map(len, seeds_by_fold))  # A fold whose draw is all its training rows has only one seed.
    return [[(cases, seeds[seed % len(seeds)]) for cases, seeds in pairs] for seed in range(most)]


def _dataset_rows(repeats: list[Repeat], trained: bool) -> Iterator[dict[str, Any]]:
    folds = [cases for cases, _ in repeats[0]]
    ids = np.concatenate([cases.ids for cases in folds])
    positive = np.concatenate([cases.positive for cases in folds])
    groups = np.concatenate([cases.groups for cases in folds])
    columns = pd.concat([cases.subgroups for cases in folds]).sort_index(axis=1)
    verdicts = [_pooled(repeat) for repeat in repeats]
    for name, column in columns.items():
        for value, count, among in _values(column):
            distinct, numbered = np.unique(groups[among], return_inverse=True)
            mean = Mean()
            for logits, predicted in verdicts:
                arrays = positive[among], logits[among], predicted[among]
                evidence = Evidence.of(*arrays, numbered, len(distinct), trained and folds[0].crossed)
                mean.add(metrics(*arrays), evidence)
            yield {
                "subgroup": name,
                "value": value,
                "images": len(pd.unique(ids[among])),
                "positives": len(pd.unique(ids[among & positive])),
                **{metric: mean[metric] for metric in METRICS},
                **intervals(mean.evidence),
                "values_pooled": count,
            }


def _pooled(repeat: Repeat) -> tuple[np.ndarray, np.ndarray]:
    """Calibrated logits, which unlike scores share one scale over the folds' models, and the decisions."""
    logits, predicted = [], []
    for cases, predictions in repeat:
        scores = cases.scores(predictions)
        logits.append(predictions.rule.logits(scores))
        predicted.append(predictions.rule.decide(scores))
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
