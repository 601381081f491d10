"""Packs a run's chosen trials as models for `explain`, and picks the cases for the report's gallery."""

import base64
import io
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from conceptray.concepts.features import COLUMNS
from conceptray.images.decode import decode_image
from conceptray.methods.task import Outcome, Trial
from conceptray.model import Model
from conceptray.results.diagnosis import trial_name
from conceptray.store import files
from conceptray.workbench import Workbench

EXPLAINED_STRATEGY = {"grounded": "grounded", "projection": "cbm"}
CASES_OF_A_KIND = 2


def build_model(
    bench: Workbench, trial: Trial, outcome: Outcome, concepts: pd.DataFrame, sources: dict[str, str]
) -> Model:
    """`concepts` is the run's concepts table, from which each concept takes its measured fidelity."""
    study, arrays, decision = bench.study, outcome.arrays, outcome.decisions[EXPLAINED_STRATEGY[trial.method]]
    own = concepts[(concepts.backbone == trial.backbone) & (concepts.method == trial.method) & ~concepts.control]
    fidelity = own.groupby("concept").auc_within_diagnosis.mean()
    validated = own.groupby("concept").validated_overall.first()
    cautions = ["Research software, not a medical device."]
    if study.main.synthetic:
        cautions.append("Trained on synthetic drawings: it says nothing about real lesions.")
    fitted = bench.fitted[trial.backbone]
    if trial.method == "projection":
        cautions.append(
            f"The paper's method: {own.collapse.mean():.0%} of its concept scores' variance lies in one direction, and "
            f"{validated.sum()} of its {len(validated)} concepts passed validation."
        )
        fitted = {name: array for name, array in fitted.items() if not name.startswith("detector")}
        fitted |= {name: arrays[name] for name in ("layer", "concept_vectors", "reference")}
    positive = " or ".join(bench.classes.index[bench.classes])
    card = {
        "trial": trial_name(trial),
        "method": trial.method,
        "backbone": trial.backbone,
        "backbones": [asdict(backbone) for backbone in bench.backbones[trial.backbone]],
        "precision": bench.config.precision,
        "masks": "segmenter" if bench.recipe.segmenter else "files" if bench.recipe.masked else "none",
        "protocol": asdict(bench.protocol(trial.backbone)) if trial.method == "projection" else {},
        "classes": [f"not {positive}", positive],
        "base": float(arrays["base"][0] if "base" in arrays else arrays["typical"] @ arrays["weights"]),
        "threshold": decision.threshold,
        "calibration": decision.calibration,
        "validation_auc": decision.validation_auc,
        "cautions": cautions,
        "concepts": [
            {"concept": name, "typical": float(typical), "weight": float(weight), "source": source}
            | {"validated": bool(validated[name])}
            | {"auc_within_diagnosis": None if np.isnan(fidelity[name]) else float(fidelity[name])}
            for (name, source), typical, weight in zip(
                sources.items(), arrays["typical"], arrays["weights"], strict=True
            )
        ],
    }
    return Model(card, fitted)


def gallery(bench: Workbench, model: Model, outcome: Outcome, with_images: bool) -> list[dict[str, Any]]:
    """The test cases with the most extreme scores: the worst errors of both kinds, and the clearest hits."""
    test = bench.study.rows.iloc[bench.study.folds[0].test]
    decision = outcome.decisions[EXPLAINED_STRATEGY[model.card["method"]]]
    test = test.assign(
        margin=np.abs(decision.scores - decision.threshold)[: len(test)], said=decision.predicted[: len(test)]
    )
    kinds = {"Missed": (True, False), "False alarm": (False, True), "Found": (True, True), "Cleared": (False, False)}
    cases = pd.concat(
        test[(test.positive == truth) & (test.said == said)].nlargest(CASES_OF_A_KIND, "margin").assign(kind=kind)
        for kind, (truth, said) in kinds.items()
    )
    tables = [
        bench.recipe.store.table(bench.recipe.embeddings(part)) for part in bench.backbones[model.card["backbone"]]
    ]
    explanations = model.explain(cases.id.tolist(), [table.load(cases.key, COLUMNS) for table in tables])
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
