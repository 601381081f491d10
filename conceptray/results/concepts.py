"""The proof for each method's concepts: concepts.csv and interventions.csv."""

from typing import Any

import numpy as np
import pandas as pd

from conceptray.concepts.vocabulary import MEASURED
from conceptray.evaluation.fidelity import collapse, concept_aucs, intervention_curve, is_validated
from conceptray.methods.task import Outcome, Trial
from conceptray.naming import plain
from conceptray.results.diagnosis import trial_name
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
INTERVENTION_COLUMNS = ["trial", "dataset", "split", "backbone", "corrected", "bacc", "auc"]
SCORE_KINDS = {"concepts": "", "random_concepts": "random directions", "diagnosis": "diagnosis score"}


class Examiner:
    def __init__(self, bench: Workbench):
        self.bench, self.study = bench, bench.study
        self.rows: list[dict[str, Any]] = []
        self.interventions: list[dict[str, Any]] = []
        self.held_out = {}
        for fold in self.study.folds:
            examined = self.study.concept_rows(fold)[1]
            rows = self.study.rows.iloc[examined]
            split = np.where(
                np.isin(examined, fold.validation), "validation", np.where(rows.role == "external", "external", "test")
            )
            places = pd.Series(np.arange(len(rows))).groupby([rows.dataset.to_numpy(), split], sort=False).indices
            # Test rows come first; validation serves only where they carry no labels, as with ISIC's masks.
            parts = dict(sorted(places.items(), key=lambda item: item[0][1] == "validation"))
            self.held_out[fold.number] = bench.concept_labels(fold).iloc[examined], rows.positive.to_numpy(), parts

    def concepts_of(self, method: str) -> dict[str, str]:
        """A method's concepts, and what teaches each. A probe has none, and can only pose as them."""
        if method in ("frozen", "projection"):
            return {concept.name: "text" for concept in self.bench.vocabulary.weighted}
        return self.bench.concept_sources

    def add(self, trial: Trial, outcome: Outcome) -> None:
        labels, diagnosis, parts = self.held_out[trial.fold]
        names = {"trial": trial_name(trial), "backbone": trial.backbone, "method": trial.method}
        for array, kind in SCORE_KINDS.items():
            if (scores := outcome.arrays.get(array)) is None:
                continue
            own = parts[self.study.main.name, "test"]
            shared = names | {"control": bool(kind), "control_kind": kind, "validated": False}
            shared["collapse"] = 1.0 if scores.ndim == 1 else collapse(scores[own])
            for place, (concept, source) in enumerate(self.concepts_of(trial.method).items()):
                found = self._check(concept, scores if scores.ndim == 1 else scores[:, place], labels, diagnosis, parts)
                if not found and not kind:
                    found = [{"dataset": self.study.main.name}]
                self.rows += [shared | {"concept": concept, "source": source} | row for row in found]
        if trial.method == "grounded":
            self._intervene(names, outcome, labels, diagnosis, parts)

    def table(self) -> pd.DataFrame:
        table = pd.DataFrame(self.rows, columns=COLUMNS)
        # Judged over all seeds and folds, since one PH2 fold holds too few examples.
        for _, rows in table.dropna(subset="auc").groupby(["dataset", "backbone", "method", "concept"]):
            own, posing = (rows[rows.control_kind == SCORE_KINDS[array]] for array in ("concepts", "diagnosis"))
            if len(own):
                folds = 1 if own.dataset.iloc[0] != self.study.main.name else min(len(self.study.folds), len(own))
                aucs = own.auc_within_diagnosis.mean(), posing.auc_within_diagnosis.mean()
                table.loc[own.index, "validated"] = is_validated(
                    *aucs, own.present.mean() * folds, own.absent.mean() * folds
                )
        return table

    def intervention_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.interventions, columns=INTERVENTION_COLUMNS)

    def _check(
        self,
        concept: str,
        scores: np.ndarray,
        labels: pd.DataFrame,
        diagnosis: np.ndarray,
        parts: dict[Any, np.ndarray],
    ) -> list[dict[str, Any]]:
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
        return list(found.values())

    def _intervene(
        self,
        names: dict[str, str],
        outcome: Outcome,
        labels: pd.DataFrame,
        diagnosis: np.ndarray,
        parts: dict[Any, np.ndarray],
    ) -> None:
        truth, arrays = labels.reindex(columns=list(self.bench.concept_sources)).to_numpy(float), outcome.arrays
        margins = arrays["diagnosis"] - outcome.decisions["grounded"].threshold
        for (dataset, split), at in parts.items():
            if dataset == self.study.main.name and not np.isnan(truth[at]).all():
                curve = intervention_curve(
                    arrays["concepts"][at], truth[at], arrays["weights"], margins[at], diagnosis[at]
                )
                self.interventions += [names | {"dataset": dataset, "split": split} | point for point in curve]
                return
