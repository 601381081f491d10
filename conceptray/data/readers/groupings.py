"""Lesion and patient ids as a table gives them, and the columns that look like ids but are not used."""

import re

import pandas as pd

from conceptray.data.manifest import ARCHIVE_ID
from conceptray.data.readers.split_names import splits_named
from conceptray.io.errors import some
from conceptray.io.naming import plain

ID_HEADER = re.compile(r"(id|no|nr|num|number|code|key|name)$|case|visit|study|encounter|accession|family|group")
FEWEST_GROUPS = 8
LARGEST_MEAN_GROUP = 25


def identifiers(cells: pd.Series) -> pd.Series:
    """Merging two spellings of an id can only make the splits safer."""
    names = cells.str.normalize("NFKC").str.casefold().str.replace(r"^0*(\d+)([.,]0+)?$", r"\1", regex=True)
    return names.mask(names.isin(("unknown", "none", "?", "-")), "")


def lesions_of_patients(lesions: pd.Series, patients: pd.Series) -> pd.Series:
    """A lesion id that several patients have is a number within each of them, and must not join them."""
    owners = patients.mask(patients == "").groupby(lesions).transform("nunique")
    numbered = (owners > 1) & (lesions != "") & ~lesions.str.match(ARCHIVE_ID)
    return lesions.mask(numbered, patients + "/" + lesions)


def notes_on_ids(rows: pd.DataFrame, table: str) -> list[str]:
    notes = []
    for role in ("lesion", "patient"):
        if 0 < (blanks := (rows[role] == "").sum()) < len(rows):
            notes.append(f"{blanks:,} rows of {table} have no {role} id, so each is taken to have a {role} of its own.")
    return notes


def notes_on_unused(unused: pd.DataFrame, table: str) -> list[str]:
    notes = []
    if groupings := [name for name in unused if _looks_like_a_grouping(unused[name])]:
        notes.append(
            f"{table} has columns that look like groupings and are not used: {some(groupings)}. If one tells "
            "patients or lesions apart, name it with --columns patient=NAME or lesion=NAME, or the splits may leak."
        )
    if splits := [name for name in unused if splits_named(name) or "fold" in plain(name).replace("folder", "")]:
        notes.append(
            f"{table} has columns that look like splits and are not used: {some(splits)}. "
            "A split column holds train, validation or test."
        )
    return notes


def _looks_like_a_grouping(cells: pd.Series) -> bool:
    """Its values repeat, and there are too many of them for a category or its header sounds like an id."""
    given = cells[cells != ""]
    groups = given.nunique()
    if not FEWEST_GROUPS <= groups < len(given):
        return False
    measured = given.str.fullmatch(r"-?\d+[.,]\d*[1-9]\d*").any()
    many = len(given) <= LARGEST_MEAN_GROUP * groups and not measured
    return many or bool(ID_HEADER.search(plain(str(cells.name))))
