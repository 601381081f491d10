"""Folds that keep what is supplied and cut the rest without leaks, and the draws for data-efficiency curves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conceptray.data.readers.namesakes import comparable, stem
from conceptray.io.errors import UserError

FOLDS = 5
HELD_OUT = 0.2  # The share of a validation or test split that is made.
FOLD_COLUMN = "fold:"
FINAL = -1  # The number of the fit on all of a cross-validation's cases.
USEFUL_VALIDATION = 0.1  # A supplied ISIC validation set below this share of training is topped up.


@dataclass(frozen=True)
class Fold:
    """Row numbers. Without validation rows, methods choose their settings inside the training rows."""

    number: int
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    def parts(self) -> dict[str, np.ndarray]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


def make_folds(rows: pd.DataFrame, layout: str, count: int | None = None) -> list[Fold]:
    """Keep what is supplied and cut the rest by `group`. Failed images are dropped last, so that they move nothing.

    With a `count`, all the rows are cut into so many folds.
    """
    split = rows.split.to_numpy(dtype=object)
    supplied = {int(name.removeprefix(FOLD_COLUMN)): rows[name] for name in rows if name.startswith(FOLD_COLUMN)}
    if supplied:
        share = _shares(rows)
        columns = {
            number: _with_new_cases(column, rows.group, (share + place / len(supplied)) % 1, len(supplied))
            for place, (number, column) in enumerate(supplied.items())
        }
    elif count or (layout == "ph2" and (split == "").all()):
        place = (_shares(rows) * (count or FOLDS)).astype(int)
        columns = {number: np.where(place == number, "test", "train") for number in range(count or FOLDS)}
    else:
        training, validation = rows.split.isin(("", "train")).to_numpy(), (split == "validation").sum()
        too_few = not validation or (layout == "isic2018" and validation < USEFUL_VALIDATION * training.sum())
        if training.any():
            split[training] = _cut(_shares(rows[training]), HELD_OUT * too_few, HELD_OUT * ("test" not in split))
        columns = {0: split}
    usable = (rows.failure == "").to_numpy()
    return [
        Fold(number, *(rows.index[usable & (column == name)].to_numpy() for name in ("train", "validation", "test")))
        for number, column in columns.items()
    ]


def halves(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Two stratified halves, with no group divided."""
    first = _shares(rows) < 0.5
    return rows.index[first].to_numpy(), rows.index[~first].to_numpy()


def _cut(share: np.ndarray, validation: float, test: float) -> np.ndarray:
    return np.select([share >= 1 - test, share < validation], ["test", "validation"], "train")


def _with_new_cases(column: pd.Series, groups: pd.Series, share: np.ndarray, folds: int) -> np.ndarray:
    """A blank takes its group's split, the most held-out if there are several. A new group is cut as usual."""
    cut = _cut(share, HELD_OUT * (column == "validation").any(), HELD_OUT if folds == 1 else 1 / folds)
    for name in ("train", "validation", "test"):
        cut[groups.isin(groups[column == name]).to_numpy()] = name
    return np.where(column == "", cut, column)


def _shares(rows: pd.DataFrame) -> np.ndarray:
    """Groups are known by their cases' names, and not by row numbers, so that adding cases leaves them in order."""
    names = rows.positive.astype(str) + " " + rows.image.map(stem).map(comparable)
    names = names.mask(names.duplicated(keep=False), rows.id)
    for kind in ("lesion", "patient"):
        names = names.mask(rows[kind] != "", f"{kind} " + rows[kind])
    lots = pd.Series(pd.util.hash_array(names.to_numpy(dtype=object)))
    groups = lots.groupby(rows.group.to_numpy()).transform("min").to_numpy()
    return spread_groups(groups, rows.label.to_numpy(), rows.positive.to_numpy())


def check_classes(folds: list[Fold], positive: np.ndarray, trains: bool = True) -> None:
    for fold in folds:
        for name, part in fold.parts().items():
            counts = int(positive[part].sum()), int((~positive[part]).sum())
            optional = not len(part) and name != "test" and (not trains or (name == "validation" and len(folds) > 1))
            if min(counts) < (2 if name == "train" else 1) and not optional:
                raise UserError(
                    f"The {name} split has {counts[0]} positive and {counts[1]} negative images. Each split needs both "
                    "classes, and training two of each. Add images, or change the splits or --folds."
                )


def spread_groups(groups: np.ndarray, classes: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """A number in 0..1 per row, shared by its group and spread evenly over each class: any interval is a split."""
    frame = pd.DataFrame({"group": groups, "stratum": classes, "positive": positive})
    table = frame.sort_values("positive", ascending=False, kind="stable").drop_duplicates("group")
    table = table.iloc[np.argsort(pd.util.hash_array(table.group.to_numpy()))]
    # Rare classes would all land in the middle, so each side's rare classes are spread together.
    rare = table.groupby("stratum").group.transform("size") < FOLDS
    strata = table.groupby([table.stratum.mask(rare, table.stratum.iloc[0]), rare, table.positive])
    share = (strata.cumcount() + 0.5) / strata.group.transform("size")
    return frame.group.map(share.set_axis(table.group)).to_numpy()


def nested_draw(train: np.ndarray, positive: np.ndarray, size: int, seed: int) -> np.ndarray:
    """A stratified draw that holds every smaller draw of the same seed, and at least two of each class."""
    if size >= len(train):
        return train
    rng, priority = np.random.default_rng(seed), np.empty(len(train))
    for side in (positive[train], ~positive[train]):
        ranks = rng.permutation(side.sum())
        priority[side] = np.where(ranks < 2, -1, (ranks + 0.5) / side.sum())
    return np.sort(train[np.argsort(priority, kind="stable")[:size]])
