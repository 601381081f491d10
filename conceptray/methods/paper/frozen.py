"""The paper's zero-shot method: CLIP's cosines to the prompts of the classes and the concepts."""

from dataclasses import dataclass, replace

import numpy as np

from conceptray.embedding.backbones import Backbone
from conceptray.embedding.features import Features
from conceptray.embedding.views import CENTRE
from conceptray.evaluation.metrics import youden_threshold
from conceptray.evaluation.predictions import Trial
from conceptray.methods.base import Fit, HeldOutScores, Method, Scores, only_one
from conceptray.methods.concept_model import CONTROL_DRAWS, ConceptScorer, Head
from conceptray.methods.inputs import Inputs, Labels
from conceptray.methods.paper.strategies import Prompts, Protocol, concept_scores, project, strategy_scores, unit
from conceptray.methods.thresholds import at_zero


@dataclass(frozen=True)
class PromptScorer(ConceptScorer):
    """Its head is the `cbm` strategy."""

    prompts: Prompts
    protocol: Protocol
    image_layer: np.ndarray | None = None

    def scores(self, features: Features) -> Scores:
        return strategy_scores(self._images(features), self.prompts, self.protocol)

    def concepts(self, features: Features) -> np.ndarray:
        return concept_scores(self._images(features), self.prompts.concepts, self.prompts.reference, self.protocol)

    def _images(self, features: Features) -> np.ndarray:
        return _through(self.image_layer, features.embedding)


@dataclass(frozen=True)
class Embedded:
    """Every row's embedding, and the words to compare it with."""

    images: np.ndarray
    prompts: Prompts
    protocol: Protocol
    epochs: int | None = None


class Frozen(Method):
    name = "frozen"
    description = "zero-shot similarity to prompts"
    scorer = PromptScorer
    needs: tuple[str, ...] = ("prompts", "protocol")
    view = CENTRE
    takes_covariates = False
    trains = False

    def obstacle(self, backbones: list[Backbone], layout: str) -> str | None:
        return only_one(backbones) or (None if backbones[0].reads_text else f"{backbones[0].name} reads no text")

    def prepare(self, inputs: Inputs) -> Embedded:
        assert inputs.prompts and inputs.protocol
        images = inputs.images.map(lambda features: features.embedding)
        return Embedded(images, inputs.prompts, inputs.protocol, inputs.epochs)

    def fit(self, prepared: Embedded, labels: Labels, trial: Trial) -> Fit:
        return fit_strategies(prepared, labels, trial)


def fit_strategies(embedded: Embedded, labels: Labels, trial: Trial, image_layer: np.ndarray | None = None) -> Fit:
    """Nothing is learnt here, so the tuning rows' own scores fix each strategy's threshold."""
    protocol = embedded.protocol
    images = _through(image_layer, embedded.images[labels.tuning])

    def with_prompts(prompts: Prompts) -> Fit:
        held_out = {}
        for strategy, scores in strategy_scores(images, prompts, protocol).items():
            by_argmax = strategy == "baseline" and not protocol.baseline_by_threshold
            threshold = at_zero if by_argmax else youden_threshold
            held_out[strategy] = HeldOutScores(labels.tuning, scores, threshold, protocol.strictly_above)
        typical = concept_scores(images, prompts.concepts, prompts.reference, protocol).mean(0)
        head = Head.linear(prompts.coefficients, typical, float(typical @ prompts.coefficients))
        scorer = PromptScorer(dict.fromkeys(prompts.concept_names, "text"), head, prompts, protocol, image_layer)
        return Fit(scorer, held_out, strategy="cbm" if prompts.concept_names else "baseline")

    prompts = embedded.prompts.mapped(lambda vectors: vectors.astype(float))
    rng, controls = np.random.default_rng(trial.seed), []
    for _ in range(CONTROL_DRAWS if trial.full and prompts.concept_names else 0):
        random_directions = unit(rng.standard_normal(prompts.concepts.shape))
        controls.append(with_prompts(replace(prompts, concepts=random_directions)))
    return replace(with_prompts(prompts), controls=controls)


def _through(layer: np.ndarray | None, images: np.ndarray) -> np.ndarray:
    return (images if layer is None else project(images, layer)).astype(float)
