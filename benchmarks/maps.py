"""Whether a map lies on its concept: its AUC over the lesion's pixels, beside a centred blob's and a shuffled map's.

`demo RUN` draws blue and black areas. `ph2 RUN FOLDER` uses the colour regions that PH2's dermatologist drew.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import center_of_mass

import conceptray
from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.evaluation.metrics import auc

Region = tuple[Path, str, np.ndarray, np.ndarray]  # An image, a concept, where that concept is, and the lesion.
PH2_COLOURS = {1: "White", 2: "Red", 3: "Light brown", 4: "Dark brown", 5: "Blue-grey", 6: "Black"}
TILES = 8


def drawn_regions(folder: Path, count: int) -> Iterator[Region]:
    for seed in range(10_000, 10_000 + count):
        traits = Traits(*np.random.default_rng(seed).uniform(0.6, 1, 5))
        image, mask = draw_lesion(traits, seed)
        image.save(path := folder / f"{seed}.jpg", quality=90)
        for trait, concept in (("blue", "Blue area"), ("black", "Black area")):
            without = draw_lesion(replace(traits, **{trait: 0}), seed)[0]
            changed = np.abs(np.asarray(image, int) - np.asarray(without)).sum(-1) > 40
            yield path, concept, changed, np.asarray(mask)


def ph2_regions(folder: Path) -> Iterator[Region]:
    for path in sorted(folder.rglob("*_roi/*_Label[1-6].bmp")):
        case = path.parents[1]
        (image,), (lesion,) = case.glob("*_Dermoscopic_Image/*.bmp"), case.glob("*_lesion/*.bmp")
        region, inside = (np.asarray(Image.open(own).convert("L")) > 0 for own in (path, lesion))
        yield image, PH2_COLOURS[int(path.stem[-1])], region, inside


def shuffled(heat: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same values, with the map's tiles in another order."""
    tiles = np.asarray(Image.fromarray(heat.astype(np.float32)).resize((TILES, TILES), Image.Resampling.BOX))
    mixed = Image.fromarray(rng.permutation(tiles.ravel()).reshape(TILES, TILES))
    return np.asarray(mixed.resize(heat.shape[::-1], Image.Resampling.BILINEAR))


def compare(run: str, regions: Iterator[Region]) -> pd.DataFrame:
    model, rng, rows = conceptray.load(run), np.random.default_rng(0), []
    for image, concept, region, lesion in regions:
        try:
            heat = model.explain(image).where(concept)
        except conceptray.UserError:  # The model has no such concept.
            continue
        down, across = np.indices(lesion.shape) - np.reshape(center_of_mass(lesion), (2, 1, 1))
        maps = {"map": heat, "centred blob": -np.hypot(down, across), "shuffled": shuffled(heat, rng)}
        rows.append({"concept": concept} | {name: auc(region[lesion], own[lesion]) for name, own in maps.items()})
    return pd.DataFrame(rows).dropna()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["demo", "ph2"])
    parser.add_argument("run")
    parser.add_argument("folder", type=Path, nargs="?")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        table = compare(
            options.run, drawn_regions(Path(work), 30) if options.case == "demo" else ph2_regions(options.folder)
        )
    by_concept = table.groupby("concept")
    print(by_concept.mean().assign(regions=by_concept.size()).round(3))
    print(table.drop(columns="concept").mean().round(3).to_string())
