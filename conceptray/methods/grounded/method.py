"""The grounded method: a detector for each concept, and a head on their scores."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import Trial
from conceptray.methods.base import Fit, Method, Scores
from conceptray.methods.concept_model import CONTROL_DRAWS, ConceptScorer
from conceptray.methods.grounded.detectors import Detectors, fit_detectors
from conceptray.methods.grounded.head import fit_head
from conceptray.methods.inputs import Concepts, Images, Inputs, Labels
from conceptray.methods.scaling import Scaler


@dataclass(frozen=True)
class GroundedScorer(ConceptScorer):
    scaler: Scaler
    detectors: Detectors

    def concepts(self, features: Features) -> np.ndarray:
        return self.detectors(self.scaler, features.layers)

    def scores(self, features: Features) -> Scores:
        return {Grounded.name: self.head.score(self.concepts(features))}


@dataclass(frozen=True)
class Bottleneck:
    """Detectors, and every row's scores from them. A row that taught one is scored by a fit without its group."""

    detectors: Detectors
    values: np.ndarray
    signs: np.ndarray | int = 1  # -1 for a random direction that falls as its concept rises.


@dataclass(frozen=True)
class Detected:
    concepts: Concepts
    scaler: Scaler
    train: np.ndarray
    bottleneck: Bottleneck
    controls: list[Bottleneck]


class Grounded(Method):
    name = "grounded"
    scorer = GroundedScorer
    needs = ("concepts",)
    takes_corrections = True

    def prepare(self, inputs: Inputs) -> Detected:
        images, concepts = inputs.images, inputs.concepts
        assert concepts
        bottleneck = _taught(images, concepts)
        return Detected(concepts, images.scaler, images.rows.train, bottleneck, _random(images, bottleneck))

    def fit(self, prepared: Detected, labels: Labels, trial: Trial) -> Fit:
        concepts = prepared.concepts
        by_experts = [source == "labelled" for source in concepts.sources.values()]
        findings = np.where(by_experts, concepts.labels, np.nan)
        has_findings = not np.isnan(findings[prepared.train]).all()

        def with_head(bottleneck: Bottleneck) -> Fit:
            # Without the signs, the priors and the findings would only handicap a control.
            priors = concepts.priors * bottleneck.signs
            stated = np.where(np.less(bottleneck.signs, 0), 1 - findings, findings) if has_findings else None
            head, held_out = fit_head(bottleneck.values, prepared.train, labels, priors, stated)
            scorer = GroundedScorer(concepts.sources, head, prepared.scaler, bottleneck.detectors)
            return Fit(scorer, {self.name: held_out})

        controls = [with_head(control) for control in prepared.controls] if trial.full else []
        return replace(with_head(prepared.bottleneck), controls=controls)


def _taught(images: Images, concepts: Concepts) -> Bottleneck:
    prompt_weights, prompt_scores = _at_unit_variance(images, concepts.prompt_directions * images.scaler.scale[:, None])
    # Test rows get the saved detectors' scores, even where a supplied split leaks.
    groups = images.rows.groups.copy()
    groups[images.rows.scored] = -1
    reduction = images.reduction
    detectors, left_out = fit_detectors(
        reduction.values, reduction.directions, concepts.labels, groups, prompt_scores, prompt_weights
    )
    detected = images.map(lambda features: detectors(images.scaler, features.layers))
    return Bottleneck(detectors, np.where(np.isnan(left_out), detected, left_out))


def _random(images: Images, taught: Bottleneck) -> list[Bottleneck]:
    width, count = taught.detectors.weights.shape
    noise = np.random.default_rng(0).standard_normal((width, CONTROL_DRAWS * count), np.float32)
    weights, logits = _at_unit_variance(images, noise)
    train = images.rows.train
    concepts = np.tile(taught.values[train] - taught.values[train].mean(0), CONTROL_DRAWS)
    values = expit(logits)
    signs = np.where((concepts * values[train]).sum(0) < 0, -1, 1)
    draws = zip(*(np.hsplit(whole, CONTROL_DRAWS) for whole in (weights, values, signs)), strict=True)
    return [Bottleneck(Detectors(own, np.zeros(count)), scores, sign) for own, scores, sign in draws]


def _at_unit_variance(images: Images, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The directions, rescaled by their spread over the training rows, and every row's place along them."""
    along = images.map(lambda features: images.scaler.project(features.layers, directions))
    spread = along[images.rows.train].std(0).clip(1e-12)
    return (directions / spread).astype(np.float32), along / spread
