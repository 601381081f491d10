"""The paper's Figure 4: an image beside its concepts' signed contributions."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from conceptray.data.images.decode import decode_image, read_file
from conceptray.data.readers.namesakes import stem
from conceptray.io import files
from conceptray.io.naming import digest, slug
from conceptray.methods.vocabulary import MEASURED
from conceptray.report.explanation import Explanation
from conceptray.report.overlay import overlay
from conceptray.report.style import BLUE, RED, encode, shortened, styled

SHOWN, MAPS = 14, 3


def bars(case: dict[str, Any], shown: int = SHOWN) -> list[tuple[str, float, bool]]:
    """The label, contribution and standing of the largest contributions. A last bar sums the rest."""
    ranked = sorted(case["concepts"], key=lambda concept: (not concept["corrected"], -abs(concept["contribution"])))
    found = [(label(concept), concept["contribution"], concept["validated"]) for concept in ranked[:shown]]
    if rest := ranked[shown:]:
        unproven = sum(not concept["validated"] for concept in rest)
        name = f"{len(rest)} other concepts" + (f" [{unproven} not validated]" if unproven else "")
        found.append((name, sum(concept["contribution"] for concept in rest), not unproven))
    return found


def label(concept: dict[str, Any]) -> str:
    marks = (" [corrected]" if concept["corrected"] else "") + ("" if concept["validated"] else " [not validated]")
    value = concept.get("text") or f"{concept['value']:.2f}"
    return f"{shortened(concept['concept'], 48)} = {shortened(value)}{marks}"


def save_explanation(explanation: Explanation, folder: str) -> str:
    """Write it as JSON and as a picture. Returns the picture's location."""
    case = explanation.to_dict()
    # The suffix keeps namesakes, other models and corrections from overwriting one another.
    name = files.join(folder, f"{slug(stem(explanation.image))}-{digest(case)[:6]}")
    files.write_json(f"{name}.json", case)
    with styled():
        files.write(f"{name}.png", encode(_figure(explanation), "png"))
    return f"{name}.png"


def _figure(explanation: Explanation) -> Figure:
    case, figure = explanation.to_dict(), Figure((12, 6))
    image, lesion = decode_image(read_file(explanation.image)).image, explanation.lesion
    mapped = explanation.mapped_concepts()[:MAPS]
    _show(figure.add_axes((0.02, 0.44, 0.36, 0.4) if mapped else (0.02, 0.2, 0.36, 0.62)), overlay(image, lesion))
    for place, concept in enumerate(mapped):
        axes = figure.add_axes((0.02 + place * 0.122, 0.16, 0.116, 0.19))
        _show(axes, overlay(image, lesion, explanation.where(concept)))
        axes.set_title(textwrap.fill(shortened(concept.removesuffix(MEASURED)), 22), size=8)
    _draw_bars(figure.add_axes((0.72, 0.19, 0.26, 0.65)), case)

    figure.text(0.02, 0.95, f"{shortened(case['image'])}: {explanation.verdict}", size=12, weight="bold")
    figure.text(0.02, 0.93, textwrap.fill(explanation.summary, 160), size=9.5, va="top")
    sums = f"Base {case['base']:.3g} + contributions = score {case['score']:.3g}; threshold {case['threshold']:.3g}."
    legend = ["Green marks where each detector finds its concept."] if mapped else []
    figure.text(0.02, 0.02, textwrap.fill(" ".join([sums, *legend, *case["cautions"]]), 185), size=8)
    return figure


def _show(axes: Axes, image: Image.Image) -> None:
    axes.imshow(image)
    axes.set_axis_off()


def _draw_bars(axes: Axes, case: dict[str, Any]) -> None:
    names, values, validated = zip(*bars(case), strict=True)
    drawn = axes.barh(range(len(names)), values, color=[RED if value > 0 else BLUE for value in values])
    for bar, proven in zip(drawn, validated, strict=True):
        bar.set(hatch="" if proven else "////", edgecolor="white")
    axes.set_yticks(range(len(names)), names)
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel="Contribution to the score")
    axes.axvline(0, color="black", linewidth=0.8)
