"""differential.csv: how well a model tells all the classes apart."""

import numpy as np
import pandas as pd

from conceptray.evaluation.metrics import auc
from conceptray.evaluation.scoreboard import Scoreboard
from conceptray.io.naming import plain

COLUMNS = ["trial", "dataset", "split", "backbone", "method", "diagnosis", "images", "recall", "auc"]


def differential(board: Scoreboard) -> pd.DataFrame:
    """A class's recall is the share of its cases for which it scores highest; its AUC is against all other cases."""
    rows = []
    for arm in board.largest:
        for trial, held_out in board.members[arm]:
            if not (class_scores := board.outcomes[trial].class_scores):
                continue
            scores = np.column_stack([held_out.combine(column) for column in class_scores.values()])
            diagnoses = held_out.cases.diagnosis.map(plain).to_numpy()
            for place, name in enumerate(class_scores):
                if (has_it := diagnoses == plain(name)).any():
                    row = {
                        "trial": trial.name,
                        "diagnosis": name,
                        "images": has_it.sum(),
                        "recall": np.mean(scores[has_it].argmax(1) == place),
                        "auc": auc(has_it, scores[:, place]),
                    }
                    rows.append(arm.names() | row)
    return pd.DataFrame(rows, columns=COLUMNS)
