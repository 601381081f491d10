"""Folds that keep what is supplied and cut the rest without leaks, and the draws for data-efficiency curves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conceptray.errors import UserError

FOLDS = 5
FOLD_COLUMN = "fold:"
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


def make_folds(rows: pd.DataFrame, layout: str) -> list[Fold]:
    """Keep what is supplied and cut the rest by `group`. Failed images are dropped last, so that they move nothing."""
    split, share = rows.split.to_numpy(dtype=object), np.zeros(len(rows))
    if (training := rows.split.isin(("", "train")).to_numpy()).any():
        share[training] = spread_groups(*(rows[name].to_numpy()[training] for name in ("group", "label", "positive")))
    if names := [name for name in rows if name.startswith(FOLD_COLUMN)]:
        columns = {int(name.removeprefix(FOLD_COLUMN)): rows[name].to_numpy() for name in names}
    elif layout == "ph2" and (split == "").all():
        columns = {k: np.where((share * FOLDS).astype(int) == k, "test", "train") for k in range(FOLDS)}
    else:
        split[training], validation = "train", (split == "validation").sum()
        cut_validation = not validation or (layout == "isic2018" and validation < USEFUL_VALIDATION * training.sum())
        for name, wanted, low in (("test", "test" not in split, 0.8), ("validation", cut_validation, 0.0)):
            if wanted:
                split[training & (share >= low) & (share < low + 0.2)] = name
        columns = {0: split}
    usable = (rows.failure == "").to_numpy()
    return [
        Fold(number, *(rows.index[usable & (column == name)].to_numpy() for name in ("train", "validation", "test")))
        for number, column in columns.items()
    ]


def check_classes(folds: list[Fold], positive: np.ndarray) -> None:
    for fold in folds:
        for name, part in fold.parts().items():
            counts = int(positive[part].sum()), int((~positive[part]).sum())
            optional = name == "validation" and len(folds) > 1 and not len(part)
            if min(counts) < (2 if name == "train" else 1) and not optional:
                raise UserError(
                    f"The {name} split has {counts[0]} positive and {counts[1]} negative images. Each split needs both "
                    "classes, and training two of each. Add images or change the splits."
                )


def spread_groups(groups: np.ndarray, classes: np.ndarray, positive: np.ndarray, seed: int = 0) -> np.ndarray:
    """A number in 0..1 per row, shared by its group and spread evenly over each class: any interval is a split."""
    frame = pd.DataFrame({"group": groups, "stratum": classes, "positive": positive})
    table = frame.sort_values("positive", ascending=False, kind="stable").drop_duplicates("group")
    table = table.sample(frac=1, random_state=seed)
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
