"""Chooses the one source of masks that blacks out every image's background."""

import posixpath
from collections import defaultdict

import pandas as pd

from conceptray.datasets.folder import MASK_SUFFIX, Folder
from conceptray.datasets.manifest import UNUSED, Dataset
from conceptray.datasets.namesakes import stem
from conceptray.errors import UserError, some
from conceptray.store import files
from conceptray.store.outcomes import read_arrays

REMEDY = "Fit a segmenter with `conceptray train-segmenter --dataset D --output F`, and pass --masks F."


def segmenter_in(masks: str) -> str | None:
    return uri if masks not in ("none", "dataset") and files.is_file(uri := files.absolute(masks)) else None


def trained_on(segmenter: str) -> list[str] | None:
    """The keys of a segmenter's training images, if its file records them."""
    recorded = (read_arrays(segmenter) or {}).get("trained_on")
    return None if recorded is None else recorded.tobytes().decode().split()


def assign_masks(dataset: Dataset, masks: str) -> None:
    if masks == "none" or segmenter_in(masks):
        return
    rows = dataset.rows
    blackout = rows["mask"] if masks == "dataset" else _from_folder(rows, files.absolute(masks))
    covered = (blackout != "")[rows.split != UNUSED].groupby(rows.split).any()
    if not covered.all():
        where = f"its {' and '.join(covered.index[~covered])} images" if covered.any() else "any image"
        raise UserError(
            f"--masks {masks} has no masks for {where} in {dataset.name}, and all splits need one source. {REMEDY}"
        )
    rows["blackout"] = blackout
    rows["mask"] = rows["mask"].mask(rows["mask"] == "", blackout)
    rows.loc[(blackout == "") & (rows.failure == ""), "failure"] = "the mask is missing"


def _from_folder(rows: pd.DataFrame, root: str) -> pd.Series:
    if not files.is_folder(root):
        raise UserError(f"--masks {root} does not exist. Give none, dataset, a folder of masks or a segmenter's file.")
    folder = Folder(root)
    images, by_stem, by_place = {*rows.image}, defaultdict(list), defaultdict(list)
    for mask in folder.images:
        if folder.uri(mask) not in images:
            by_stem[name := MASK_SUFFIX.sub("", stem(mask).casefold())].append(mask)
            by_place[posixpath.dirname(mask), name].append(mask)
    stems = rows.image.map(stem).str.casefold()
    found = []
    for image, name, shared in zip(rows.image, stems, stems.duplicated(keep=False), strict=True):
        candidates = by_stem[name]
        if candidates and (shared or len(candidates) > 1):  # Namesakes are told apart by their folders.
            parents = image.split("/")[1:-1]
            mirrored = [
                mask for top in range(len(parents)) for mask in by_place.get(("/".join(parents[top:]), name), [])
            ]
            if len(mirrored) != 1:
                raise UserError(
                    f"Can't tell which mask belongs to {image} ({some(candidates)}). Mirror the images' folders."
                )
            candidates = mirrored
        found.append(folder.uri(candidates[0]) if candidates else "")
    return pd.Series(found, rows.index, str)
