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
        save_model(run.uri(folder), make_card(materials, trial, model, findings.concepts), model)
        entry = {
            "folder": folder,
            "method": trial.method,
            "backbone": trial.backbone,
            "validation_auc": model.rule.validation_auc,
            "trial": vars(trial),
            "default": findings.choices[trial.method].backbone == trial.backbone,
        }
        entries.append(entry)
    if models and materials.recipe.segmenter:
        files.write(run.uri("models", "segmenter.safetensors"), files.read(materials.recipe.segmenter))
    return entries


def make_card(materials: Materials, trial: Trial, model: Model, concepts: pd.DataFrame) -> Card:
    study, recipe = materials.study, materials.recipe
    own = concepts[(concepts.backbone == trial.backbone) & (concepts.method == trial.method)]
    own = own[~own.control.astype(bool)]
    scorer, cards = model.concept_scorer, []
    for name, rows in own.groupby("concept", sort=False):
        can_be_mapped = scorer and scorer.layer_weights(0) is not None and rows.source.iloc[0] != "text"
        cards.append(_concept_card(str(name), rows, bool(can_be_mapped) and materials.vocabulary.has_place(str(name))))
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
        view=materials.view(trial.method),
        outlines=recipe.outlines,
        covariates=materials.covariates if materials.methods[trial.method].takes_covariates else (),
    )


def _concept_card(name: str, rows: pd.DataFrame, has_place: bool) -> ConceptCard:
    auc = float(rows.auc_within_diagnosis.astype(float).mean())
    validated = bool(rows.validated_overall.iloc[0])
    return ConceptCard(name, rows.source.iloc[0], validated, None if np.isnan(auc) else auc, has_place)
