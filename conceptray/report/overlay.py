"""Draws a lesion's outline and a concept's map over its image."""

import base64
import io

import numpy as np
from PIL import Image
from scipy.ndimage import binary_erosion

SIDE = 480
OUTLINE_COLOUR, MAP_COLOUR = (0, 255, 255), (0, 255, 60)  # Neither occurs in skin.


def overlay(image: Image.Image, lesion: np.ndarray | None, heat: np.ndarray | None = None) -> Image.Image:
    """The map tints the places that raise its concept most, and leaves the rest of the lesion clear."""
    image = image.copy()
    image.thumbnail((SIDE, SIDE))
    pixels = np.array(image, float)
    if heat is not None:
        heat = np.asarray(Image.fromarray(heat.astype(np.float32)).resize(image.size))
        strength = (2 * heat / max(heat.max(), 1e-9) - 1).clip(0, 1)
        pixels += 0.45 * np.sqrt(strength)[..., None] * (MAP_COLOUR - pixels)
    if lesion is not None:
        inside = np.asarray(Image.fromarray(lesion).resize(image.size, Image.Resampling.NEAREST))
        pixels[inside & ~binary_erosion(inside, iterations=2)] = OUTLINE_COLOUR
    return Image.fromarray(
        pixels.round().astype(np.uint8)
    )  # A new image, without the EXIF data that can name a patient.


def thumbnail(image: Image.Image, side: int = 360) -> str:
    image.thumbnail((side, side))
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(buffer.getvalue()).decode()
