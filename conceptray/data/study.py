"""A run's datasets as one table of images, and which of its rows serve what."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from conceptray.data.audit import components, leaked_rows, links, split_counts
from conceptray.data.manifest import Dataset
from conceptray.data.readers.groupings import identifiers
from conceptray.data.splits import FINAL, Fold, make_folds

LENDERS_TEST_SHARE = 0.2
UNITS = ("image", "lesion", "patient")


@dataclass(frozen=True)
class Study:
    """`rows` holds every dataset's images; its `role` is main, external or concepts. The main ones come first."""

    datasets: list[Dataset]
    rows: pd.DataFrame
    notes: list[str]
    folds: list[Fold] = field(default_factory=list)
    audit: dict[str, Any] = field(default_factory=dict)
    concept_labels: pd.DataFrame = field(default_factory=pd.DataFrame)
    fold_count: int | None = None  # Of a cross-validation that was asked for.
    unit: str = "image"
    test_name: str = "test"  # It is "external" where saved models are tested on later data.

    @property
    def fits(self) -> list[Fold]:
        """The folds, and after a cross-validation one more, which trains on all the cases."""
        if not self.fold_count:
            return self.folds
        everyone = self.usable("main")
        return [*self.folds, Fold(FINAL, everyone, everyone[:0], everyone[:0])]

    @property
    def saved_fold(self) -> Fold:
        return self.fits[-1] if self.fold_count else self.folds[0]

    @property
    def main(self) -> Dataset:
        return self.datasets[0]

    @property
    def classes(self) -> pd.Series:
        """Whether each class that is learnt from is positive, by its name."""
        learnt = np.concatenate([part for fold in self.folds for part in (fold.train, fold.validation)])
        return self.rows.iloc[learnt].groupby("label").positive.first()

    @property
    def folds_cross(self) -> bool:
        """Whether one fold trains on another's test rows, as in cross-validation."""
        tested = np.concatenate([fold.test for fold in self.folds])
        return any(np.isin(fold.train, tested).any() for fold in self.folds)

    def split(self, linked: dict[str, np.ndarray] | None = None) -> "Study":
        """`linked` are the pairs of rows that must stay together; by default, those with a lesion or patient id."""
        linked = linked or links(self.rows, np.empty((0, 2), int))
        rows = self.rows.assign(group=components(len(self.rows), *linked.values()))
        for name, lender in rows[rows.role == "concepts"].groupby("dataset"):
            if not (lender.split == "test").any():  # Some of its labels must be kept back to test the detectors.
                kept = lender.group.drop_duplicates().sample(frac=LENDERS_TEST_SHARE, random_state=0)
                rows.loc[(rows.dataset == name) & rows.group.isin(kept), "split"] = "test"
        return replace(self, rows=rows, folds=make_folds(rows[rows.role == "main"], self.main.layout, self.fold_count))

    def with_folds(self, folds: list[Fold]) -> "Study":
        counts = {name: split_counts(self.rows, part) for name, part in folds[0].parts().items()}
        return replace(self, folds=folds, audit=self.audit | {"splits": counts})

    def case_names(self, unit: str) -> pd.Series:
        """The name of each row's image, lesion or patient, as the table spells it. For a blank, the finer serves."""
        rows = self.rows
        names = rows.id
        for kind in UNITS[1 : UNITS.index(unit) + 1]:
            spelling = rows.get(f"{kind}_spelling", rows[kind]).fillna(rows[kind])
            spelling = spelling.groupby([rows.dataset, rows[kind]]).transform("first")
            spelling = spelling.where(identifiers(spelling) == identifiers(rows[kind]), rows[kind])
            names = names.mask(rows[kind] != "", spelling)
        return names

    def usable(self, role: str) -> np.ndarray:
        return np.flatnonzero((self.rows.role == role) & (self.rows.failure == ""))

    def scored(self, fold: Fold) -> np.ndarray:
        """After a cross-validation, only the final model meets the external sets."""
        meets_them = not self.fold_count or fold.number == FINAL
        return np.concatenate([fold.test, self.usable("external")]) if meets_them else fold.test

    def leaked(self, fold: Fold) -> np.ndarray:
        found = leaked_rows(self.rows.group.to_numpy(), fold, self.usable("external"))
        seen_before = np.flatnonzero(self.rows.get("seen_before", []))
        return np.concatenate([found["test"], found["external"], seen_before])

    def concept_rows(self, fold: Fold) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose concept labels may train detectors, and the rows that test them."""
        borrowed = np.setdiff1d(self.usable("concepts"), self.withheld_from_lenders(fold))
        is_test = self.rows.split.to_numpy()[borrowed] == "test"
        train = [fold.train, borrowed[~is_test]]
        groups = self.rows.group.to_numpy()
        unseen = ~np.isin(groups[borrowed], groups[np.concatenate(train)])
        test = [self.scored(fold), borrowed[is_test & unseen]]
        # Validation's concept labels are needed as a test only where the test rows lack some.
        in_validation = self.concept_labels.iloc[fold.validation].notna().any()
        in_test = self.concept_labels.iloc[fold.test].notna().any()
        (test if len(fold.train) and (in_validation & ~in_test).any() else train).append(fold.validation)
        return np.concatenate(train), np.concatenate(test)

    def withheld_from_lenders(self, fold: Fold) -> np.ndarray:
        """The lenders' rows that may show a held-out case. An equal id is enough: it may be the same hospital's."""
        borrowed, groups = self.usable("concepts"), self.rows.group.to_numpy()
        held_out = np.concatenate([fold.validation, self.scored(fold)])
        touched = [groups[held_out]]
        for kind in ("lesion", "patient") if len(borrowed) else ():
            held_out_ids = {*self.rows[kind].iloc[held_out]} - {""}
            touched.append(groups[borrowed][self.rows[kind].iloc[borrowed].isin(held_out_ids)])
        return borrowed[np.isin(groups[borrowed], np.concatenate(touched))]

    def failures(self) -> pd.DataFrame:
        failed = self.rows[self.rows.failure != ""]
        return failed[["dataset", "id", "image", "failure"]].rename(columns={"image": "path", "failure": "reason"})
