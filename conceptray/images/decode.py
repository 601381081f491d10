"""From a file's bytes to upright RGB pixels, or to a mask."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from conceptray.errors import BadImage
from conceptray.limits import MAX_PIXELS

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
# JPEG can decode at a fraction of full size. Going below this short side costs fidelity.
DRAFT_SIDE = 1600

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is stricter.


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    size: tuple[int, int]  # Upright and at full scale, which `image` may not be.
    jpeg_step: float  # The mean quantisation step, lower for better quality; 0 for other formats.


def decode_image(data: bytes, full_scale: bool = False) -> Decoded:
    with _opened(data, "image") as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) and image.format != "TIFF"
        size = (image.height, image.width) if turned else image.size
        tables = getattr(image, "quantization", None)
        if not full_scale:
            image.draft(None, (DRAFT_SIDE, DRAFT_SIDE))
        ImageOps.exif_transpose(image, in_place=True)
        return Decoded(_to_rgb(image), size, float(np.mean(tables[min(tables)])) if tables else 0.0)


def decode_mask(data: bytes, decoded: Decoded) -> Image.Image:
    """A 1-bit image that is set on the lesion, at the scale of `decoded.image`."""
    with _opened(data, "mask") as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.size != decoded.size:
            raise BadImage("the mask is {}×{} and its image is {}×{}".format(*image.size, *decoded.size))
        # Palette masks are read by colour: their raw indices may be inverted.
        values = np.asarray(image if image.mode in ("1", "L", "I", "I;16") else _to_rgb(image).convert("L"))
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
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # Decoders raise many types on damaged input.
        raise BadImage(f"the {what} is damaged ({error})") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise BadImage("the image has floating-point pixels, whose range is unknown; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip these at 255.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")
