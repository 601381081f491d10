"""How figures look. Colours are Okabe and Ito's, and each series also has its own marker or dash, for print."""

import io
import warnings
import zlib
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from conceptray.methods.catalogue import METHODS

BLUE, ORANGE, GREEN, RED, SKY, PINK, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#666666"
PALETTE = (BLUE, ORANGE, GREEN, RED, SKY, PINK, GREY)
# The built-in methods keep their looks from run to run. The user's own share the rest, by their names.
LOOKS = dict(zip(METHODS, [(BLUE, "o"), (RED, "^"), (GREY, ""), (GREEN, "s"), (PINK, "D"), (GREY, "x")], strict=False))
OTHER_LOOKS = [(colour, marker) for marker in "vPX*<>" for colour in (ORANGE, SKY, "#000000")]
DASHES = {"baseline": ":", "gpt-cbm": "--"}
SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # A dollar sign in a user's label is only a dollar sign.
    "svg.hashsalt": "conceptray",
    "pdf.fonttype": 42,
}


def styled() -> Any:
    return matplotlib.rc_context(SETTINGS)


def line_style(method: str, strategy: str) -> dict[str, Any]:
    colour, marker = LOOKS.get(method) or OTHER_LOOKS[zlib.crc32(method.encode()) % len(OTHER_LOOKS)]
    return {
        "color": colour,
        "marker": marker,
        "markersize": 3.5,
        "linewidth": 1.3,
        "linestyle": DASHES.get(strategy, "-"),
    }


def encode(figure: Figure, kind: str) -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The page's tables still show such text in full.
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=130)
    return buffer.getvalue()


def shortened(text: str, length: int = 40) -> str:
    return text if len(text) <= length else f"…{text[1 - length :]}"
