"""Draws synthetic lesions whose properties are known."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw


@dataclass(frozen=True)
class Traits:
    """How strongly each property is drawn, from 0 to 1."""

    asymmetry: float = 0.0
    ragged_border: float = 0.0
    blue: float = 0.0
    black: float = 0.0
    size: float = 0.5


def draw_lesion(traits: Traits, seed: int, width: int = 320, height: int = 240) -> tuple[Image.Image, Image.Image]:
    """Return an image and its mask. The seed fixes all but the traits, so one trait can be changed alone."""
    rng = np.random.default_rng(seed)

    def noise(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((cells, cells), dtype=np.float32))
        return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))

    def paint(colour: np.ndarray | tuple[int, int, int], opacity: np.ndarray) -> None:
        canvas[:] += (np.asarray(colour, np.float32) - canvas) * opacity.clip(0, 1)[..., None]

    rows, columns = np.mgrid[:height, :width].astype(np.float32)
    x = (columns - width * rng.uniform(0.47, 0.53)) / height
    y = (rows - height * rng.uniform(0.47, 0.53)) / height
    angle = np.arctan2(y, x) - np.float32(rng.uniform(0, 2 * np.pi))
    lobes = 0.28 * np.sin(3 * angle) + 0.16 * np.cos(2 * angle + 0.9)
    notches = sum(np.sin(waves * angle + rng.uniform(0, 2 * np.pi)) for waves in (11, 14, 19))
    outline = (0.2 + 0.14 * traits.size) * (1 + traits.asymmetry * lobes + 0.06 * traits.ragged_border * notches)
    depth = 1 - np.hypot(x, y) / outline
    inside = (depth * 12 + 0.5).clip(0, 1)

    skin = np.array([222, 172, 156]) * rng.uniform(0.85, 1.1) + rng.normal(0, 7, 3)
    canvas = np.full((height, width, 3), skin, np.float32)
    paint(np.array([146, 94, 60]) * rng.uniform(0.85, 1.15), inside * (0.75 + 0.3 * depth + 0.08 * noise(24)))
    paint((105, 62, 40), inside * 0.4 * np.exp(-8 * noise(60) ** 2))
    for strength, colour, side in ((traits.blue, (88, 112, 150), 1), (traits.black, (26, 21, 22), -1)):
        reach = 0.5 * outline * strength
        distance = np.hypot(x - side * 0.4 * outline, y) * (1 + 0.15 * noise(14))
        paint(colour, inside * (reach - distance) * 40)
    canvas += (3 * noise(9) + 3 * noise(110))[..., None]

    image = Image.fromarray(canvas.clip(0, 255).astype(np.uint8))
    for _ in range(rng.integers(0, 3)):
        x0, y0 = rng.uniform(-1, 0.3, 2) * width
        start = rng.uniform(0, 360)
        ImageDraw.Draw(image).arc((x0, y0, x0 + 1.6 * width, y0 + 1.4 * width), start, start + 120, (70, 50, 42))
    return image, Image.fromarray(depth > 0)
