import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image
from support import encoded

from conceptray.data.images.decode import decode_image, decode_mask
from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.data.images.measure import measure
from conceptray.io.errors import BadImage

IMAGE, MASK = draw_lesion(Traits(asymmetry=1), 0)
GREY = IMAGE.convert("L")


def turned(kind):
    (exif := Image.Exif())[0x0112] = 6
    return encoded(IMAGE.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)


def with_odd_exif(entries):
    return encoded(IMAGE.transpose(Image.Transpose.ROTATE_90), exif=b"Exif\0\0MM\0*\0\0\0\x08" + bytes.fromhex(entries))


def deep(image, bits):
    return (np.asarray(image) * ((2**bits - 1) / 255)).round().astype(np.uint16)


def colour_png(values):
    """Pillow can't write 16-bit colour."""
    header = struct.pack(">IIBBBBB", *IMAGE.size, 16, 2, 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in values))
    chunks = (b"IHDR" + header, b"IDAT" + lines, b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_sensors_bits_inside_sixteen(bits):
    grey = Image.fromarray(deep(GREY, bits))
    for data, expected in (
        (encoded(grey), GREY),
        (encoded(grey, "TIFF"), GREY),
        (colour_png(deep(IMAGE, bits)), IMAGE),
    ):
        decoded = decode_image(data)
        np.testing.assert_array_equal(decoded.image, expected.convert("RGB"))
        assert decoded.bits == bits % 16


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (with_odd_exif("0002 0112 0003 00000001 0006 0000 011a 0002 00000003 3732 0000 00000000"), IMAGE),
        (encoded(IMAGE, exif=b"Exif\0\0garbage!"), IMAGE),
        (turned("PNG"), IMAGE),
        (turned("TIFF"), IMAGE),
        (encoded(IMAGE.convert("RGBA")), IMAGE),
        (encoded(IMAGE.convert("CMYK"), "TIFF"), IMAGE),
        (encoded(IMAGE, "BMP"), IMAGE),
        (encoded(IMAGE.quantize()), IMAGE.quantize()),
        (encoded(GREY), GREY),
    ],
    ids=["odd tag", "broken exif", "turned", "turned tiff", "alpha", "cmyk", "bmp", "palette", "grey"],
)
def test_variants_give_the_clean_pixels(data, expected):
    decoded = decode_image(data)
    assert decoded.size == IMAGE.size
    np.testing.assert_array_equal(decoded.image, expected.convert("RGB"))


@pytest.mark.parametrize(
    "data", [b"", b"<html>", encoded(IMAGE, "JPEG")[:2000], encoded(Image.new("L", (9000, 2)))], ids=len
)
def test_unusable_files_are_named(data):
    with pytest.raises(BadImage):
        decode_image(data)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_a_decompression_bomb_is_refused_under_a_memory_cap(tmp_path, side):
    data = bytearray(encoded(Image.new("RGB", (8, 8))))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    code = (
        "import resource, sys, psutil; from conceptray.data.images.decode import decode_image;"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 50_000_000,) * 2);"
        "decode_image(sys.stdin.buffer.read())"
    )
    assert (
        b"more than 80,000,000 pixels"
        in subprocess.run([sys.executable, "-c", code], input=data, capture_output=True).stderr
    )


def test_masks_in_every_encoding_and_bad_ones():
    decoded, inside = decode_image(encoded(IMAGE)), np.asarray(MASK)
    inverted = Image.fromarray((~inside).astype(np.uint8))
    inverted.putpalette([255, 255, 255, 0, 0, 0])
    for mask in (MASK, MASK.convert("RGB"), inverted, Image.fromarray(inside.astype(np.uint8))):
        np.testing.assert_array_equal(decode_mask(encoded(mask), decoded), inside)
    for mask, message in ((Image.new("L", MASK.size), "empty"), (MASK.resize((32, 24)), "32×24")):
        with pytest.raises(BadImage, match=message):
            decode_mask(encoded(mask), decoded)


@pytest.mark.parametrize(
    ("trait", "name"),
    [
        ("asymmetry", "Asymmetric shape"),
        ("ragged_border", "Irregular border"),
        ("blue", "Blue-grey"),
        ("black", "Black"),
        ("size", "Large size"),
    ],
)
def test_measurements_follow_the_drawn_property(trait, name):
    for seed in range(3):
        low, high = (measure(*draw_lesion(Traits(**{trait: value}), seed))[name] for value in (0, 1))
        assert high > low + 0.03


def test_a_mask_of_the_whole_image_can_be_measured():
    assert np.isfinite(list(measure(Image.new("RGB", (64, 48)), Image.new("1", (64, 48), 1)).values())).all()
