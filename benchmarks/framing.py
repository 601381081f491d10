"""Of the test melanomas that a run's model finds, the share that it clears once the picture is reframed or turned."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import conceptray

Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def at_the_edge(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Twice as wide as high. The new part is the picture's own margin of skin, mirrored again and again."""
    pixels = np.asarray(image)[:, :: rng.choice([1, -1])]
    margin = pixels[:, -image.width // 12 :]
    skin = np.pad(margin, ((0, 0), (0, 2 * image.height), (0, 0)), "symmetric")[:, margin.shape[1] :]
    return Image.fromarray(np.hstack([pixels[:, image.width // 12 :], skin])[:, : 2 * image.height])


CHANGES: dict[str, Change] = {
    "at the edge of a wide frame": at_the_edge,
    "a quarter turn or a flip": lambda image, rng: image.transpose(Image.Transpose(rng.integers(7))),
    "any angle": lambda image, rng: image.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC, expand=True),
}


def main(run: str, images: Path) -> None:
    model, rng = conceptray.load(run), np.random.default_rng(0)
    stored = conceptray.open_run(run).predictions
    found = stored[(stored.trial == model.card.trial) & (stored.split == "test")].query("label == 1 and predicted == 1")
    paths = {path.stem: path for path in images.rglob("*.jpg")}
    for kind, change in CHANGES.items():
        with tempfile.TemporaryDirectory() as folder:
            for stem in (Path(name).stem for name in found.id):
                change(Image.open(paths[stem]), rng).save(f"{folder}/{stem}.png", compress_level=1)
            predicted: pd.Series = model.score(folder, store=f"{folder}/.store").predicted
        cleared, undecided = (predicted == 0).sum(), predicted.isna().sum()
        print(f"{kind}: of {len(found)}, {cleared} cleared and {undecided} with no decision")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("images", type=Path, help="a folder that holds the run's test images")
    main(**vars(parser.parse_args()))
