"""Paired comparisons: the lead model against every rival, and each concept model against its control."""

from typing import Any

import pandas as pd

from conceptray.evaluation.bootstrap import holm, interval, paired_p
from conceptray.evaluation.metrics import METRICS
from conceptray.results.diagnosis import Arm, Mean, Scoreboard

COLUMNS = ["dataset", "split", "backbone", "method", "strategy", "other_backbone", "other_method", "other_strategy"]
COLUMNS += ["metric", "own", "other", "difference", "low", "high", "p", "p_holm"]
CONTROL = "random directions"


def lead_arm(board: Scoreboard) -> Arm:
    """The model that the report leads with: grounded if it ran, and otherwise any; chosen on validation."""
    arms = [arm for arm in board.means if arm.size < 0 and arm.split == "test"]
    return max(arms, key=lambda arm: (arm.method == "grounded", board.means[arm]["validation_auc"]))


def comparisons(board: Scoreboard, lead: Arm) -> pd.DataFrame:
    rows = []
    for arm, mean in board.means.items():
        own = lead._replace(dataset=arm.dataset, split=arm.split)
        if arm.size < 0 and arm != own:
            rows += _compare(own, board.means[own], arm, mean)
    for arm, control in board.controls.items():
        rows += _compare(arm, board.means[arm], arm._replace(strategy=CONTROL), control)
    table = pd.DataFrame(rows, columns=COLUMNS)
    table["p_holm"] = table.groupby(["dataset", "metric"]).p.transform(lambda p: holm(p.to_numpy()))
    return table


def _compare(arm: Arm, mean: Mean, other_arm: Arm, other: Mean) -> list[dict[str, Any]]:
    names = arm._asdict() | {f"other_{name}": value for name, value in other_arm._asdict().items()}
    rows = []
    for metric in ("auc", "bacc"):
        difference = mean[metric] - other[metric]
        resampled = (mean.resampled - other.resampled)[METRICS.index(metric)]
        values = {"metric": metric, "own": mean[metric], "other": other[metric], "difference": difference}
        low, high = interval(resampled)
        rows.append(names | values | {"low": low, "high": high, "p": paired_p(difference, resampled)})
    return rows
