"""Saves each method's model with the run, beside a card of what the evaluation found."""

from typing import Any

import numpy as np
import pandas as pd

from conceptray.evaluation.predictions import Trial
from conceptray.io import files
from conceptray.io.naming import slug
from conceptray.io.run_folder import RunFolder
from conceptray.methods.model import Model
from conceptray.run.inputs import Materials
from conceptray.run.model_files import Card, ConceptCard, save_model
from conceptray.run.results import Findings


def save_models(
    run: RunFolder, materials: Materials, models: dict[Trial, Model], findings: Findings
) -> list[dict[str, Any]]:
    """Returns their entries for the run's record."""
    entries = []
    for trial, model in models.items():
        folder = f"models/{trial.method}_{slug(trial.backbone)}"
        save_model(run.uri(folder), make_card(materials, trial, findings.concepts), model)
        entry = {
            "folder": folder,
            "method": trial.method,
            "backbone": trial.backbone,
            "validation_auc": model.rule.validation_auc,
            "default": findings.choices[trial.method].backbone == trial.backbone,
        }
        entries.append(entry)
    if models and materials.recipe.segmenter:
        files.write(run.uri("models", "segmenter.safetensors"), files.read(materials.recipe.segmenter))
    return entries


def make_card(materials: Materials, trial: Trial, concepts: pd.DataFrame) -> Card:
    study, recipe = materials.study, materials.recipe
    own = concepts[(concepts.backbone == trial.backbone) & (concepts.method == trial.method)]
    own = own[~own.control.astype(bool)]
    cards = [_concept_card(str(name), rows) for name, rows in own.groupby("concept", sort=False)]
    cautions = ["Research software, not a medical device."]
    if study.main.synthetic:
        cautions.append("Trained on synthetic drawings: it says nothing about real lesions.")
    if cards and all(card.source == "text" for card in cards):
        cautions.append(
            f"Its concepts come from prompts alone: {own.collapse.mean():.0%} of their scores' variance lies in one "
            f"direction, and {sum(card.validated for card in cards)} of {len(cards)} passed validation."
        )
    positive = " or ".join(study.classes.index[study.classes])
    return Card(
        trial=trial.name,
        method=trial.method,
        backbone=trial.backbone,
        backbones=materials.backbones[trial.backbone],
        precision=recipe.precision,
        masks="segmenter" if recipe.segmenter else "files" if recipe.masked else "none",
        classes=(f"not {positive}", positive),
        cautions=tuple(cautions),
        concepts=cards,
    )


def _concept_card(name: str, rows: pd.DataFrame) -> ConceptCard:
    auc = float(rows.auc_within_diagnosis.astype(float).mean())
    return ConceptCard(name, rows.source.iloc[0], bool(rows.validated_overall.iloc[0]), None if np.isnan(auc) else auc)
