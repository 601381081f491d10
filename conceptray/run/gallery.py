"""Picks and explains the cases of the report's gallery."""

import base64
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from conceptray.data.images.decode import decode_image
from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import Predictions
from conceptray.io import files
from conceptray.run.saved_model import SavedModel

CASES_OF_A_KIND = 2
KINDS = {"Missed": (True, False), "False alarm": (False, True), "Found": (True, True), "Cleared": (False, False)}


def gallery(
    model: SavedModel,
    test: pd.DataFrame,
    predictions: Predictions,
    features: Callable[[pd.Series], Features],
    with_images: bool,
) -> list[dict[str, Any]]:
    """The test cases with the most extreme scores: the worst errors of both kinds, and the clearest hits."""
    scores, rule = predictions.scores[: len(test)], predictions.rule
    test = test.assign(margin=np.abs(scores - rule.threshold), predicted=rule.decide(scores))
    chosen = []
    for kind, (positive, predicted) in KINDS.items():
        alike = test[(test.positive == positive) & (test.predicted == predicted)]
        chosen.append(alike.nlargest(CASES_OF_A_KIND, "margin").assign(kind=kind))
    cases = pd.concat(chosen)
    explanations = model.explain_features(cases.id.tolist(), features(cases.key))
    return [
        explanation.to_dict() | {"kind": kind, "label": label, "picture": _thumbnail(uri) if with_images else None}
        for explanation, kind, label, uri in zip(explanations, cases.kind, cases.label, cases.image, strict=True)
    ]


def _thumbnail(uri: str) -> str:
    image = decode_image(files.read(uri)).image
    image.thumbnail((360, 360))
    image.info.clear()  # Comments and EXIF data can name a patient.
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(buffer.getvalue()).decode()
