"""concepts.csv: each concept's score against held-out labels, beside its controls, and whether it is validated."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from conceptray.evaluation.fidelity import (
    FAILED,
    PASSED,
    UNLABELLED,
    auc_to_pass,
    chance_weights,
    collapse,
    concept_aucs,
    standing,
)
from conceptray.evaluation.held_out import HeldOutConcepts
from conceptray.evaluation.predictions import RANDOM_CONTROL, ConceptScores, Trial
from conceptray.io.naming import plain

COLUMNS = [
    *("trial", "dataset", "backbone", "method", "concept", "control", "auc", "auc_within_diagnosis", "control_kind"),
    *("source", "checked_against", "split", "present", "absent", "validated", "collapse"),
    *("present_groups", "absent_groups", "auc_to_pass", "standing"),
]
DIAGNOSIS = "diagnosis score"
Row = dict[str, Any]


def concept_table(
    held_out: dict[int, HeldOutConcepts],
    scores: dict[Trial, ConceptScores],
    study_concepts: dict[str, str],
    aliases: Mapping[str, Sequence[str]],
) -> pd.DataFrame:
    """A model without concepts is a control for `study_concepts`. `aliases` are other names of a concept's labels."""
    exam = _Exam(held_out, aliases)
    rows = [row for trial, own in scores.items() for row in exam.rows(trial, own, own.sources or study_concepts)]
    exam.judge(rows)
    table = pd.DataFrame(rows, columns=COLUMNS)
    table["validated"] = table.standing == PASSED
    concept = [table.backbone, table.method, table.concept, table.control]
    passed_anywhere = table.validated.groupby(concept).transform("any")
    failed_anywhere = (table.standing == FAILED).groupby(concept).transform("any")
    table["validated_overall"] = passed_anywhere & ~failed_anywhere
    return table


class _Exam:
    def __init__(self, held_out: dict[int, HeldOutConcepts], aliases: Mapping[str, Sequence[str]]):
        self.held_out, self.aliases = held_out, aliases
        # By dataset, column of labels and fold. They are the same for every model.
        self.chance_weights: dict[tuple[str, str, int], np.ndarray] = {}

    def rows(self, trial: Trial, scores: ConceptScores, sources: dict[str, str]) -> Iterator[Row]:
        held_out = self.held_out[trial.fold]
        test_rows = next(iter(held_out.places.values()))
        names = {"trial": trial.name, "backbone": trial.backbone, "method": trial.method, "fold": trial.fold}
        for kind, values in (("", scores.values), (RANDOM_CONTROL, scores.random), (DIAGNOSIS, scores.diagnosis)):
            if values is None:
                continue
            in_one_direction = 1.0 if kind == DIAGNOSIS else collapse(values[test_rows, : len(sources)])
            shared = names | {"control": bool(kind), "control_kind": kind, "collapse": in_one_direction}
            for place, (concept, source) in enumerate(sources.items()):
                checks = self._checks(concept, values if kind == DIAGNOSIS else values[:, place], trial.fold)
                if not checks and not kind:
                    checks = [{"dataset": held_out.main_dataset, "standing": UNLABELLED}]
                yield from (shared | {"concept": concept, "source": source} | check for check in checks)

    def _checks(self, concept: str, scores: np.ndarray, fold: int) -> list[Row]:
        """One for each dataset that has the concept both present and absent."""
        held_out, by_dataset = self.held_out[fold], dict[str, Row]()
        for column in self._label_columns(concept, held_out.labels):
            labels = held_out.labels[column].to_numpy()
            for (dataset, split), places in held_out.places.items():
                places = places[~np.isnan(labels[places])]
                present, diagnosis = labels[places] > 0.5, held_out.diagnosis[places]
                if dataset in by_dataset or present.all() or not present.any():
                    continue
                overall, within = concept_aucs(present, scores[places], diagnosis)
                by_dataset[dataset] = {
                    "dataset": dataset,
                    "split": split,
                    "checked_against": column,
                    "auc": overall,
                    "auc_within_diagnosis": within,
                    "present": present.sum(),
                    "absent": (~present).sum(),
                }
                if (dataset, column, fold) not in self.chance_weights:
                    weights = chance_weights(present, diagnosis, held_out.groups[places], held_out.group_count)
                    self.chance_weights[dataset, column, fold] = weights
        return list(by_dataset.values())

    def _label_columns(self, concept: str, labels: pd.DataFrame) -> list[str]:
        if concept in labels:  # A detector answers to its own labels alone.
            return [concept]
        columns = {plain(name): name for name in labels}
        names = map(plain, [concept, *self.aliases.get(concept, ())])
        return [columns[name] for name in names if name in columns]

    def judge(self, rows: list[Row]) -> None:
        """Give each concept's rows one verdict over all seeds and folds, since one fold may hold too few examples."""
        checks = defaultdict(list)
        for row in rows:
            if "auc" in row:
                checks[row["backbone"], row["method"], row["dataset"], row["concept"]].append(row)
        checks_of_model = Counter((backbone, method) for backbone, method, *_ in checks)
        for (backbone, method, *_), repeats in checks.items():
            own = [row for row in repeats if not row["control"]]
            controls = [row for row in repeats if row["control_kind"] == DIAGNOSIS]
            verdict = self._verdict(own, controls, checks_of_model[backbone, method]) if own else {}
            for row in own:
                row.update(verdict)

    def _verdict(self, own: list[Row], controls: list[Row], checks: int) -> Row:
        aucs = pd.Series([row["auc_within_diagnosis"] for row in own])
        control_aucs = pd.Series([row["auc_within_diagnosis"] for row in controls])
        by_trial = (self.chance_weights[row["dataset"], row["checked_against"], row["fold"]] for row in own)
        weights = reduce(np.add, by_trial) / max(aucs.count(), 1)
        held_out = self.held_out[own[0]["fold"]]
        trained_here = own[0]["dataset"] == held_out.main_dataset and own[0]["source"] != "text"
        needed = auc_to_pass(weights, checks, crossed=trained_here and held_out.crossed)
        absent, present = np.count_nonzero(weights, axis=1)
        return {
            "present_groups": present,
            "absent_groups": absent,
            "auc_to_pass": needed,
            "standing": standing(aucs.mean(), control_aucs.mean(), needed),
        }
