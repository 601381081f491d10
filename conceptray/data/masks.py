"""Chooses the one source of masks that blacks out every image's background."""

import posixpath
from collections import defaultdict

import pandas as pd

from conceptray.data.manifest import UNUSED, Dataset
from conceptray.data.readers.folder import MASK_SUFFIX, Folder
from conceptray.data.readers.namesakes import Namesakes, stem
from conceptray.io import files
from conceptray.io.arrays import read_arrays
from conceptray.io.errors import UserError, some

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
    folder, images = Folder(root), {*rows.image}
    # Each mask goes by the path that its image would have in this folder.
    masks = defaultdict(list)
    for mask in folder.images:
        if folder.uri(mask) not in images:
            image_name = MASK_SUFFIX.sub("", stem(mask).casefold())
            masks[posixpath.join(posixpath.dirname(mask), f"{image_name}.png")].append(mask)
    namesakes = Namesakes(list(masks))
    found = []
    for image in rows.image:
        closest, _ = namesakes.closest(image)
        candidates = [mask for path in closest for mask in masks[path]]
        if len(candidates) > 1:
            raise UserError(
                f"Can't tell which mask belongs to {image} ({some(candidates)}). Mirror the images' folders."
            )
        found.append(folder.uri(candidates[0]) if candidates else "")
    masks_found = pd.Series(found, rows.index, str)
    if (twice := masks_found.duplicated(keep=False) & (masks_found != "")).any():
        raise UserError(
            f"Can't tell whether {masks_found[twice].iloc[0]} belongs to {some(rows.image[twice], 2)}. "
            "Mirror the images' folders."
        )
    return masks_found
