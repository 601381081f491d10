"""What the duplicate search finds in a folder of JPEGs: planted copies, and pairs that a shared surround creates.

With --rows, the search is timed again among that many signatures, padded with made-up ones whose landmark codes have
the covariance of the real ones.
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from conceptray.data.images.matching import matching_pairs
from conceptray.data.images.signature import LANDMARKS, RECORD, signature

Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def mirror(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.transpose(Image.Transpose(rng.choice([0, 1, 5, 6])))


def quarter_turn(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.rotate(90 * rng.integers(1, 4), expand=True)


def crop(image: Image.Image, kept: tuple[float, float], offset: np.ndarray) -> Image.Image:
    size = np.multiply(image.size, kept)
    corner = (image.size - size) * offset
    return image.crop((*corner, *(corner + size)))


def squash(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.resize((224, 224))


def combine(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    cropped = crop(image, (0.9, 0.9), rng.random(2))
    return squash(cropped.transpose(Image.Transpose(rng.integers(7))), rng)


def turn(image: Image.Image, rng: np.random.Generator, expand: bool = False) -> Image.Image:
    fill = str(rng.choice(["black", "white", "grey"]))
    return image.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR, expand, fillcolor=fill)


def letterbox(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.pad(image, (max(image.size),) * 2, color=str(rng.choice(["black", "white"])))


def ring(image: Image.Image, radius: float, softness: float = 0.002, shift: float = 0) -> Image.Image:
    """Lengths are fractions of the short side."""
    y, x = np.ogrid[: image.height, : image.width]
    distance = np.hypot(x - image.width / 2 - shift * min(image.size), y - image.height / 2) / min(image.size)
    light = np.clip((radius - distance) / softness + 0.5, 0, 1)
    return Image.composite(image, Image.new(image.mode, image.size), Image.fromarray((255 * light).astype(np.uint8)))


def recode(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    scale = min(1, rng.uniform(224, 600) / max(image.size))
    resized = image.resize((round(image.width * scale), round(image.height * scale)))
    resized.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 91)))
    return Image.open(buffer)


COPIES: dict[str, Change] = {
    "resized only": lambda image, rng: image,
    "squashed to a square": squash,
    "mirrored": mirror,
    "quarter turns": quarter_turn,
    "a tenth of the area cropped": lambda image, rng: crop(image, (0.9**0.5, 0.9**0.5), rng.random(2)),
    "a tenth cropped from one side": lambda image, rng: crop(image, rng.permutation([0.9, 1]), rng.integers(2, size=2)),
    "a tenth of both sides, central": lambda image, rng: crop(image, (0.9, 0.9), np.full(2, 0.5)),
    "a tenth of both sides, corner": lambda image, rng: crop(image, (0.9, 0.9), rng.integers(2, size=2)),
    "a tenth of both sides, anywhere": lambda image, rng: crop(image, (0.9, 0.9), rng.random(2)),
    "cropped, flipped and squashed": combine,
    "turned by any angle": turn,
    "turned on a larger canvas": lambda image, rng: turn(image, rng, expand=True),
    "letterboxed": letterbox,
}
SURROUNDS: dict[str, Change] = {
    "black ring": lambda image, rng: ring(image, 0.47),
    "small ring": lambda image, rng: ring(image, 0.3),
    "soft ring": lambda image, rng: ring(image, 0.45, softness=0.15),
    "off-centre ring": lambda image, rng: ring(image, 0.5, softness=0.03, shift=0.15),
    "vignette": lambda image, rng: ring(image, 0.7, softness=0.5),
    "bars": letterbox,
    "filled corners": lambda image, rng: image.rotate(30, fillcolor=str(rng.choice(["black", "white", "grey"]))),
}


def signatures_of(paths: list[Path], change: Change) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.stack([signature(change(Image.open(path).convert("RGB"), rng)) for path in paths])


def pairs_among(*signatures: np.ndarray) -> set[tuple[int, int]]:
    return {(first, second) for first, second in matching_pairs(np.concatenate(signatures)).tolist()}


def recall(pairs: set[tuple[int, int]], sources: np.ndarray, first_copy: int) -> float:
    return float(np.mean([(source, row) in pairs for row, source in enumerate(sources.tolist(), first_copy)]))


def made_up(real: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    records = real.view(RECORD)[:, 0]
    codes = np.concatenate([records["even"], records["odd"]], axis=2).reshape(-1, 4)
    signs = np.unpackbits(codes.view(np.uint8), axis=1) * 2.0 - 1
    # Normal variables with these correlations have signs with the real ones.
    variances, directions = np.linalg.eigh(np.sin(np.pi / 2 * signs.T @ signs / len(signs)))
    mixing = (directions * np.sqrt(variances.clip(0))).T.astype(np.float32)
    made = records[rng.integers(len(records), size=count)]
    for part in np.array_split(made, 1 + count // 10_000):
        normal = rng.standard_normal((len(part) * LANDMARKS, len(mixing)), np.float32) @ mixing
        words = np.packbits(normal > 0, axis=1).view(np.uint64).reshape(-1, LANDMARKS, 4)
        part["even"], part["odd"] = words[..., :2], words[..., 2:]
        part["texture"] = part["texture"][:, rng.permutation(part["texture"].shape[1])]
    return made.view(np.uint8).reshape(count, RECORD.itemsize)


def main(folder: Path, copies: int, surrounded: int, rows: list[int]) -> None:
    paths, rng = sorted(folder.rglob("*.jpg")), np.random.default_rng(0)
    originals = signatures_of(paths, lambda image, rng: image)
    known = pairs_among(originals)
    print(f"{len(paths):,} images: {len(known)} pairs", flush=True)

    planted = {}
    for kind, change in COPIES.items():
        sources = rng.permutation(len(paths))[:copies]
        copied = signatures_of([paths[row] for row in sources], lambda image, rng, f=change: recode(f(image, rng), rng))
        planted[kind] = sources, copied
        print(f"{kind}: {recall(pairs_among(originals, copied), sources, len(paths)):.1%} found", flush=True)

    for kind, change in SURROUNDS.items():
        added = pairs_among(signatures_of(paths[:surrounded], change)) - known
        print(f"{kind} adds {[(paths[first].stem, paths[second].stem) for first, second in added]}", flush=True)

    for count in rows:
        kinds = ["mirrored", "cropped, flipped and squashed", "turned by any angle"]
        real = np.concatenate([originals, *(planted[kind][1] for kind in kinds)])
        signatures = np.concatenate([real, made_up(originals, max(count - len(real), 0), rng)])
        started = time.perf_counter()
        pairs = pairs_among(signatures)
        print(f"{len(signatures):,} rows: {time.perf_counter() - started:.1f} s")
        for number, kind in enumerate(kinds):
            sources = planted[kind][0]
            print(f"  {kind}: {recall(pairs, sources, len(paths) + number * len(sources)):.1%} found", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, default=300, help="how many of each kind are planted")
    parser.add_argument("--surrounded", type=int, default=2000, help="how many images are given each surround")
    parser.add_argument("--rows", type=int, nargs="*", default=[])
    main(**vars(parser.parse_args()))
