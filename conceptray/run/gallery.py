"""gallery.json: the report's explained cases, and some outlines to check by eye."""

from typing import Any

import numpy as np
import pandas as pd

from conceptray.data.images.decode import decode_image
from conceptray.data.study import Study
from conceptray.embedding.plan import Recipe
from conceptray.embedding.views import Picture
from conceptray.evaluation.predictions import Outcome
from conceptray.io import files
from conceptray.io.run_folder import RunFolder
from conceptray.methods.model import Model
from conceptray.report.overlay import overlay, thumbnail
from conceptray.run.explainer import Explainer
from conceptray.run.model_files import Card
from conceptray.run.predict import feature_table

CASES_OF_A_KIND = 2
KINDS = {"Missed": (True, False), "False alarm": (False, True), "Found": (True, True), "Cleared": (False, False)}
OUTLINES, FAILED_OUTLINES = 9, 3


def write_gallery(
    run: RunFolder, study: Study, recipe: Recipe, shown: tuple[Card, Model, Outcome] | None, with_images: bool
) -> None:
    """`shown` is a concept model of the first fold."""
    gallery = {
        "trial": shown[0].trial if shown else None,
        "cases": _cases(study, recipe, *shown, with_images) if shown else [],
        "outlines": _outlines(study) if with_images and recipe.outlines else [],
    }
    files.write_json(run.uri("gallery.json"), gallery)


def _cases(
    study: Study, recipe: Recipe, card: Card, model: Model, outcome: Outcome, with_images: bool
) -> list[dict[str, Any]]:
    """The test images with the most extreme scores: the worst errors of both kinds, and the clearest hits."""
    test = study.rows.iloc[study.folds[0].test]
    scores = outcome.predictions[model.strategy].scores[: len(test)]
    test = test.assign(margin=np.abs(scores - model.rule.threshold), predicted=model.rule.decide(scores))
    chosen = []
    for kind, (positive, predicted) in KINDS.items():
        alike = test[(test.positive == positive) & (test.predicted == predicted)]
        chosen.append(alike.nlargest(CASES_OF_A_KIND, "margin").assign(kind=kind))
    rows = pd.concat(chosen)

    explainer = Explainer(card, model, recipe.segmenter)
    features = feature_table(rows, recipe, card).take(np.arange(len(rows)))
    explanations = explainer.explain_stored(rows, features)
    cases = []
    for explanation, row in zip(explanations, rows.itertuples(), strict=True):
        case = explanation.to_dict() | {"kind": row.kind, "label": row.label, "picture": None, "mapped": None}
        if with_images:
            image = decode_image(files.read(str(row.image))).image
            case["mapped"] = next(iter(explanation.mapped_concepts()), None)
            heat = explanation.where(case["mapped"]) if case["mapped"] else None
            case["picture"] = thumbnail(overlay(image, explanation.lesion, heat))
        cases.append(case)
    return cases


def _outlines(study: Study) -> list[dict[str, str]]:
    """A random few, so that they are no flattering choice, and some that failed."""
    test = study.rows.iloc[study.folds[0].test].sample(frac=1, random_state=0)
    failed = test.outline_problem != ""
    shown = []
    for row in pd.concat([test[~failed].head(OUTLINES), test[failed].head(FAILED_OUTLINES)]).itertuples():
        picture = Picture(decode_image(files.read(str(row.image))).image)
        drawn = overlay(picture.image, picture.lesion(picture.image.size))
        shown.append({"image": str(row.id), "problem": str(row.outline_problem), "picture": thumbnail(drawn, 240)})
    return shown
