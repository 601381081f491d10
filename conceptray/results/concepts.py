"""The proof for each method's concepts: concepts.csv and interventions.csv."""

from collections import Counter, defaultdict
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from conceptray.concepts.vocabulary import MEASURED
from conceptray.evaluation.fidelity import (
    FAILED,
    PASSED,
    UNLABELLED,
    auc_to_pass,
    chance_weights,
    collapse,
    concept_aucs,
    intervention_curve,
    standing,
)
from conceptray.methods.task import Outcome, Trial
from conceptray.naming import plain
from conceptray.results.diagnosis import folds_cross, trial_name
from conceptray.workbench import Workbench

COLUMNS = [
    "trial",
    "dataset",
    "backbone",
    "method",
    "concept",
    "control",
    "auc",
    "auc_within_diagnosis",
    "control_kind",
]
COLUMNS += ["source", "checked_against", "split", "present", "absent", "validated", "collapse"]
VERDICT = ["present_groups", "absent_groups", "auc_to_pass", "standing"]
INTERVENTION_COLUMNS = ["trial", "dataset", "split", "backbone", "corrected", "bacc", "auc"]
SCORE_KINDS = {"concepts": "", "random_concepts": "random directions", "diagnosis": "diagnosis score"}


class HeldOut(NamedTuple):
    """The rows that examine one fold's concepts."""

    labels: pd.DataFrame
    positive: np.ndarray
    diagnosis: np.ndarray  # The dataset's own classes, numbered. Rows with no label share a number.
    groups: np.ndarray
    parts: dict[Any, np.ndarray]  # The places of each dataset and split.


class Examiner:
    def __init__(self, bench: Workbench):
        self.bench, self.study = bench, bench.study
        self.crossed = folds_cross(self.study)
        self.rows: list[dict[str, Any]] = []
        self.interventions: list[dict[str, Any]] = []
        # For a dataset and a column of labels, each fold's chance weights. They are the same for every model.
        self.weights: dict[tuple[str, str], dict[int, np.ndarray]] = defaultdict(dict)
        self.held_out = {}
        examined_in = [self.study.concept_rows(fold)[1] for fold in self.study.folds]
        self.groups = np.unique(self.study.rows.group.to_numpy()[np.concatenate(examined_in)])
        for fold, examined in zip(self.study.folds, examined_in, strict=True):
            rows = self.study.rows.iloc[examined]
            split = np.where(
                np.isin(examined, fold.validation), "validation", np.where(rows.role == "external", "external", "test")
            )
            places = pd.Series(np.arange(len(rows))).groupby([rows.dataset.to_numpy(), split], sort=False).indices
            # Test rows come first; validation serves only where they carry no labels, as with ISIC's masks.
            parts = dict(sorted(places.items(), key=lambda item: item[0][1] == "validation"))
            labels = bench.concept_labels(fold).iloc[examined]
            diagnosis = pd.factorize(rows.label.fillna(""))[0]
            groups = np.searchsorted(self.groups, rows.group)
            self.held_out[fold.number] = HeldOut(labels, rows.positive.to_numpy(), diagnosis, groups, parts)

    def concepts_of(self, method: str) -> dict[str, str]:
        """A method's concepts, and what teaches each. A probe has none, and can only pose as them."""
        if method in ("frozen", "projection"):
            return {concept.name: "text" for concept in self.bench.vocabulary.weighted}
        return self.bench.concept_sources

    def add(self, trial: Trial, outcome: Outcome) -> None:
        held_out = self.held_out[trial.fold]
        names = {"trial": trial_name(trial), "backbone": trial.backbone, "method": trial.method}
        for array, kind in SCORE_KINDS.items():
            if (scores := outcome.arrays.get(array)) is None:
                continue
            own = held_out.parts[self.study.main.name, "test"]
            shared = names | {"control": bool(kind), "control_kind": kind, "fold": trial.fold}
            shared["collapse"] = 1.0 if scores.ndim == 1 else collapse(scores[own])
            for place, (concept, source) in enumerate(self.concepts_of(trial.method).items()):
                found = self._check(concept, scores if scores.ndim == 1 else scores[:, place], trial.fold)
                if not found and not kind:
                    found = [{"dataset": self.study.main.name, "standing": UNLABELLED}]
                self.rows += [shared | {"concept": concept, "source": source} | row for row in found]
        if trial.method == "grounded":
            self._intervene(names, outcome, held_out)

    def table(self) -> pd.DataFrame:
        # Judged over all seeds and folds, since one PH2 fold holds too few examples.
        checks = defaultdict(list)
        for row in self.rows:
            if "auc" in row:
                checks[row["backbone"], row["method"], row["dataset"], row["concept"]].append(row)
        checks_of_model = Counter(key[:2] for key in checks)
        for key, rows in checks.items():
            own = [row for row in rows if not row["control"]]
            posing = [row for row in rows if row["control_kind"] == SCORE_KINDS["diagnosis"]]
            verdict = self._judge(own, posing, checks_of_model[key[:2]]) if own else {}
            for row in own:
                row.update(verdict)
        table = pd.DataFrame(self.rows, columns=COLUMNS + VERDICT)
        table["validated"] = table.standing == PASSED
        concept = [table.backbone, table.method, table.concept, table.control]
        failed_anywhere = (table.standing == FAILED).groupby(concept).transform("any")
        table["validated_overall"] = table.validated.groupby(concept).transform("any") & ~failed_anywhere
        return table

    def _judge(self, own: list[dict[str, Any]], posing: list[dict[str, Any]], checks: int) -> dict[str, Any]:
        """The rows of one model, concept and dataset, and of its diagnosis score: one for each seed and fold."""
        within, posing_within = (pd.Series([row["auc_within_diagnosis"] for row in rows]) for rows in (own, posing))
        by_trial = (self.weights[row["dataset"], row["checked_against"]][row["fold"]] for row in own)
        weights = reduce(np.add, by_trial) / max(within.count(), 1)
        learnt_here = own[0]["dataset"] == self.study.main.name and own[0]["source"] != "text"
        needed = auc_to_pass(weights, checks, learnt_here and self.crossed)
        absent, present = np.count_nonzero(weights, axis=1)
        verdict = present, absent, needed, standing(within.mean(), posing_within.mean(), needed)
        return dict(zip(VERDICT, verdict, strict=True))

    def intervention_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.interventions, columns=INTERVENTION_COLUMNS)

    def _check(self, concept: str, scores: np.ndarray, fold: int) -> list[dict[str, Any]]:
        labels, _, diagnosis, groups, parts = self.held_out[fold]
        aliases = [
            concept,
            *(a for c in self.bench.vocabulary.concepts if c.name == concept for a in c.checked_against),
        ]
        columns = {plain(name): name for name in labels}
        candidates = [columns[key] for end in ("", MEASURED) for a in aliases if (key := plain(a + end)) in columns]
        if concept in labels:  # A detector answers to its own labels alone.
            candidates = [concept]
        found: dict[str, dict[str, Any]] = {}
        for column in candidates:
            values = labels[column].to_numpy()
            for (dataset, split), places in parts.items():
                places = places[~np.isnan(values[places])]
                present = values[places] > 0.5
                if dataset not in found and present.any() and not present.all():
                    overall, within = concept_aucs(present, scores[places], diagnosis[places])
                    found[dataset] = {"dataset": dataset, "split": split, "checked_against": column, "auc": overall}
                    found[dataset] |= {
                        "auc_within_diagnosis": within,
                        "present": present.sum(),
                        "absent": (~present).sum(),
                    }
                    if fold not in (weights := self.weights[dataset, column]):
                        weights[fold] = chance_weights(present, diagnosis[places], groups[places], len(self.groups))
        return list(found.values())

    def _intervene(self, names: dict[str, str], outcome: Outcome, held_out: HeldOut) -> None:
        labels, positive, _, _, parts = held_out
        truth, arrays = labels.reindex(columns=list(self.bench.concept_sources)).to_numpy(float), outcome.arrays
        margins = arrays["diagnosis"] - outcome.decisions["grounded"].threshold
        for (dataset, split), at in parts.items():
            if dataset == self.study.main.name and not np.isnan(truth[at]).all():
                curve = intervention_curve(
                    arrays["concepts"][at], truth[at], arrays["weights"], margins[at], positive[at]
                )
                self.interventions += [names | {"dataset": dataset, "split": split} | point for point in curve]
                return
