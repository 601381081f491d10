"""From a file's bytes to upright RGB pixels, or to a mask."""

import io
import re
import struct
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from conceptray.io import files
from conceptray.io.errors import BadImage, UserError
from conceptray.io.limits import MAX_IMAGE_BYTES, MAX_PIXELS

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
# JPEG can decode at a fraction of full size. Going below this short side costs fidelity.
DRAFT_SIDE = 1600
DEPTHS = (8, 10, 12, 14)
TURNS: dict[object, Image.Transpose] = {  # By EXIF's orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = [TURNS[orientation] for orientation in (5, 6, 7, 8)]

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is stricter.


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    size: tuple[int, int]  # Upright and at full scale, which `image` may not be.
    jpeg_step: float  # The mean quantisation step, lower for better quality; 0 for other formats.
    bits: int = 0  # The depth that the data fill, where it is less than the 16 bits that the file has.


def read_file(location: str) -> bytes:
    if not files.is_file(uri := files.absolute(location)):
        raise UserError(f"{location} is not a file.")
    return files.read(uri, MAX_IMAGE_BYTES)


def decode_image(data: bytes, full_scale: bool = False) -> Decoded:
    with _opened(data, "image") as image:
        turn = _turn(image)
        size = (image.height, image.width) if turn in SIDEWAYS else image.size
        tables = getattr(image, "quantization", None)
        if not full_scale:
            image.draft(None, (DRAFT_SIDE, DRAFT_SIDE))
        pixels, bits = _eight_bits(image, data)
        upright = _to_rgb(pixels) if turn is None else _to_rgb(pixels).transpose(turn)
        return Decoded(upright, size, float(np.mean(tables[min(tables)])) if tables else 0.0, bits)


def decode_mask(data: bytes, decoded: Decoded) -> Image.Image:
    """A 1-bit image that is set on the lesion, at the scale of `decoded.image`."""
    with _opened(data, "mask") as image:
        if (turn := _turn(image)) is not None:
            image = image.transpose(turn)
        if image.size != decoded.size:
            raise BadImage("the mask is {}×{} and its image is {}×{}".format(*image.size, *decoded.size))
        # Palette masks are read by colour: their raw indices may be inverted.
        values = np.asarray(image if image.mode in ("1", "L", "I", "I;16", "I;16B") else _to_rgb(image).convert("L"))
    if not values.any():
        raise BadImage("the mask is empty")
    return Image.fromarray(values > values.max() / 2).resize(decoded.image.size, Image.Resampling.NEAREST)


def black_out(image: Image.Image, mask: Image.Image) -> Image.Image:
    return Image.composite(image, Image.new("RGB", image.size), mask)


@contextmanager
def _opened(data: bytes, what: str) -> Iterator[Image.Image]:
    too_large = BadImage(f"the {what} has more than {MAX_PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        if max(image.size) > 50 * min(image.size):  # Scaling its short side up would exhaust memory.
            raise BadImage(f"the {what} is {image.width}×{image.height}: over 50 times as long as it is wide")
        yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise BadImage(f"the {what} is not a JPEG, PNG, BMP, TIFF or WebP file") from None
    except BadImage, MemoryError:
        raise
    except Exception as error:  # Decoders raise many types on damaged input.
        raise BadImage(f"the {what} is damaged ({error})") from None


def _turn(image: Image.Image) -> Image.Transpose | None:
    """What makes the picture upright. Pillow's own helper also rewrites the other tags, and fails on an odd one."""
    if image.format == "TIFF":  # Pillow turns these as it loads them.
        return None
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    except SyntaxError, ValueError, struct.error:  # Viewers show such a file as it is stored.
        return None


def _eight_bits(image: Image.Image, data: bytes) -> tuple[Image.Image, int]:
    """A sensor's 10, 12 or 14 bits are often saved unscaled in 16. The brightest value tells which."""
    values = np.asarray(image) if image.mode.startswith("I") else _dark_deep_colour(image, data)
    if values is None:
        return image, 0
    bits = next((depth for depth in DEPTHS if values.max() < 2**depth), 0)
    scaled = values / ((2 ** (bits or 16) - 1) / 255)
    return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8)), bits


def _dark_deep_colour(image: Image.Image, data: bytes) -> np.ndarray | None:
    """Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it gives the low one."""
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return None
    again = Image.open(io.BytesIO(data), formats=FORMATS)
    if not re.search(r"RGB\w?;16[BLN]", str(again.tile[0].args)):
        return None
    high = np.asarray(image)[..., :3]
    if high.max() >= 2 ** (DEPTHS[-1] - 8):
        return None
    again.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in again.tile]
    return high.astype(np.uint16) * 256 + np.asarray(again)[..., :3]


def _other_byte_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return _other_byte_order(arguments[0]), *arguments[1:]
    big = arguments.endswith("B") or (arguments.endswith("N") and sys.byteorder == "big")
    return arguments[:-1] + ("L" if big else "B")


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise BadImage("the image has floating-point pixels, whose range is unknown; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")
