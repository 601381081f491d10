"""predictions.parquet and tuning.parquet: every score, so that each metric and threshold can be recomputed."""

import io
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from conceptray.evaluation.predictions import Rule
from conceptray.evaluation.scoreboard import Scoreboard

TABLES_AT_ONCE = 8


def predictions_file(board: Scoreboard) -> bytes:
    def tables() -> Iterator[pa.Table]:
        for arm, trial, held_out in board.entries:
            predictions = board.outcomes[trial].predictions[arm.strategy]
            names = trial.name, arm.dataset, arm.split, arm.strategy
            yield _table(*names, held_out.cases, held_out.combine(predictions.scores), predictions.rule)

    return _parquet(tables())


def tuning_file(board: Scoreboard, rows: pd.DataFrame) -> bytes | None:
    """`rows` has the dataset, id, group and leaked of each of the study's rows, under its case's name."""

    def tables() -> Iterator[pa.Table]:
        for trial, outcome in board.outcomes.items():
            for strategy, predictions in outcome.predictions.items():
                if tuning := predictions.tuning:
                    cases = rows.iloc[tuning.rows].assign(positive=tuning.positive)
                    names = trial.name, cases.dataset.iloc[0], "tuning", strategy
                    yield _table(*names, cases, tuning.scores, predictions.rule)

    return _parquet(tables()) or None


def _parquet(tables: Iterator[pa.Table]) -> bytes:
    """Written a few tables at a time, since a large sweep's rows would not fit in memory."""
    file, writer = io.BytesIO(), None
    while batch := list(islice(tables, TABLES_AT_ONCE)):
        writer = writer or parquet.ParquetWriter(file, batch[0].schema, compression="zstd")
        writer.write_table(pa.concat_tables(batch))
    if writer:
        writer.close()
    return file.getvalue()


def _table(
    trial: str, dataset: str, split: str, strategy: str, cases: pd.DataFrame, scores: np.ndarray, rule: Rule
) -> pa.Table:
    names = {"trial": trial, "dataset": dataset, "split": split, "strategy": strategy}
    return pa.table(
        {
            **{column: pa.repeat(name, len(scores)) for column, name in names.items()},
            "id": pa.array(cases.id, pa.string()),
            "label": cases.positive.to_numpy(np.int8),
            "score": scores.astype(float),
            "predicted": rule.decide(scores).astype(np.int8),
            "probability": rule.probabilities(scores),
            "leaked": cases.leaked.to_numpy(),
            "group": cases.group.to_numpy(np.int64),
        }
    )
