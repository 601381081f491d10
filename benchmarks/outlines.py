"""How well the outlines match a dataset's own masks, how often they fail, and what they cost."""

import argparse
import time

import numpy as np

from conceptray.config import Config
from conceptray.data.images.decode import decode_image, decode_mask, read_file
from conceptray.data.images.outline import find_outline
from conceptray.run.opening import open_study
from conceptray.run.resources import pinned


def dice(first: np.ndarray, second: np.ndarray) -> float:
    return float(2 * (first & second).sum() / (first.sum() + second.sum()))


def main(dataset: str, store: str | None, part: str) -> None:
    study = open_study(pinned(Config(dataset=dataset, store=store) if store else Config(dataset=dataset)))
    rows = study.rows if part == "all" else study.rows.iloc[getattr(study.folds[0], part)]
    scores, failed, seconds = [], 0, 0.0
    for image, mask in zip(rows["image"], rows["mask"], strict=True):
        decoded = decode_image(read_file(image))
        started = time.process_time()
        outline = find_outline(decoded.image)
        seconds += time.process_time() - started
        failed += bool(outline.problem)
        if mask:
            drawn = decode_mask(read_file(mask), decoded)
            scores.append(dice(np.asarray(outline.mask(drawn.size)), np.asarray(drawn)))
    print(f"{len(rows):,} images: {failed / len(rows):.1%} failed, {1000 * seconds / len(rows):.1f} ms an image")
    if scores:
        print(f"{len(scores):,} masks: mean Dice {np.mean(scores):.3f}, median {np.median(scores):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--store")
    parser.add_argument("--part", choices=["all", "train", "validation", "test"], default="all")
    main(**vars(parser.parse_args()))
