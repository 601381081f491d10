"""Layers' input statistics for reduced precision. The pictures are generated, so no dataset affects them."""

import io

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.embedding.towers.resnet import ResNet
from conceptray.embedding.towers.vit import VisionTransformer

PICTURES = 24


def calibrate(tower: VisionTransformer | ResNet, size: int) -> dict[str, Tensor]:
    statistics: dict[str, Tensor] = {}
    pixels = torch.from_numpy(np.stack([np.asarray(picture(seed, size)) for seed in range(PICTURES)]))
    tower(pixels, record=statistics)
    return statistics


def picture(seed: int, size: int) -> Image.Image:
    """Lesions, masked lesions and clutter: the clutter widens the ranges for other kinds of image."""
    rng = np.random.default_rng(seed)
    side = 2 * size
    image, mask = draw_lesion(Traits(*rng.random(4) ** 2, *2 * rng.random(1)), seed, side, side)
    if seed % 3 == 1:
        for radius in np.sort(side * 0.01 / rng.uniform(0.02, 1, 400))[::-1]:
            x, y = rng.uniform(0, side, 2)
            colour = tuple((rng.uniform(0, 255) + rng.normal(0, 2 * seed, 3)).clip(0, 255).astype(int).tolist())
            shape = ImageDraw.Draw(image).ellipse if seed % 2 else ImageDraw.Draw(image).rectangle
            shape((x - radius, y - radius * rng.random(), x + radius, y + radius), colour)
    compressed = io.BytesIO()
    image.filter(ImageFilter.GaussianBlur(2 * rng.random())).save(compressed, "JPEG", quality=int(rng.integers(60, 96)))
    image = Image.open(compressed)
    if seed % 6 == 2:
        image = Image.composite(image, Image.new("RGB", image.size), mask)
    return image.resize((size, size), Image.Resampling.BICUBIC)
