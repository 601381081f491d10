"""Runs one trial of any method: draw the labels, fit, fix the thresholds, and score the held-out images."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import RANDOM_CONTROL, Outcome, Predictions, Trial, Tuning
from conceptray.methods.base import Fit, Method
from conceptray.methods.concept_model import ConceptScorer
from conceptray.methods.inputs import Images, Inputs, Labels
from conceptray.methods.model import Model
from conceptray.methods.scaling import Scaler
from conceptray.methods.thresholds import Policy


@dataclass(frozen=True)
class Assignment:
    """Everything that decides a method's trials on one backbone and fold, and so everything that names them."""

    method: Method
    inputs: Inputs
    labels: Labels
    strict_budget: bool = False
    policy: Policy = field(default_factory=Policy)


@dataclass(frozen=True)
class Task:
    """An assignment with its shared work done. It holds no feature table, so it is small enough to pass around."""

    method: Method
    prepared: Any
    labels: Labels
    strict_budget: bool
    policy: Policy
    training_images: Scaler
    scored: Features
    concept_test: Features
    unfamiliar: np.ndarray  # For each scored row. It is the same for every trial.


def prepare_tasks(assignments: list[Assignment]) -> dict[str, Task]:
    """By method. They must have the same images, and share what is derived from them."""
    images = assignments[0].inputs.images
    scored, concept_test = _held_out_features(images)
    held_out = scored, concept_test, images.scaler.is_novel(scored.layers)
    tasks = {}
    for own in assignments:
        prepared = own.method.prepare(replace(own.inputs, images=images))
        settings = own.labels, own.strict_budget, own.policy
        tasks[own.method.name] = Task(own.method, prepared, *settings, images.scaler, *held_out)
    return tasks


def _held_out_features(images: Images) -> tuple[Features, Features]:
    scored = images.features.take(images.rows.scored)
    if len(images.rows.concept_test) == len(scored):  # The scored rows come first among them.
        return scored, scored
    return scored, images.features.take(images.rows.concept_test)


def run_trial(trial: Trial, task: Task, **ray_train: Any) -> tuple[Model, Outcome]:
    started = time.perf_counter()
    labels = task.labels.draw(trial.size, trial.seed) if trial.size else task.labels
    if task.strict_budget:
        labels = replace(labels, validation=labels.validation[:0])

    fit = task.method.fit(task.prepared, labels, trial, **ray_train)
    model, tuning = _with_rules(fit, labels, task)
    outcome = model.outcome(task.scored, task.concept_test if trial.full else None, task.unfamiliar)
    predictions = {strategy: replace(own, tuning=tuning[strategy]) for strategy, own in outcome.predictions.items()}
    labels_used = trial.size + len(labels.validation) or len(labels.train)
    outcome = _with_controls(replace(outcome, predictions=predictions, labels_used=labels_used), fit, labels, task)
    return model, replace(outcome, seconds=time.perf_counter() - started)


def _with_rules(fit: Fit, labels: Labels, task: Task) -> tuple[Model, dict[str, Tuning]]:
    rules, tuning = {}, {}
    for strategy, held_out in fit.held_out.items():
        rules[strategy], tuning[strategy] = task.policy.fix_rule(held_out, labels.positive, labels.groups)
    strategy = fit.strategy or next(iter(rules))
    return Model(fit.scorer, rules, strategy, task.training_images, labels.class_names), tuning


def _with_controls(outcome: Outcome, fit: Fit, labels: Labels, task: Task) -> Outcome:
    controls: dict[str, list[Predictions]] = {}
    concepts = outcome.concepts
    for control in fit.controls:
        model, _ = _with_rules(control, labels, task)
        controls.setdefault(RANDOM_CONTROL, []).append(Predictions(model.score(task.scored), model.rule))
    for name, ablation in fit.ablations.items():
        rule, _ = task.policy.fix_rule(ablation.held_out, labels.positive, labels.groups)
        controls[name] = [Predictions(ablation.scores, rule)]
    if concepts and fit.controls and isinstance(scorer := fit.controls[0].scorer, ConceptScorer):
        concepts = replace(concepts, random=scorer.concepts(task.concept_test))
    return replace(outcome, controls=controls, concepts=concepts)
