"""Runs one trial of any method on cached arrays."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conceptray.datasets.splits import nested_draw
from conceptray.evaluation.metrics import auc, youden_threshold
from conceptray.methods.linear import HEAD_PENALTIES, PROBE_PENALTIES, Linear, fit_balanced, fit_plain
from conceptray.methods.logistic import balanced, log_loss, platt
from conceptray.methods.strategies import Prompts, Protocol, concept_scores, project, strategy_scores, unit
from conceptray.methods.task import Decision, Labels, Outcome, Trial

CONTROL_DRAWS = 5
PRIOR_SPREAD = 1.5  # The deviation of the head's logit before it has seen a diagnosis.


@dataclass
class Inputs:
    """All that the trials of one backbone and fold share. Arrays have a row for every image of the study."""

    labels: Labels
    scored: np.ndarray  # The test and external rows.
    examined: np.ndarray  # The rows whose concept scores are kept.
    strict_budget: bool = False
    epochs: int = 100
    protocol: Protocol = field(default_factory=Protocol)
    prompts: Prompts | None = None
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


def run_trial(trial: Trial, inputs: Inputs, **training: Any) -> Outcome:
    """`training` reaches the projection loop: Ray Train passes its team and its checkpoints."""
    started, labels = time.perf_counter(), inputs.labels
    if trial.size:
        labels = replace(labels, train=nested_draw(labels.train, labels.positive, trial.size, trial.seed))
    if inputs.strict_budget:
        labels = replace(labels, validation=labels.validation[:0])
    if trial.method in ("frozen", "projection"):
        outcome = _by_prompts(trial, inputs, labels, training)
    elif trial.method == "grounded":
        outcome = _grounded(trial, inputs, labels)
    else:
        plain = trial.method == "plain-probe"
        x = inputs.arrays["penultimate" if plain else "reduced"]
        model = fit_plain(x, labels) if plain else fit_balanced(x, labels, PROBE_PENALTIES)
        decision = _linear_decision(model, x, inputs, labels, 0.0 if plain else None)
        outcome = Outcome({trial.method: decision}, arrays={"diagnosis": model(x[inputs.examined])})
    outcome.arrays = outcome.arrays if trial.full else {}
    outcome.seconds = time.perf_counter() - started
    return outcome


def decide(
    scores: np.ndarray, tuning_scores: np.ndarray, truth: np.ndarray, threshold: float | None, strictly: bool = False
) -> Decision:
    threshold = youden_threshold(truth, tuning_scores) if threshold is None else threshold
    predicted = scores > threshold if strictly else scores >= threshold
    slope, intercept = platt(tuning_scores, truth)
    loss = log_loss(slope * tuning_scores + intercept, truth, np.ones(len(truth))) / len(truth)
    return Decision(scores, predicted, threshold, (slope, intercept), auc(truth, tuning_scores), loss)


def _by_prompts(trial: Trial, inputs: Inputs, labels: Labels, training: dict[str, Any]) -> Outcome:
    prompts, protocol, embeddings = inputs.prompts, inputs.protocol, inputs.arrays["embedding"]
    assert prompts is not None
    arrays: dict[str, np.ndarray] = {}
    to_images: Callable[[np.ndarray], np.ndarray] = np.asarray
    if trial.method == "projection":
        from conceptray.methods.projection import fit_projection

        if not len(labels.validation):  # The loop needs rows to choose its epoch on, and takes them from the budget.
            part = labels.inner_parts()[0]
            labels = replace(labels, train=labels.train[~part], validation=labels.train[part])
        assert trial.learning_rate is not None
        layers = fit_projection(
            *(embeddings, labels.classes, prompts.classes, labels.train, labels.validation),
            learning_rate=trial.learning_rate,
            seed=trial.seed,
            epochs=inputs.epochs,
            inverted=protocol.inverted_target,
            **training,
        )
        prompts = prompts.mapped(lambda vectors: project(vectors, layers[1]))
        to_images, arrays["layer"] = lambda vectors: project(vectors, layers[0]), layers[0]

    prompts = prompts.mapped(lambda vectors: vectors.astype(float))
    scored, tuning = (to_images(embeddings[rows]).astype(float) for rows in (inputs.scored, labels.tuning))

    def decisions(words: Prompts) -> dict[str, Decision]:
        found, tuned = (strategy_scores(images, words, protocol) for images in (scored, tuning))
        fixed = {} if protocol.baseline_by_threshold else {"baseline": 0.0}
        truth = labels.positive[labels.tuning]
        return {
            name: decide(found[name], tuned[name], truth, fixed.get(name), protocol.strictly_above) for name in found
        }

    outcome = Outcome(decisions(prompts))
    if trial.full and len(prompts.concepts):
        rng, examined = np.random.default_rng(trial.seed), to_images(embeddings[inputs.examined])
        randomised = [unit(rng.standard_normal(prompts.concepts.shape)) for _ in range(CONTROL_DRAWS)]
        outcome.controls = [decisions(replace(prompts, concepts=vectors))["cbm"] for vectors in randomised]
        scores = concept_scores(examined, prompts.concepts, prompts.reference, protocol)
        outcome.arrays = arrays | {
            "concepts": scores,
            "random_concepts": concept_scores(examined, randomised[0], prompts.reference, protocol),
            "diagnosis": scores @ prompts.coefficients,
            "concept_vectors": prompts.concepts,
            "reference": prompts.reference,
            "weights": prompts.coefficients,
            "typical": concept_scores(tuning, prompts.concepts, prompts.reference, protocol).mean(0),
        }
    return outcome


def _grounded(trial: Trial, inputs: Inputs, labels: Labels) -> Outcome:
    everyone = inputs.labels.train  # Beyond the draw, their diagnoses are not used.
    concepts, corrections = inputs.arrays["concepts"], inputs.arrays.get("corrections")

    def head(scores: np.ndarray) -> tuple[Decision, np.ndarray, np.ndarray, float]:
        typical, spread = scores[everyone].mean(0), scores[everyone].std(0).clip(1e-3)
        x = (scores - typical) / spread
        prior = inputs.arrays["prior"]
        prior = prior * PRIOR_SPREAD / max((x[everyone] @ prior).std(), 1e-9)
        twins = None if corrections is None else np.where(np.isnan(corrections), x, (corrections - typical) / spread)
        model = fit_balanced(x, labels, HEAD_PENALTIES, prior, twins)
        return _linear_decision(model, x, inputs, labels), model.weights / spread, typical, model.intercept

    def aligned(scores: np.ndarray) -> np.ndarray:
        """Each random direction rises with the concept it stands for, or the prior would only handicap it."""
        agreement = ((concepts[everyone] - concepts[everyone].mean(0)) * scores[everyone]).sum(0)
        return np.where(agreement < 0, 1 - scores, scores)

    decision, weights, typical, base = head(concepts)
    outcome = Outcome({"grounded": decision})
    if trial.full:
        randomised = np.split(inputs.arrays["random_concepts"], CONTROL_DRAWS, axis=1)
        outcome.controls = [head(aligned(scores))[0] for scores in randomised]
        outcome.arrays = {
            "concepts": concepts[inputs.examined],
            "random_concepts": randomised[0][inputs.examined],
            "diagnosis": (concepts[inputs.examined] - typical) @ weights + base,
            "weights": weights,
            "typical": typical,
            "base": np.array([base]),
        }
    return outcome


def _linear_decision(
    model: Linear, x: np.ndarray, inputs: Inputs, labels: Labels, threshold: float | None = None
) -> Decision:
    truth = labels.positive[labels.tuning]
    if threshold is None:
        # Where the classes' fitted densities cross: it maximises sensitivity + specificity, and varies less than the
        # best observed cut.
        slope, intercept = platt(model.tuning_scores, truth, balanced(truth))
        threshold = -intercept / slope
    return decide(model(x[inputs.scored]), model.tuning_scores, truth, threshold)
