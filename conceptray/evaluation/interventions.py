"""interventions.csv: the diagnosis as concepts are corrected by their held-out labels, one at a time."""

from typing import Any, Protocol

import numpy as np

from conceptray.evaluation.held_out import HeldOutConcepts
from conceptray.evaluation.metrics import metrics
from conceptray.evaluation.predictions import ConceptScores, Rule

COLUMNS = ["trial", "dataset", "split", "backbone", "corrected", "bacc", "auc"]


class Correctable(Protocol):
    def score(self, values: np.ndarray, findings: np.ndarray | None = None) -> np.ndarray:
        """`findings` holds a clinician's value for each case and concept, or NaN."""

    @property
    def influence(self) -> np.ndarray:
        """How far a finding of each concept can move the score."""


def intervention_curve(
    held_out: HeldOutConcepts, concepts: ConceptScores, head: Correctable, rule: Rule
) -> list[dict[str, Any]]:
    """On the main dataset's first split with labels. Each case's most doubtful and weighty concept comes first."""
    assert concepts.values is not None
    labels = held_out.labels.reindex(columns=list(concepts.sources)).to_numpy(float)
    for (dataset, split), places in held_out.places.items():
        truth, values = labels[places], concepts.values[places]
        known = ~np.isnan(truth)
        if dataset != held_out.main_dataset or not known.any():
            continue
        detected = values[:, : truth.shape[1]]
        urgency = np.where(known, head.influence * detected * (1 - detected), -1)
        turn = np.argsort(np.argsort(-urgency, axis=1, kind="stable"), axis=1)
        curve = []
        for count in range(known.sum(1).max() + 1):
            scores = head.score(values, np.where(turn < count, truth, np.nan))
            found = metrics(held_out.positive[places], scores, rule.decide(scores))
            curve.append({"dataset": dataset, "split": split, "corrected": count} | found)
        return curve
    return []
