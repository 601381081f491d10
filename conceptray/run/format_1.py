"""Reads the models that releases up to 0.2.0 saved."""

from typing import Any

import numpy as np

from conceptray.data.diagnoses import is_melanoma
from conceptray.embedding.views import CENTRE
from conceptray.evaluation.predictions import Rule
from conceptray.io.arrays import Arrays
from conceptray.methods.concept_model import ConceptScorer, Head
from conceptray.methods.grounded.detectors import Detectors
from conceptray.methods.grounded.method import GroundedScorer
from conceptray.methods.model import Model
from conceptray.methods.paper.frozen import PromptScorer
from conceptray.methods.paper.strategies import Prompts, Protocol
from conceptray.methods.scaling import Scaler

CONCEPT_CARD = ("concept", "source", "validated", "auc_within_diagnosis")


def upgrade_model(card: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Model]:
    concepts, protocol = card["concepts"], Protocol(**card["protocol"])
    sources = {concept["concept"]: concept["source"] for concept in concepts}
    weights = np.array([concept["weight"] for concept in concepts])
    head = Head.linear(weights, np.array([concept["typical"] for concept in concepts]), card["base"])
    scaler = Scaler(arrays["mean"], arrays["scale"], float(arrays["novelty_limit"][0]))
    scorer: ConceptScorer
    if "detector_weights" in arrays:
        detectors = Detectors(arrays["detector_weights"], arrays["detector_intercepts"])
        strategy, scorer = card["method"], GroundedScorer(sources, head, scaler, detectors)
    else:  # Only what `cbm` needs was saved. The other strategies get stand-in prompts, and no rule to use them by.
        vectors, reference = arrays["concept_vectors"], arrays["reference"]
        classes, positive = reference.repeat(2, 0), np.array([False, True])
        prompts = Prompts(classes, reference, vectors, list(vectors[:, None]), positive, weights, tuple(sources))
        strategy, scorer = "cbm", PromptScorer(sources, head, prompts, protocol, arrays["layer"])
    rule = Rule(card["threshold"], protocol.strictly_above, tuple(card["calibration"]), card["validation_auc"], 0.0)
    described = [{name: concept[name] for name in CONCEPT_CARD} for concept in concepts]
    added = {"concepts": described, "view": CENTRE, "outlines": is_melanoma(card["classes"][1])}
    return card | added, Model(scorer, {strategy: rule}, strategy, scaler)
