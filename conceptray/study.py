"""A run's datasets as one table of images, checked, split and audited."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from conceptray import terminal
from conceptray.concepts.vocabulary import MEASURED
from conceptray.config import Config
from conceptray.datasets.audit import audit, components, duplicate_pairs, leaked_rows, links, unchecked_leaks
from conceptray.datasets.columns import ColumnChoices
from conceptray.datasets.labels import mark_positives, unify_spellings
from conceptray.datasets.load import load_dataset
from conceptray.datasets.manifest import CONCEPT, SUBGROUP, UNUSED, Dataset, columns_of
from conceptray.datasets.masks import assign_masks, segmenter_in, trained_on
from conceptray.datasets.split_files import apply_split_files
from conceptray.datasets.split_names import apply_path_splits
from conceptray.datasets.splits import Fold, check_classes, make_folds
from conceptray.errors import UserError, some
from conceptray.extraction.plan import FACTS, MEASUREMENTS, Recipe, add_keys, count, missing_chunks, with_failures
from conceptray.extraction.worker import Worker
from conceptray.naming import plain
from conceptray.store.tables import Store

ALWAYS_ALLOWED_FAILURES = 2  # So that one bad file does not stop a tiny dataset.


@dataclass
class Study:
    """`rows` holds every dataset's images; its `role` is main, external or concepts. The main ones come first."""

    datasets: list[Dataset]
    rows: pd.DataFrame
    notes: list[str]
    folds: list[Fold] = field(default_factory=list)
    findings: dict[str, Any] = field(default_factory=dict)
    concept_labels: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def main(self) -> Dataset:
        return self.datasets[0]

    def usable(self, role: str) -> np.ndarray:
        return np.flatnonzero((self.rows.role == role) & (self.rows.failure == ""))

    def scored(self, fold: Fold) -> np.ndarray:
        return np.concatenate([fold.test, self.usable("external")])

    def leaked(self, fold: Fold) -> np.ndarray:
        found = leaked_rows(self.rows.group.to_numpy(), fold, self.usable("external"))
        return np.concatenate([found["test"], found["external"]])

    def concept_rows(self, fold: Fold) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose concept labels may train detectors, and the rows that examine the result."""
        groups, lent = self.rows.group.to_numpy(), self.usable("concepts")
        held_out = np.concatenate([fold.validation, self.scored(fold)])
        lent = lent[~self._touching(lent, held_out)]
        lent_test = self.rows.split.to_numpy()[lent] == "test"
        teaching = [fold.train, lent[~lent_test]]
        unseen = lent_test & ~np.isin(groups[lent], groups[np.concatenate(teaching)])
        examining = [self.scored(fold), lent[unseen]]
        # Validation's concept labels are needed to examine only where the test rows lack some, as ISIC's lack masks.
        labelled = [self.concept_labels.iloc[part].notna().any() for part in (fold.validation, fold.test)]
        (examining if (labelled[0] & ~labelled[1]).any() else teaching).append(fold.validation)
        return np.concatenate(teaching), np.concatenate(examining)

    def _touching(self, lent: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        """Which of a lender's rows may show a held-out case. An equal id is enough: it may be the same hospital's."""
        groups = self.rows.group.to_numpy()
        touched = [groups[held_out]]
        for kind in ("lesion", "patient") if len(lent) else ():
            ids = self.rows[kind]
            touched.append(groups[lent][ids.iloc[lent].isin({*ids.iloc[held_out]} - {""})])
        return np.isin(groups[lent], np.concatenate(touched))

    def task(self) -> str:
        used = self.main.rows
        return "  Detecting {} against {}".format(
            *(some(used.label[side].unique()) for side in (used.positive, ~used.positive))
        )

    def failures(self) -> pd.DataFrame:
        failed = self.rows[self.rows.failure != ""]
        return failed[["dataset", "id", "image", "failure"]].rename(columns={"image": "path", "failure": "reason"})

    def split(self, duplicates: np.ndarray | None = None) -> dict[str, np.ndarray]:
        linked = links(self.rows, np.empty((0, 2), int) if duplicates is None else duplicates)
        self.rows["group"] = components(len(self.rows), *linked.values())
        self.folds = make_folds(self.rows[self.rows.role == "main"], self.main.layout)
        for name, lender in self.rows[self.rows.role == "concepts"].groupby("dataset"):
            if not (lender.split == "test").any():  # Some of its labels must be kept back to test the detectors.
                kept = lender.group.drop_duplicates().sample(frac=0.2, random_state=0)
                self.rows.loc[(self.rows.dataset == name) & self.rows.group.isin(kept), "split"] = "test"
        return linked

    def check(self, max_failed: float) -> None:
        check_failures(self.rows, max_failed, self._splits_before_failures())
        check_classes(self.folds, self.rows.positive.to_numpy())

    def check_segmenter(self, segmenter: str | None) -> None:
        if not segmenter:
            return
        if (keys := trained_on(segmenter)) is None:
            self.notes.append("The segmenter does not record its training images, so they could not be checked.")
            return
        scored = self.rows.iloc[np.unique(np.concatenate([self.scored(fold) for fold in self.folds]))]
        seen = scored[scored.group.isin(self.rows.group[self.rows.image_key.isin(keys)])]
        if len(seen):
            raise UserError(
                f"The segmenter was trained on {len(seen):,} of this run's test images, or on their lesions or "
                f"patients, such as {seen.id.iloc[0]} of {seen.dataset.iloc[0]}. Train it again with this run's "
                "--dataset, --splits and --positive, which leaves out the test split, or on other data."
            )

    def read_and_finish(self, store: Store) -> None:
        """Read the images that the store knows nothing of, here and without Ray, and audit."""
        recipe = Recipe(store, facts=True)
        if chunks := missing_chunks(self.rows, recipe):
            worker = Worker(recipe, min(os.cpu_count() or 1, 8))
            with terminal.stage(f"Reading {count(chunks):,} images", count(chunks)) as advance:
                for chunk in chunks:
                    worker(chunk)
                    advance(len(chunk))
        self.finish(store, measured=False)

    def finish(self, store: Store, measured: bool = True) -> None:
        """Once the images have been read: leave out the bad ones, keep duplicates together, and audit."""
        self.rows = rows = with_failures(self.rows, store)
        usable = rows[rows.failure == ""]
        if usable.empty:
            check_failures(rows, 0)
        facts = store.table(FACTS).load(usable.image_key, ["width", "height", "jpeg_step", "signature"])
        linked = self.split(duplicate_pairs(usable, facts.pop("signature")))
        for name, values in facts.items():
            rows[name] = pd.Series(values, usable.index)
        self.findings = audit(rows, self.folds, linked)
        self.notes += unchecked_leaks(rows, self.folds) + self._notes_on_lenders()
        self.concept_labels = columns_of(rows, CONCEPT)
        if measured:
            self.concept_labels = self.concept_labels.join(self._measurements(store, usable))

    def _notes_on_lenders(self) -> list[str]:
        fold = self.folds[0]
        withheld = self._touching(self.usable("concepts"), np.concatenate([fold.validation, self.scored(fold)])).sum()
        reason = "share a picture, a lesion id or a patient id with held-out images"
        return [f"{withheld:,} images of --concepts-from {reason}, and are not used."] if withheld else []

    def _measurements(self, store: Store, usable: pd.DataFrame) -> pd.DataFrame:
        masked = usable[usable.measurement_key != ""]
        found = store.table(MEASUREMENTS).load(masked.measurement_key, ["values", "problem"]) if len(masked) else {}
        problems = (
            pd.Series(found.get("problem", []), masked.index, str).reindex(usable.index).fillna("the mask is missing")
        )
        if len(bad := problems[(problems != "") & (usable["mask"] != "")]):
            self.notes.append(
                f"{len(bad):,} masks gave no measured concept labels, such as that of {usable.id[bad.index[0]]}: "
                f"{bad.iloc[0]}."
            )
        return pd.DataFrame([json.loads(text) for text in found.get("values", [])], masked.index).add_suffix(MEASURED)

    def _splits_before_failures(self) -> pd.Series:
        names = self.rows.dataset.copy()
        fold = make_folds(self.rows[self.rows.role == "main"].assign(failure=""), self.main.layout)[0]
        for split, part in fold.parts().items():
            names[part] = f"the {split} split"
        return names


def check_failures(rows: pd.DataFrame, max_failed: float, parts: pd.Series | None = None) -> None:
    for name, failures in rows.failure.groupby(rows.dataset if parts is None else parts):
        failed = failures[failures != ""]
        tolerated = max(max_failed * len(failures), ALWAYS_ALLOWED_FAILURES if max_failed else 0)
        if len(failed) > tolerated or len(failed) == len(failures):
            examples = "; ".join(f"{rows.id[row]}: {reason}" for row, reason in failed.head(3).items())
            raise UserError(
                f"{len(failed):,} of the {len(failures):,} images of {name} can't be used, so results would mislead "
                f"({examples}). Mend them, or raise --max-failed from {max_failed}."
            )


def column_choices(config: Config, optional: bool = False) -> ColumnChoices:
    return ColumnChoices(config.column_roles(), config.concept_columns, config.subgroup_columns, optional)


def open_study(config: Config, store: Store) -> Study:
    """Read the tables and make provisional splits. No image is decoded."""
    sources = [(config.dataset, "main"), *((source, "external") for source in config.external)]
    sources += [(source, "concepts") for source in config.concepts_from if source != config.dataset]
    datasets: list[Dataset] = []
    for source, role in sources:
        dataset = _open_dataset(source, role, config, store)
        if any(dataset.name == other.name for other in datasets):
            dataset.name += f" ({role} {len(datasets)})"
        dataset.rows = dataset.rows.assign(dataset=dataset.name, role=role)
        datasets.append(dataset)
    mark_positives(datasets[0], config.positive, datasets[1 : 1 + len(config.external)])
    for dataset in datasets:
        assign_masks(dataset, config.masks)
    rows = pd.concat(_with_shared_concept_names(datasets), ignore_index=True)
    subgroups = [name for name in rows if name.startswith(SUBGROUP)]
    rows[subgroups] = rows[subgroups].fillna("")
    notes = [note for dataset in datasets for note in dataset.notes]
    study = Study(datasets, add_keys(rows, segmenter_in(config.masks)), notes)
    study.split()
    return study


def _open_dataset(source: str, role: str, config: Config, store: Store) -> Dataset:
    dataset = load_dataset(source, store.root, column_choices(config, optional=role != "main"))
    if role == "concepts":
        if columns_of(dataset.rows, CONCEPT).empty and not dataset.rows["mask"].any():
            raise UserError(f"--concepts-from {source} has neither concept labels nor masks.")
        unify_spellings(dataset)  # Its diagnoses serve only to score its concepts within each of them.
        dataset.rows["positive"] = False
        return dataset
    if role == "main" and config.splits:
        apply_split_files(dataset, config.splits, column_choices(config))
    elif role == "main" and not dataset.rows.split.any():
        apply_path_splits(dataset)
    dataset.rows = dataset.rows[dataset.rows.split != UNUSED].reset_index(drop=True)
    return dataset


def _with_shared_concept_names(datasets: list[Dataset]) -> list[pd.DataFrame]:
    first: dict[str, str] = {}
    return [
        dataset.rows.rename(
            columns=lambda name: first.setdefault(plain(name), name) if name.startswith(CONCEPT) else name
        )
        for dataset in datasets
    ]
