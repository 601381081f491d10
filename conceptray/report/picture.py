"""The paper's Figure 4: an image beside its concepts' signed contributions."""

import textwrap
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from conceptray.data.images.decode import decode_image, read_file
from conceptray.data.readers.namesakes import stem
from conceptray.io import files
from conceptray.io.naming import digest, slug
from conceptray.report.explanation import Explanation
from conceptray.report.style import BLUE, RED, encode, shortened, styled

SHOWN = 14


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
    return f"{shortened(concept['concept'])} = {concept['value']:.2f}{marks}"


def save_explanation(explanation: Explanation, folder: str) -> str:
    """Write it as JSON and as a picture. Returns the picture's location."""
    case = explanation.to_dict()
    # The suffix keeps namesakes, other models and corrections from overwriting one another.
    name = files.join(folder, f"{slug(stem(explanation.image))}-{digest(case)[:6]}")
    files.write_json(f"{name}.json", case)
    image = decode_image(read_file(explanation.image)).image
    files.write(f"{name}.png", explanation_picture(case, explanation.verdict, image))
    return f"{name}.png"


def explanation_picture(case: dict[str, Any], verdict: str, image: Image.Image) -> bytes:
    names, values, validated = zip(*bars(case), strict=True)
    image.thumbnail((600, 600))
    with styled():
        figure = Figure((11, 4.8))
        left, right = figure.add_axes((0.02, 0.18, 0.32, 0.7)), figure.add_axes((0.68, 0.2, 0.3, 0.68))
        left.imshow(image)
        left.set_axis_off()
        drawn = right.barh(range(len(names)), values, color=[RED if value > 0 else BLUE for value in values])
        for bar, proven in zip(drawn, validated, strict=True):
            bar.set(hatch="" if proven else "////", edgecolor="white")
        right.set_yticks(range(len(names)), names)
        right.set(ylim=(len(names) - 0.4, -0.6), xlabel="Contribution to the score")
        right.axvline(0, color="black", linewidth=0.8)
        figure.text(0.02, 0.93, f"{shortened(case['image'])}: {verdict}", size=12, weight="bold")
        sums = (
            f"Base {case['base']:.3g} + contributions = score {case['score']:.3g}; threshold {case['threshold']:.3g}."
        )
        figure.text(0.02, 0.02, textwrap.fill(" ".join([sums, *case["cautions"]]), 170), size=8)
        return encode(figure, "png")
