"""ISIC 2018, Derm7pt and PH2, as their publishers ship them. Each reader returns None for another layout."""

import posixpath
import re

import numpy as np
import pandas as pd

from conceptray.datasets.folder import Folder
from conceptray.datasets.manifest import CONCEPT, SUBGROUP, UNUSED, Dataset
from conceptray.datasets.namesakes import stem
from conceptray.datasets.sheet import read_sheet
from conceptray.datasets.table import one_hot_labels
from conceptray.errors import UserError
from conceptray.naming import plain
from conceptray.store import files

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
    rows = rows[rows.id != ISIC_DRAWING]
    lesions = _sheet(folder, groupings, "image", "lesion id").set_index("image")["lesion id"].str.casefold()
    # Only the input folders count: the same ids name masks and other people's copies elsewhere.
    inputs = {stem(name): name for name in folder.images if "_input/" in name.lower()}
    others = {stem(name): name for name in folder.images}
    rows["image"] = [folder.uri(inputs.get(id_) or others.get(id_) or f"{id_}.jpg") for id_ in rows.id]
    rows["mask"] = [folder.uri(name) if (name := others.get(f"{id_}_segmentation")) else "" for id_ in rows.id]
    return Dataset("isic2018", "isic2018", rows.assign(lesion=rows.id.map(lesions)), notes=notes)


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
    melanoma, nevus = meta.diagnosis.str.startswith("melanoma"), meta.diagnosis.str.contains("nevus")
    rows["label"] = meta.diagnosis.mask(melanoma, "melanoma").mask(nevus, "nevus")
    rows.loc[~(melanoma | nevus), "split"] = UNUSED
    for concept, (column, *values) in DERM7PT_CONCEPTS.items():
        rows[CONCEPT + concept] = meta[plain(column)].isin(values).astype(float)
    for column in meta.columns.intersection(["sex", "elevation"]):
        rows[SUBGROUP + column] = meta[column]
    return Dataset("derm7pt", "derm7pt", rows)


def read_ph2(folder: Folder) -> Dataset | None:
    if name := folder.named("PH2_dataset.txt"):
        lines = files.read(folder.uri(name)).decode("latin-1").splitlines()
        header, *cases = ([cell.strip() for cell in re.split(r"\|+", line)[1:-1]] for line in lines if "||" in line)
        table = pd.DataFrame(cases, columns=[plain(cell) for cell in header])
        ids, melanoma = table.name, table["clinical diagnosis"] == "2"
        colours = {colour: table.colors.str.contains(str(code)) for code, colour in enumerate(PH2_COLOURS, 1)}
    elif name := folder.named("PH2_dataset.xlsx"):
        table = _sheet(folder, name, "image name", "melanoma")
        ids, melanoma = table["image name"], table.melanoma != ""
        colours = {colour: table[plain(colour)] != "" for colour in PH2_COLOURS}
    else:
        return None
    by_stem = {stem(path): folder.uri(path) for path in folder.images}
    rows = pd.DataFrame({"id": ids, "label": np.where(melanoma, "melanoma", "nevus")})
    rows["image"] = [by_stem.get(id_) or folder.uri(f"{id_}.bmp") for id_ in ids]
    rows["mask"] = [by_stem.get(f"{id_}_lesion") or folder.uri(f"{id_}_lesion.bmp") for id_ in ids]
    for concept, (title, *values) in PH2_STRUCTURES.items():
        column = next(column for column in table if column.startswith(title))
        rows[CONCEPT + concept] = table[column].isin(values).astype(float)
    for colour, present in colours.items():
        rows[CONCEPT + colour.replace("Blue gray", "Blue-grey")] = present.astype(float)
    return Dataset("ph2", "ph2", rows)


def _sheet(folder: Folder, name: str, *columns: str) -> pd.DataFrame:
    sheet = read_sheet(folder.uri(name), lambda cells: {*columns} <= {*cells}, " and ".join(columns))
    return sheet.rename(columns=plain)
