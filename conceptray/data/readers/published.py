"""ISIC 2018, Derm7pt and PH2, as their publishers ship them. Each reader returns None for another layout."""

import posixpath
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from conceptray.data.diagnoses import is_melanoma, is_other_diagnosis
from conceptray.data.manifest import CONCEPT, SUBGROUP, UNUSED, Dataset, columns_of
from conceptray.data.readers.folder import Folder
from conceptray.data.readers.namesakes import stem
from conceptray.data.readers.sheet import read_sheet
from conceptray.data.readers.table import one_hot_labels
from conceptray.io import files
from conceptray.io.errors import UserError, some
from conceptray.io.naming import plain

ISIC_DRAWING = "ISIC_0035068"
DERM7PT_CONCEPTS = {
    # The seven-point checklist.
    "Atypical network": ("pigment_network", "atypical"),
    "Irregular streaks": ("streaks", "irregular"),
    "Irregular pigmentation": ("pigmentation", "diffuse irregular", "localized irregular"),
    "Regression": ("regression_structures", "blue areas", "white areas", "combinations"),
    "Irregular dots": ("dots_and_globules", "irregular"),
    "Blue-whitish veil": ("blue_whitish_veil", "present"),
    "Irregular vessels": ("vascular_structures", "dotted", "linear irregular"),
    # The other findings that the same experts recorded.
    "Typical network": ("pigment_network", "typical"),
    "Regular streaks": ("streaks", "regular"),
    "Regular pigmentation": ("pigmentation", "diffuse regular", "localized regular"),
    "Regular dots": ("dots_and_globules", "regular"),
    "Blue regression": ("regression_structures", "blue areas", "combinations"),
    "White regression": ("regression_structures", "white areas", "combinations"),
    "Vessels within regression": ("vascular_structures", "within regression"),
    "Arborizing vessels": ("vascular_structures", "arborizing"),
    "Comma vessels": ("vascular_structures", "comma"),
}
# Values that mark none of those concepts. Any value not named here or above is unknown, which is not absent.
DERM7PT_OTHER_VALUES = ("absent", "hairpin", "wreath")
PH2_OTHER_VALUES = ("A", "T", "0")
PH2_DIAGNOSES = {"0": "nevus", "1": "nevus", "2": "melanoma"}
PH2_STRUCTURES = {
    "Atypical network": ("pigment network", "AT"),
    "Irregular dots": ("dots globules", "AT"),
    "Regular dots": ("dots globules", "T"),
    "Streaks": ("streaks", "P"),
    "Regression": ("regression areas", "P"),
    "Blue-whitish veil": ("blue whitish veil", "P"),
    "Asymmetry": ("asymmetry", "2"),
    "Some asymmetry": ("asymmetry", "1", "2"),
}
PH2_COLOURS = ("White", "Red", "Light brown", "Dark brown", "Blue gray", "Black")


def read_isic2018(folder: Folder) -> Dataset | None:
    parts = []
    for split, title in (("train", "Training"), ("validation", "Validation"), ("test", "Test")):
        if name := folder.named(f"ISIC2018_Task3_{title}_GroundTruth.csv"):
            sheet = _sheet(folder, name, "image", "mel")
            labels = one_hot_labels(folder.uri(name), sheet.drop(columns="image"))
            parts.append(pd.DataFrame({"id": sheet.image, "label": labels, "split": split}))
    if not parts:
        return None
    if not (groupings := folder.named("ISIC2018_Task3_Training_LesionGroupings.csv")):
        raise UserError(
            f"{folder.root} lacks ISIC2018_Task3_Training_LesionGroupings.csv, without which one lesion would land in "
            "several splits. Get it from the challenge's download page."
        )
    rows = pd.concat(parts, ignore_index=True)
    notes = [f"{ISIC_DRAWING} is a drawing, not a lesion, and is not used."] if (rows.id == ISIC_DRAWING).any() else []
    excluded = {"a drawing, not a lesion": 1} if notes else {}
    rows = rows[rows.id != ISIC_DRAWING]
    lesions = _sheet(folder, groupings, "image", "lesion id").set_index("image")["lesion id"].str.casefold()
    # Only the input folders count: the same ids name masks and other people's copies elsewhere.
    inputs = {stem(name): name for name in folder.images if "_input/" in name.lower()}
    others = {stem(name): name for name in folder.images}
    rows["image"] = [folder.uri(inputs.get(id_) or others.get(id_) or f"{id_}.jpg") for id_ in rows.id]
    rows["mask"] = [folder.uri(name) if (name := others.get(f"{id_}_segmentation")) else "" for id_ in rows.id]
    return Dataset("isic2018", "isic2018", rows.assign(lesion=rows.id.map(lesions)), notes=notes, excluded=excluded)


def read_derm7pt(folder: Folder) -> Dataset | None:
    if not (name := folder.named("meta/meta.csv")):
        return None
    root = posixpath.dirname(posixpath.dirname(name))
    meta = _sheet(folder, name, "derm", "diagnosis").reset_index(drop=True)
    by_path = {path.lower(): path for path in folder.images}
    paths = [posixpath.join(root, "images", path) for path in meta.derm]
    rows = pd.DataFrame({"id": meta.derm.map(stem), "image": [folder.uri(by_path.get(p.lower(), p)) for p in paths]})
    for split, title in (("train", "train"), ("validation", "valid"), ("test", "test")):
        indexes = _sheet(folder, posixpath.join(root, "meta", f"{title}_indexes.csv"), "indexes").indexes
        rows.loc[indexes.astype(int), "split"] = split
    melanoma = meta.diagnosis.map(is_melanoma)
    nevus = meta.diagnosis.map(is_other_diagnosis) & meta.diagnosis.str.contains("nevus", case=False)
    rows["label"] = meta.diagnosis.mask(melanoma, "melanoma").mask(nevus, "nevus")
    rows.loc[~(melanoma | nevus), "split"] = UNUSED
    rows = rows.join(_concept_labels(meta, DERM7PT_CONCEPTS, DERM7PT_OTHER_VALUES))
    for column in meta.columns.intersection(["sex", "elevation"]):
        rows[SUBGROUP + column] = meta[column]
    return Dataset("derm7pt", "derm7pt", rows, notes=_notes_on_unknown(rows, "Derm7pt"))


def read_ph2(folder: Folder) -> Dataset | None:
    if name := folder.named("PH2_dataset.txt"):
        lines = files.read(folder.uri(name)).decode("latin-1").splitlines()
        header, *cases = ([cell.strip() for cell in re.split(r"\|+", line)[1:-1]] for line in lines if "||" in line)
        table = pd.DataFrame(cases, columns=[plain(cell) for cell in header])
        ids, labels = table.name, table["clinical diagnosis"].map(PH2_DIAGNOSES)
        colours = pd.DataFrame({c: table.colors.str.contains(str(code)) for code, c in enumerate(PH2_COLOURS, 1)})
        colours_known = table.colors.str.fullmatch(r"[1-6][1-6\s]*")
    elif name := folder.named("PH2_dataset.xlsx"):
        table = _sheet(folder, name, "image name", "melanoma")
        ids, labels = table["image name"], _ticked_diagnosis(table)
        marks = pd.DataFrame({colour: table[plain(colour)].str.upper() for colour in PH2_COLOURS})
        colours = marks == "X"
        colours_known = colours.any(axis=1) & marks.isin(("X", "")).all(axis=1)
    else:
        return None
    if labels.isna().any():
        raise UserError(f"{folder.uri(name)} gives {some(ids[labels.isna()])} no clinical diagnosis, or more than one.")
    by_stem = {stem(path): folder.uri(path) for path in folder.images}
    rows = pd.DataFrame({"id": ids, "label": labels})
    rows["image"] = [by_stem.get(id_) or folder.uri(f"{id_}.bmp") for id_ in ids]
    rows["mask"] = [by_stem.get(f"{id_}_lesion") or folder.uri(f"{id_}_lesion.bmp") for id_ in ids]
    rows = rows.join(_concept_labels(table, PH2_STRUCTURES, PH2_OTHER_VALUES))
    for colour, present in colours.items():
        rows[CONCEPT + str(colour).replace("Blue gray", "Blue-grey")] = present.astype(float).where(colours_known)
    return Dataset("ph2", "ph2", rows, notes=_notes_on_unknown(rows, "PH2"))


def _ticked_diagnosis(table: pd.DataFrame) -> pd.Series:
    """Without the nevi's columns, an empty melanoma cell is all that marks one."""
    melanoma, nevi = table.melanoma.str.upper(), table.filter(like="nevus")
    nevus = (nevi != "").any(axis=1) if nevi.shape[1] else melanoma == ""
    labels = pd.Series(np.where(nevus, "nevus", "melanoma"), table.index)
    return labels.where(melanoma == np.where(nevus, "", "X"))


def _concept_labels(
    table: pd.DataFrame, concepts: Mapping[str, tuple[str, ...]], others: tuple[str, ...]
) -> pd.DataFrame:
    """`concepts` gives the start of each one's header, and the values that mean present."""
    labels = {}
    for concept, (title, *present) in concepts.items():
        cells = table[next(column for column in table if column.startswith(plain(title)))].map(plain)
        named = [value for own_title, *values in concepts.values() if own_title == title for value in values]
        known = cells.isin(map(plain, [*named, *others]))
        labels[CONCEPT + concept] = cells.isin(map(plain, present)).astype(float).where(known)
    return pd.DataFrame(labels)


def _notes_on_unknown(rows: pd.DataFrame, name: str) -> list[str]:
    unknown = rows.id[columns_of(rows, CONCEPT).isna().any(axis=1)]
    if unknown.empty:
        return []
    return [f"{name}'s table has blank or unknown concept values for {some(unknown)}. They are left unlabelled."]


def _sheet(folder: Folder, name: str, *columns: str) -> pd.DataFrame:
    sheet = read_sheet(folder.uri(name), lambda cells: {*columns} <= {*cells}, " and ".join(columns))
    return sheet.rename(columns=plain)
