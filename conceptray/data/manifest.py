"""The one type that every reader returns."""

from dataclasses import dataclass, field

import pandas as pd

from conceptray.io.errors import UserError, some
from conceptray.io.limits import MAX_ROWS

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp")
IMAGE_SUFFIXES = (*JPEG_SUFFIXES, ".png", ".bmp", ".dib", ".tif", ".tiff", ".webp")
CONCEPT, SUBGROUP, COVARIATE = "concept:", "subgroup:", "covariate:"
TEXT_COLUMNS = ("id", "image", "label", "split", "lesion", "patient", "mask", "blackout", "failure")
ARCHIVE_ID = r"(?:ham|bcn|il|ip|msk\d*)_"  # These ids mean the same lesion or patient in every ISIC release.
UNUSED = "unused"  # A split for cases outside the benchmark, whose concept labels can still train detectors.


@dataclass
class Dataset:
    """`rows` has one row per image and the TEXT_COLUMNS, where "" means not given.

    `mask` outlines the lesion, `blackout` is the mask to apply before embedding, and `failure` says why a row is
    left out. Columns that start with CONCEPT hold labels from 0 to 1, or NaN; those with SUBGROUP or COVARIATE
    hold text.
    """

    name: str
    layout: str
    rows: pd.DataFrame
    synthetic: bool = False
    notes: list[str] = field(default_factory=list)
    not_melanoma: frozenset[str] = frozenset()  # The classes that the publisher defines so, whatever they are called.
    excluded: dict[str, int] = field(default_factory=dict)  # The listed images that are not among `rows`, by reason.

    def __post_init__(self) -> None:
        if self.rows.empty:
            raise UserError(f"The dataset {self.name} is empty: no images were found.")
        if len(self.rows) > MAX_ROWS:
            raise UserError(f"{self.name} has {len(self.rows):,} images; the limit is {MAX_ROWS:,}.")
        text = {name: self.rows[name].fillna("").astype(str) if name in self.rows else "" for name in TEXT_COLUMNS}
        # Sorted, so that the order of a table's rows changes no split and no draw.
        self.rows = self.rows.assign(**text).sort_values(["image", "id"]).reset_index(drop=True)
        if len(repeated := self.rows.id[self.rows.id.duplicated()]):
            raise UserError(f"{self.name} uses one id for several images: {some(repeated.unique())}.")


def columns_of(rows: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """The CONCEPT or SUBGROUP columns under their bare names."""
    return rows[[name for name in rows if name.startswith(prefix)]].rename(columns=lambda name: name[len(prefix) :])


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and "__MACOSX/" not in name
