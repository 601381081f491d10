"""Chooses the one source of masks that blacks out every image's background."""

import pandas as pd

from conceptray.datasets.folder import Folder, stem
from conceptray.datasets.manifest import UNUSED, Dataset
from conceptray.errors import UserError, some
from conceptray.store import files

REMEDY = "Fit a segmenter with `conceptray train-segmenter --dataset D --output F`, and pass --masks F."


def segmenter_in(masks: str) -> str | None:
    return uri if masks not in ("none", "dataset") and files.is_file(uri := files.absolute(masks)) else None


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
    by_stem = folder.masks_by_stem()
    stems = rows.image.map(stem).str.casefold()
    found = []
    for image, name, shared in zip(rows.image, stems, stems.duplicated(keep=False), strict=True):
        candidates = [mask for mask in by_stem.get(name, []) if folder.uri(mask) != image]
        if shared or len(candidates) > 1:  # Namesakes are told apart by their folders.
            mirrored = [
                m for m in candidates if "/" in m and image.rpartition("/")[0].endswith("/" + m.rpartition("/")[0])
            ]
            if candidates and len(mirrored) != 1:
                raise UserError(
                    f"Can't tell which mask belongs to {image} ({some(candidates)}). Mirror the images' folders."
                )
            candidates = mirrored
        found.append(folder.uri(candidates[0]) if candidates else "")
    return pd.Series(found, rows.index, str)
