"""decision_curve.csv: each model's net benefit over a range of risk thresholds, after Vickers and Elkin."""

import numpy as np
import pandas as pd

from conceptray.evaluation.scoreboard import Scoreboard

RISKS = np.arange(1, 51) / 100


def net_benefit(positive: np.ndarray, probabilities: np.ndarray, risks: np.ndarray = RISKS) -> np.ndarray:
    """Of treating each case whose probability reaches the risk: true positives, less false ones at the risk's odds."""
    found, alarms = (
        side.sum() - np.searchsorted(np.sort(probabilities[side]), risks) for side in (positive, ~positive)
    )
    return (found - alarms * risks / (1 - risks)) / len(positive)


def decision_curves(board: Scoreboard) -> pd.DataFrame:
    curves = []
    for arm in board.largest:
        repeats = list(board.repeats(arm, pool=True))
        positive = repeats[0].positive
        if np.isnan(repeats[0].logits).any():  # Given scores, with no cases to make probabilities of them.
            continue
        curve = {
            "risk": RISKS,
            "net_benefit": np.mean([net_benefit(positive, verdicts.probabilities) for verdicts in repeats], axis=0),
            "treat_all": net_benefit(positive, np.ones(len(positive))),
        }
        curves.append(pd.DataFrame(arm.names() | curve))
    return pd.concat(curves)
