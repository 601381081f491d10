"""The user's own table, and the public tables that are shaped like one."""

import posixpath
from collections.abc import Callable

import numpy as np
import pandas as pd

from conceptray.data.manifest import CONCEPT, COVARIATE, SUBGROUP, UNUSED, Dataset, is_image
from conceptray.data.readers.columns import (
    ALIASES,
    SUBGROUPS,
    ColumnChoices,
    column_for,
    column_named,
    likely_columns,
    prefixed_columns,
)
from conceptray.data.readers.folder import Folder
from conceptray.data.readers.groupings import identifiers, notes_on_ids, notes_on_unused
from conceptray.data.readers.namesakes import stem
from conceptray.data.readers.packed import PACKED, unpack
from conceptray.data.readers.sheet import NoHeader, read_sheet, refuse_rows
from conceptray.data.readers.split_names import split_alone
from conceptray.io import files
from conceptray.io.errors import UserError, some
from conceptray.io.naming import plain

BLANK = ("", "na", "n a", "nan", "null", "ref", "value", "div 0")  # The last are spreadsheets' errors.
YES, NO = ("yes", "y", "true", "present", "x", "1", "1 0"), ("no", "n", "false", "absent", "0", "0 0")
IS_MELANOMA = dict.fromkeys(YES, "melanoma") | dict.fromkeys(NO, "benign lesion")


def read_table(uri: str, sheet: pd.DataFrame, choices: ColumnChoices, store_root: str, labelled: bool) -> Dataset:
    """`sheet` holds the table's cells, from `read_cases`."""
    folder, file_name = Folder(posixpath.dirname(uri) or files.absolute(".")), posixpath.basename(uri)
    notes: list[str] = []
    listed = len(sheet)
    sheet = _dermoscopic_only(_with_companion(sheet, uri, folder), notes)
    choices = choices.for_sheet(sheet)
    columns = {role: column_for(sheet, uri, role, choices) for role in ALIASES if role != "label"}
    columns["split"] = columns["split"] or next((name for name in sheet if _holds_splits(sheet[name])), None)

    def cells(role: str) -> pd.Series:
        name = columns[role] if role in columns else column_for(sheet, uri, role, choices)
        values = sheet[name] if name else pd.Series("", sheet.index, str)
        return values if role == "image" else values.mask(values.map(plain).isin(BLANK), "")

    names = cells("image")
    refuse_rows(uri, names, names == "", "names no image. Fill in the cell or delete the row")
    rows = _images(folder, uri, names, store_root)
    if labelled:
        rows["label"] = _labels(sheet, uri, choices, cells)
    rows["split"] = _splits(uri, cells("split"))
    rows["lesion"], rows["patient"] = identifiers(cells("lesion")), identifiers(cells("patient"))
    rows["lesion_spelling"], rows["patient_spelling"] = cells("lesion"), cells("patient")
    masks = cells("mask")
    rows["mask"] = _find_all(folder, uri, masks, store_root)
    rows["mask"] = rows["mask"].mask((rows["mask"] == "") & (masks != ""), masks.map(folder.uri))
    concepts = prefixed_columns(sheet, uri, "concept", choices.concepts, ())
    for name, column in concepts.items():
        rows[CONCEPT + name] = _concept_labels(uri, sheet[column])
    subgroups = prefixed_columns(sheet, uri, "subgroup", choices.subgroups, SUBGROUPS)
    for name, column in subgroups.items():
        rows[SUBGROUP + name] = _subgroup(sheet[column])
    covariates = {name: column_named(sheet, uri, name) for name in choices.covariates}
    for name, column in covariates.items():
        pattern = sheet[column].factorize()[0]
        if labelled and pattern.any() and np.array_equal(pattern, rows.label.factorize()[0]):
            raise UserError(f"The covariate {name!r} is the diagnosis itself. Leave it out of --covariates.")
        rows[COVARIATE + name] = category_cells(sheet[column])

    used = [*covariates.values(), *columns.values(), *concepts.values(), *subgroups.values()]
    unused = sheet[[name for name in sheet if name not in used and not plain(name).startswith(("diagnosis", "dx"))]]
    if labelled:
        unused = unused[[name for name in unused if not unused[name].equals(rows.label)]]
    notes += notes_on_ids(rows, file_name) + notes_on_unused(unused, file_name)
    synthetic = any(plain(name) == "synthetic" and sheet[name].map(plain).isin(YES).any() for name in sheet)
    name = posixpath.splitext(file_name)[0]
    name = posixpath.basename(folder.root) if plain(name) in ("metadata", "labels", "data") else name
    not_melanoma = _archive_negatives(sheet, rows.label) if labelled and "label" not in choices.roles else frozenset()
    distinct = _without_repeats(uri, rows, notes)
    excluded = {"not dermoscopic": listed - len(rows), "listed twice": len(rows) - len(distinct)}
    excluded = {reason: count for reason, count in excluded.items() if count}
    return Dataset(name, "table", distinct, synthetic, notes, not_melanoma, excluded)


def read_cases(
    uri: str, choices: ColumnChoices, labelled: bool = True, frame: pd.DataFrame | None = None
) -> pd.DataFrame:
    def lacking(cells: list[str]) -> list[str]:
        known_labels = "diagnosis 1" in cells or {"mel", "nv"} <= {*cells}
        needed = ("image", "label") if labelled and not known_labels else ("image",)
        return [role for role in needed if not choices.fills(role, cells)]

    try:
        return read_sheet(uri, lambda cells: not lacking(cells), "an image and a label column", frame)
    except NoHeader as error:
        offers = [
            f"Name the {role} column with --columns {role}=NAME; the likeliest come first: "
            f"{some(likely_columns(error.sample, role), 12)}."
            for role in lacking([*map(plain, error.sample)])
        ]
        raise UserError(f"{uri} has no header row with an image and a label column. {' '.join(offers)}") from None


def _images(folder: Folder, uri: str, names: pd.Series, store_root: str) -> pd.DataFrame:
    """Each row's `image`, `id` and `failure`."""

    def id_of(name: str, image: str) -> str:
        if not image:
            return name
        if name.startswith(PACKED):
            return "/".join(image.split("/")[-2:])
        is_path = is_image(name) or "/" in name or "\\" in name
        return image.removeprefix(f"{folder.root}/") if is_path else stem(image)

    found = _find_all(folder, uri, names, store_root)
    return pd.DataFrame(
        {
            "image": found.mask(found == "", names.map(folder.uri)),
            "id": [*map(id_of, names.tolist(), found.tolist(), strict=True)],
            "failure": np.where(found == "", "no such file under the table's folder", ""),
        }
    )


def one_hot_labels(uri: str, columns: pd.DataFrame) -> pd.Series:
    ticks = columns.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce")) == 1
    refuse_rows(uri, pd.Series("", ticks.index), ticks.sum(axis=1) != 1, "must have a 1 in exactly one class column")
    return ticks.idxmax(axis=1).str.upper()


def _labels(sheet: pd.DataFrame, uri: str, choices: ColumnChoices, cells: Callable[[str], pd.Series]) -> pd.Series:
    by_name = {plain(name): sheet[name] for name in sheet}
    if "label" in choices.roles:
        labels = cells("label")
    elif "diagnosis 1" in by_name:
        labels = _archive_labels(uri, by_name)
    elif {"benign malignant", "target"} <= by_name.keys():  # ISIC 2020, whose diagnosis is mostly "unknown".
        labels = by_name["target"].map(plain).map(IS_MELANOMA)
    elif {"mel", "nv"} <= by_name.keys():
        codes = ("mel", "nv", "bcc", "ak", "akiec", "bkl", "df", "vasc", "scc", "unk")
        labels = one_hot_labels(uri, sheet[[name for name in sheet if plain(name) in codes]])
    else:
        labels = cells("label")
    labels = labels.fillna("")
    if plain(str(labels.name)) == "melanoma" and labels.map(plain).isin(("", *YES, *NO)).all():
        labels = labels.map(plain).map(IS_MELANOMA).fillna("")
    problem = "has no label, and a blank could mean negative or unknown. Fill it in or delete the row"
    refuse_rows(uri, cells("image"), labels.isin(("", "?", "-")), problem)
    return labels


def _archive_labels(uri: str, columns: dict[str, pd.Series]) -> pd.Series:
    """The ISIC Archive's diagnosis is a tree, filled in as far as it is known."""
    coarse = columns["diagnosis 1"]
    group, fine = (columns.get(f"diagnosis {level}", pd.Series("", coarse.index, str)) for level in (2, 3))
    labels = fine.mask(fine == "", group).mask(group.str.contains("(melanoma)", case=False, regex=False), "melanoma")
    problem = (
        "has no finer diagnosis, so it may or may not be melanoma. Delete the row, or use --columns label=diagnosis_1"
    )
    refuse_rows(uri, coarse, (labels == "") & (coarse != "") & (coarse.str.lower() != "benign"), problem)
    return labels.mask(labels == "", coarse)


def _archive_negatives(sheet: pd.DataFrame, labels: pd.Series) -> frozenset[str]:
    """In the Archive's tree, melanoma is one branch. Only a collision of two tumours may hide one elsewhere."""
    if "diagnosis 1" not in map(plain, sheet):
        return frozenset()
    branches = sheet[[name for name in sheet if plain(name) in ("diagnosis 1", "diagnosis 2")]]
    in_the_tree = branches.iloc[:, -1].str.fullmatch("(?i)benign|.*(proliferations|pigmentations|diseases).*")
    mixed = branches.iloc[:, -1].str.contains("(?i)collision")
    return frozenset(labels[in_the_tree & ~mixed]) - {"melanoma"}


def _with_companion(sheet: pd.DataFrame, uri: str, folder: Folder) -> pd.DataFrame:
    """ISIC 2019 keeps its lesion ids in a second file, without which its lesions would leak between splits."""
    name = posixpath.basename(uri).replace("GroundTruth", "Metadata")
    if (
        "GroundTruth" not in uri
        or "image" not in sheet
        or not (found := folder.named(name))
        or folder.uri(found) == uri
    ):
        return sheet
    extra = read_sheet(folder.uri(found), lambda cells: "image" in cells, "an image column").drop_duplicates("image")
    extra = extra.set_index("image")
    return sheet.join(extra[extra.columns.difference(sheet.columns)], on="image").fillna("")


def _dermoscopic_only(sheet: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    if {"isic_id", "image_type"} <= {*sheet}:
        other = ~sheet.image_type.str.lower().isin(("dermoscopic", ""))
        if other.any() and not other.all():
            notes.append(f"{other.sum():,} images of the export are not dermoscopic, and are not used.")
            return sheet[~other]
    return sheet


def _find_all(folder: Folder, uri: str, names: pd.Series, store_root: str) -> pd.Series:
    packed = names.str.startswith(PACKED)
    found = []
    for row, name in zip(names.index.tolist(), names.mask(packed, "").tolist(), strict=True):
        try:
            found.append((name and folder.find_image(name)) or "")
        except UserError as error:
            raise UserError(f"{uri}, row {row}: {error}") from None
    uris = pd.Series(found, names.index, str)
    return uris.mask(packed, unpack(uri, names, store_root)) if packed.any() else uris


def _split_in_cell(text: str) -> str | None:
    if plain(text) == UNUSED:
        return UNUSED
    return split_alone(text) or None


def _holds_splits(cells: pd.Series) -> bool:
    """Whatever its header says."""
    values = cells[cells != ""].unique()
    return len(values) < 10 and {"train"} < {*map(_split_in_cell, values)}


def _splits(uri: str, cells: pd.Series) -> pd.Series:
    if (cells == "").all():
        return cells
    splits = cells.map({text: _split_in_cell(text) for text in cells.unique()})
    refuse_rows(uri, cells, splits.isna(), f"needs a split: train, validation, test or {UNUSED}")
    return splits


def _concept_labels(uri: str, cells: pd.Series) -> pd.Series:
    words = cells.str.normalize("NFKC").str.casefold().str.replace("/", " ")
    numbers = pd.to_numeric(words.str.replace(",", "."), errors="coerce")
    values = numbers.fillna(words.map(dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0))).astype(float)
    bad = ~values.between(0, 1) & ~words.isin((*BLANK, "?", "unknown"))
    refuse_rows(uri, cells, bad, f"is no label for {cells.name}. Use yes or no, a number from 0 to 1, or a blank")
    return values


def category_cells(cells: pd.Series) -> pd.Series:
    words = cells.str.normalize("NFKC").str.casefold().str.strip()
    return words.mask(words.map(plain).isin((*BLANK, "unknown")), "")


def _subgroup(cells: pd.Series) -> pd.Series:
    words = category_cells(cells)
    if plain(str(cells.name)).split()[0] != "age":
        return words
    ages = pd.to_numeric(words.str.replace(",", "."), errors="coerce")
    bands = pd.cut(ages, [0, 40, 60, np.inf], right=False, labels=["under 40", "40 to 59", "60 and over"])
    return words.mask(ages.notna(), bands.astype(str))


def _without_repeats(uri: str, rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    repeated = rows[rows.image.duplicated(keep=False)]
    for name in (
        rows.columns.difference(["id", "image", "lesion_spelling", "patient_spelling"]) if len(repeated) else ()
    ):
        values = repeated[name].map(plain) if name == "label" else repeated[name]
        if (differs := values.groupby(repeated.image).transform("nunique", dropna=False) > 1).any():
            same = repeated[repeated.image == repeated.image[differs.idxmax()]]
            raise UserError(
                f"{uri}, rows {' and '.join(map(str, same.index))} give {same.id.iloc[0]!r} more than one {name}: "
                f"{some(same[name].unique())}. Keep one row."
            )
    if len(repeated):
        notes.append(f"{rows.image.duplicated().sum():,} repeated rows of the table were counted once.")
    return rows.drop_duplicates("image")
