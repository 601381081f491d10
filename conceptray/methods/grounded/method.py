"""The grounded method: a detector for each concept, and a head on their scores."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import MEASUREMENTS_CONTROL, Trial
from conceptray.methods.base import Ablation, Fit, Method, Scores
from conceptray.methods.concept_model import CONTROL_DRAWS, ConceptScorer, Head
from conceptray.methods.grounded.corrections import fit_evidence
from conceptray.methods.grounded.detectors import Detectors, fit_detectors
from conceptray.methods.grounded.head import Standard, fit_differential, fit_head
from conceptray.methods.inputs import Concepts, Images, Inputs, Labels, Rows
from conceptray.methods.scaling import Scaler


@dataclass(frozen=True)
class GroundedScorer(ConceptScorer):
    scaler: Scaler
    detectors: Detectors
    differential: Head | None = None  # Of the reference class against each other one.
    reference_class: int = 0

    def concepts(self, features: Features) -> np.ndarray:
        return self.detectors(self.scaler, features.layers)

    def scores(self, features: Features) -> Scores:
        return {Grounded.name: self.head.score(self.head_inputs(features))}

    def class_scores(self, features: Features) -> np.ndarray | None:
        if not self.differential:
            return None
        return np.insert(-self.differential.against_each(self.head_inputs(features)), self.reference_class, 0, axis=1)

    def layer_weights(self, concept: int) -> tuple[np.ndarray, np.ndarray]:
        return self.detectors.weights[:, concept] / self.scaler.scale, self.scaler.mean


@dataclass(frozen=True)
class Bottleneck:
    """Detectors, and every row's scores from them. A row that taught one is scored by a fit without its group."""

    detectors: Detectors
    values: np.ndarray
    signs: np.ndarray | int = 1  # -1 for a random direction that falls as its concept rises.


@dataclass(frozen=True)
class Detected:
    concepts: Concepts
    covariates: np.ndarray
    differential: bool
    scaler: Scaler
    rows: Rows
    bottleneck: Bottleneck
    controls: list[Bottleneck]

    def standard(self, values: np.ndarray, signs: np.ndarray | int = 1) -> Standard:
        """The head's inputs. Without the `signs`, the priors would only handicap a control."""
        priors = np.pad(self.concepts.priors * signs, (0, self.covariates.shape[1]))
        return Standard.of(np.hstack([values, self.covariates]), self.rows.train, priors)


class Grounded(Method):
    name = "grounded"
    description = (
        "a linear detector for each concept, trained without diagnoses, "
        "and a logistic head on their scores against each other diagnosis"
    )
    scorer = GroundedScorer
    needs = ("concepts", "differential")
    takes_corrections = True

    def prepare(self, inputs: Inputs) -> Detected:
        images, concepts = inputs.images, inputs.concepts
        assert concepts
        taught = _taught(images, concepts)
        given = concepts, images.features.covariates, inputs.differential
        return Detected(*given, images.scaler, images.rows, taught, _random(images, taught))

    def fit(self, prepared: Detected, labels: Labels, trial: Trial) -> Fit:
        def with_head(bottleneck: Bottleneck) -> tuple[GroundedScorer, Fit]:
            head, held_out = fit_head(prepared.standard(bottleneck.values, bottleneck.signs), labels)
            scorer = GroundedScorer(prepared.concepts.sources, head, prepared.scaler, bottleneck.detectors)
            return scorer, Fit(scorer, {self.name: held_out})

        scorer, fit = with_head(prepared.bottleneck)
        if not trial.full:  # Only the largest size's model is saved, corrected and examined.
            return fit
        scorer = replace(scorer, head=_with_evidence(scorer.head, prepared, labels))
        if prepared.differential:
            differential = fit_differential(prepared.standard(prepared.bottleneck.values), labels)
            scorer = replace(scorer, differential=differential, reference_class=labels.reference_class)
        controls = [with_head(control)[1] for control in prepared.controls]
        return replace(fit, scorer=scorer, controls=controls, ablations=_on_measurements(prepared, labels))


def _with_evidence(head: Head, prepared: Detected, labels: Labels) -> Head:
    concepts, covariates = prepared.concepts, prepared.covariates
    values = np.hstack([prepared.bottleneck.values, covariates])
    return replace(head, evidence=fit_evidence(head, values, concepts, labels))


def _on_measurements(prepared: Detected, labels: Labels) -> dict[str, Ablation]:
    """The same head, with each measured concept's measurement in its detector's place.

    What the detectors gain over it is what they carry beyond their names.
    """
    concepts = prepared.concepts
    if not concepts.is_measured.any():
        return {}
    values = prepared.bottleneck.values.copy()
    values[:, concepts.is_measured] = concepts.measurements
    if np.isnan(concepts.measurements[prepared.rows.scored]).all(1).mean() > 0.5:
        return {}
    head, held_out = fit_head(prepared.standard(values), labels)
    scores = head.score(np.hstack([values, prepared.covariates])[prepared.rows.scored])
    return {MEASUREMENTS_CONTROL: Ablation(held_out, scores)}


def _taught(images: Images, concepts: Concepts) -> Bottleneck:
    prompt_weights, prompt_scores = _at_unit_variance(images, concepts.prompt_directions * images.scaler.scale[:, None])
    # Test rows get the saved detectors' scores, even where a supplied split leaks.
    groups = images.rows.groups.copy()
    groups[images.rows.scored] = -1
    directions = images.reduction.directions
    reduced = images.reduction.values[:, : directions.shape[1]]  # Without the covariates.
    detectors, left_out = fit_detectors(reduced, directions, concepts.labels, groups, prompt_scores, prompt_weights)
    detected = images.map(lambda features: detectors(images.scaler, features.layers))
    return Bottleneck(detectors, np.where(np.isnan(left_out), detected, left_out))


def _random(images: Images, taught: Bottleneck) -> list[Bottleneck]:
    width, count = taught.detectors.weights.shape
    noise = np.random.default_rng(0).standard_normal((width, CONTROL_DRAWS * count), np.float32)
    weights, logits = _at_unit_variance(images, noise)
    train, controls = images.rows.train, []
    concepts = taught.values[train] - taught.values[train].mean(0)
    for own, values in zip(np.hsplit(weights, CONTROL_DRAWS), np.hsplit(expit(logits), CONTROL_DRAWS), strict=True):
        signs = np.where((concepts * values[train]).sum(0) < 0, -1, 1)
        controls.append(Bottleneck(Detectors(own, np.zeros(count)), values, signs))
    return controls


def _at_unit_variance(images: Images, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The directions, rescaled by their spread over the training rows, and every row's place along them."""
    along = images.map(lambda features: images.scaler.project(features.layers, directions))
    spread = along[images.rows.train].std(0).clip(1e-12)
    return (directions / spread).astype(np.float32), along / spread
