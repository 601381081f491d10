"""Which column of a table fills which role."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from conceptray.datasets.manifest import is_image
from conceptray.errors import UserError, some
from conceptray.naming import plain

ALIASES = {
    "image": (
        *("image", "images", "image path", "path", "file", "filename", "file name", "filepath", "file path"),
        *("image file", "image filename", "image name", "image id", "isic id", "img", "id"),
    ),
    "label": ("label", "labels", "diagnosis", "dx", "class", "target", "melanoma"),
    "split": ("split", "set", "subset", "partition"),
    "lesion": ("lesion", "lesion id"),
    "patient": ("patient", "patient id", "subject", "subject id"),
    "mask": ("mask", "mask path", "mask file", "segmentation"),
}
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

    def fills(self, role: str, header: list[str]) -> bool:
        named = role in self.roles and plain(self.roles[role]) in header
        return named or ((self.optional or role not in self.roles) and not {*header}.isdisjoint(ALIASES[role]))

    def for_sheet(self, sheet: pd.DataFrame) -> "ColumnChoices":
        if not self.optional:
            return self
        header = {*map(plain, sheet)}
        roles = {role: name for role, name in self.roles.items() if plain(name) in header}
        concepts, subgroups = ([n for n in names if plain(n) in header] for names in (self.concepts, self.subgroups))
        return ColumnChoices(roles, concepts, subgroups)


def column_for(sheet: pd.DataFrame, uri: str, role: str, choices: ColumnChoices) -> str | None:
    if role in choices.roles:
        return _named(sheet, uri, choices.roles[role])
    found = [name for name in sheet if plain(name) in ALIASES[role]]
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
    found = {
        name[len(prefix) :].strip(" _:-.").replace("_", " "): name
        for name in sheet
        if plain(name).startswith(f"{prefix} ")
    }
    found |= {plain(name): name for name in sheet if plain(name) in known}
    return found | {name: _named(sheet, uri, name) for name in chosen if _named(sheet, uri, name) not in found.values()}


def _named(sheet: pd.DataFrame, uri: str, wanted: str) -> str:
    for name in sheet:
        if plain(name) == plain(wanted):
            return name
    raise UserError(f"{uri} has no column {wanted!r}. It has {some(sheet.columns, 20)}.")
