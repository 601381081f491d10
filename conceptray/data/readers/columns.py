"""Which column of a table fills which role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

import pandas as pd

from conceptray.data.diagnoses import is_melanoma, is_other_diagnosis
from conceptray.data.manifest import is_image
from conceptray.io.errors import UserError, some
from conceptray.io.naming import plain

NUMBERED = ("id", "no", "nr", "num", "number", "code", "identifier", "key", "uid", "ref", "name")


def _id_headers(*nouns: str) -> tuple[str, ...]:
    after = (f"{noun} {word}" for noun in nouns for word in NUMBERED)
    return *after, *(f"id {noun}" for noun in nouns)


ALIASES = {
    "image": (
        *("image", "images", "image path", "path", "file", "filename", "file name", "filepath", "file path"),
        *("image file", "image filename", "image name", "image id", "isic id", "img", "id"),
    ),
    "label": ("label", "labels", "diagnosis", "dx", "class", "target", "melanoma"),
    "split": ("split", "set", "subset", "partition"),
    "lesion": ("lesion", *_id_headers("lesion", "mole")),
    "patient": (
        *("patient", "subject", "participant", "pid", "mrn", "patient mrn"),
        *_id_headers("patient", "pat", "pt", "subject", "subj", "participant", "person", "medical record", "nhs"),
    ),
    "mask": ("mask", "mask path", "mask file", "segmentation"),
}
# Spaces do not count, so that PatientID and "Patient ID" are one header.
ROLES = {alias.replace(" ", ""): role for role, aliases in ALIASES.items() for alias in aliases}
SUBGROUPS = (
    *("sex", "gender", "age", "age approx", "site", "localization", "skin type", "fitzpatrick skin type"),
    *("anatom site general", "anatom site general challenge", "anatom site 1"),
)


@dataclass(frozen=True)
class ColumnChoices:
    """Columns that the user has named; the others are recognised by their headers.

    The names are `optional` for a second dataset, whose table may or may not follow the first.
    """

    roles: Mapping[str, str] = field(default_factory=dict)
    concepts: Sequence[str] = ()
    subgroups: Sequence[str] = ()
    optional: bool = False
    covariates: Sequence[str] = ()

    def fills(self, role: str, header: list[str]) -> bool:
        named = role in self.roles and plain(self.roles[role]) in header
        return named or ((self.optional or role not in self.roles) and role in map(_role_of, header))

    def for_sheet(self, sheet: pd.DataFrame) -> "ColumnChoices":
        if not self.optional:
            return self
        header = {*map(plain, sheet)}
        roles = {role: name for role, name in self.roles.items() if plain(name) in header}
        concepts, subgroups = ([n for n in names if plain(n) in header] for names in (self.concepts, self.subgroups))
        return ColumnChoices(roles, concepts, subgroups, covariates=self.covariates)


def column_for(sheet: pd.DataFrame, uri: str, role: str, choices: ColumnChoices) -> str | None:
    if role in choices.roles:
        return column_named(sheet, uri, choices.roles[role])
    taken = {*map(plain, choices.roles.values())} if role in ("lesion", "patient") else set()
    found = [name for name in sheet if _role_of(name) == role and plain(name) not in taken]
    if role in ("lesion", "patient") and len({sheet[name].factorize()[0].tobytes() for name in found}) == 1:
        return found[0]  # They all group the rows alike.
    if len(found) > 1 and role == "image":  # A column of file names beats a column of ids.
        paths = [name for name in found if sheet[name].head(20).map(is_image).any()]
        found = paths or [name for name in found if plain(name) != "id"] or found
    if len(found) > 1:
        raise UserError(
            f"{uri} has several possible {role} columns ({some(found)}). Choose with --columns {role}=NAME."
        )
    return found[0] if found else None


def prefixed_columns(
    sheet: pd.DataFrame, uri: str, prefix: str, chosen: Sequence[str], known: Sequence[str]
) -> dict[str, str]:
    """The concept or subgroup columns, by their bare names."""
    bare = {name: name[len(prefix) :] for name in sheet if plain(name).startswith(f"{prefix} ")}
    bare = {name: rest.lstrip(" _:-.").rstrip(" _:.").replace("_", " ") for name, rest in bare.items()}
    bare |= {name: plain(name) for name in sheet if plain(name) in known}
    for name in chosen:
        bare.setdefault(column_named(sheet, uri, name), name)
    for column, name in bare.items():
        alike = [other for other in bare if plain(bare[other]) == plain(name)]
        if not all(sheet[other].equals(sheet[column]) for other in alike):
            raise UserError(f"{uri} has several columns for the {prefix} {name!r}: {some(alike)}. Rename one.")
    return {name: column for column, name in bare.items()}


def likely_columns(sample: dict[str, list[str]], role: str) -> list[str]:
    """A table's headers, with those first whose values could fill the role."""

    def likeness(name: str) -> tuple[int, int]:
        values = {*sample[name]} - {""}
        if role == "image":
            return sum(map(is_image, values)), len(values)
        recognised = any(is_melanoma(value) or is_other_diagnosis(value) for value in values)
        return recognised, 1 < len(values) <= len(sample[name]) / 2

    return sorted(filter(None, sample), key=likeness, reverse=True)


def _role_of(header: str) -> str | None:
    return ROLES.get(plain(header).replace(" ", ""))


def column_named(sheet: pd.DataFrame, uri: str, wanted: str) -> str:
    for name in sorted(sheet, key=lambda name: name != wanted):
        if plain(name) == plain(wanted):
            return name
    nearest = get_close_matches(wanted, list(sheet), sheet.shape[1], 0)
    raise UserError(f"{uri} has no column {wanted!r}. It has {some(nearest, 20)}.")
