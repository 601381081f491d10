"""subgroups.csv and by_diagnosis.csv: every model's results on parts of the held-out cases, with folds pooled."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from conceptray.data.manifest import SUBGROUP, columns_of
from conceptray.evaluation.intervals import intervals
from conceptray.evaluation.metrics import METRICS
from conceptray.evaluation.scoreboard import Mean, Scoreboard

MOST_VALUES = 30
COLUMNS = ["dataset", "split", "backbone", "method", "strategy", "subgroup", "value", "images", "positives", *METRICS]
COLUMNS += [f"{metric}_{end}" for metric in METRICS for end in ("low", "high")]
COLUMNS += ["positive_groups", "negative_groups", "withheld", "values_pooled"]
DIAGNOSIS_COLUMNS = ["dataset", "backbone", "method", "diagnosis", "images", "flagged", "auc"]
DIAGNOSIS_COLUMNS += ["auc_low", "auc_high", "withheld", "positive", "split", "strategy"]


def subgroups(board: Scoreboard) -> pd.DataFrame:
    rows = []
    for arm in board.largest:
        repeats = list(board.repeats(arm, pool=True))
        cases = repeats[0].cases
        for name, column in columns_of(cases, SUBGROUP).sort_index(axis=1).items():
            for value, count, among in _values(column):
                mean = Mean.of(verdicts[among] for verdicts in repeats)
                row = {
                    "subgroup": name,
                    "value": value,
                    "images": cases.id[among].nunique(),
                    "positives": cases.id[among & cases.positive].nunique(),
                    "values_pooled": count,
                }
                rows.append(arm.names() | row | mean.values | intervals(mean.evidence))
    return pd.DataFrame(rows, columns=COLUMNS)


def by_diagnosis(board: Scoreboard) -> pd.DataFrame:
    """The share of each diagnosis that is called positive, and the AUC of the positive class against it alone."""
    rows = []
    for arm in board.largest:
        repeats = list(board.repeats(arm, pool=True))
        cases = repeats[0].cases
        for diagnosis, _, among in _values(cases.diagnosis):
            row = {
                "diagnosis": diagnosis,
                "images": cases.id[among].nunique(),
                "flagged": np.mean([verdicts.predicted[among].mean() for verdicts in repeats]),
                "positive": cases.positive[among].all(),
            }
            if not row["positive"]:
                mean = Mean.of(verdicts[among | verdicts.positive] for verdicts in repeats)
                row |= mean.values | intervals(mean.evidence)
            rows.append(arm.names() | row)
    return pd.DataFrame(rows, columns=DIAGNOSIS_COLUMNS)


def _values(column: pd.Series) -> Iterator[tuple[str, int, np.ndarray]]:
    """Each row's name, number of values and cases: the commonest values singly, and then the rest together."""
    codes, values = pd.factorize(column.mask(column == ""), sort=True)
    by_count = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")
    alone = len(values) if len(values) <= MOST_VALUES + 1 else MOST_VALUES
    for code in np.sort(by_count[:alone]):
        yield values[code], 1, codes == code
    if len(rest := by_count[alone:]):
        yield f"({len(rest):,} other values)", len(rest), np.isin(codes, rest)
