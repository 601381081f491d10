"""Paired comparisons: the featured models against every rival, and each concept model against its control."""

from typing import Any

import pandas as pd

from conceptray.evaluation.intervals import holm, paired
from conceptray.evaluation.scoreboard import LARGEST, Arm, Mean, Scoreboard

COLUMNS = ["dataset", "split", "backbone", "method", "strategy", "other_backbone", "other_method", "other_strategy"]
COLUMNS += ["metric", "own", "other", "difference", "low", "high", "p", "p_holm"]
COLUMNS += ["positive_groups", "negative_groups", "withheld"]


def comparisons(board: Scoreboard, featured: list[Arm]) -> pd.DataFrame:
    """Each pair appears once, with the earlier of the `featured` as its own side."""
    rows = []
    for place, model in enumerate(featured):
        done = [earlier.model() for earlier in featured[: place + 1]]
        for arm, mean in board.means.items():
            own = model._replace(dataset=arm.dataset, split=arm.split)
            if arm.size == LARGEST and arm.model() not in done and own in board.means:
                rows += _compare(own, board.means[own], arm, mean)
    for arm in board.largest:
        for kind, control in board.controls(arm).items():
            rows += _compare(arm, board.means[arm], arm._replace(strategy=kind), control)
    table = pd.DataFrame(rows, columns=COLUMNS)
    table["p_holm"] = table.groupby(["dataset", "metric"]).p.transform(lambda p: holm(p.to_numpy()))
    return table


def _compare(arm: Arm, mean: Mean, other_arm: Arm, other: Mean) -> list[dict[str, Any]]:
    names = arm._asdict() | {f"other_{name}": value for name, value in other_arm._asdict().items()}
    rows = []
    for metric in ("auc", "bacc"):
        difference = mean[metric] - other[metric]
        values = {"metric": metric, "own": mean[metric], "other": other[metric], "difference": difference}
        rows.append(names | values | paired(mean.evidence, other.evidence, metric))
    return rows
