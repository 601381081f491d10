"""Runs one trial of any method: draw the labels, fit, fix the thresholds, and score the held-out images."""

import time
from dataclasses import dataclass, replace
from typing import Any

from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import ConceptScores, Outcome, Trial
from conceptray.methods.base import Fit, Method
from conceptray.methods.concept_model import ConceptScorer
from conceptray.methods.inputs import Inputs, Labels
from conceptray.methods.model import Model
from conceptray.methods.scaling import Scaler
from conceptray.methods.thresholds import fix_rule


@dataclass(frozen=True)
class Assignment:
    """Everything that decides a method's trials on one backbone and fold, and so everything that names them."""

    method: Method
    inputs: Inputs
    labels: Labels
    strict_budget: bool = False


@dataclass(frozen=True)
class Task:
    """An assignment with its shared work done. It holds no feature table, so it is small enough to pass around."""

    method: Method
    prepared: Any
    labels: Labels
    strict_budget: bool
    training_images: Scaler
    scored: Features
    concept_test: Features


def prepare_tasks(assignments: list[Assignment]) -> dict[str, Task]:
    """By method. Those with the same images share what is derived from them."""
    tasks, held_out = {}, {}
    for assignment in assignments:
        method, images = assignment.method, assignment.inputs.images
        if images.features.key not in held_out:
            scored = images.features.take(images.rows.scored)
            same_rows = len(images.rows.concept_test) == len(scored)  # The scored rows come first among them.
            held_out[images.features.key] = (
                scored,
                scored if same_rows else images.features.take(images.rows.concept_test),
            )
        prepared = method.prepare(assignment.inputs)
        settings = assignment.labels, assignment.strict_budget
        tasks[method.name] = Task(method, prepared, *settings, images.scaler, *held_out[images.features.key])
    return tasks


def run_trial(trial: Trial, task: Task, **ray_train: Any) -> tuple[Model, Outcome]:
    started = time.perf_counter()
    labels = task.labels.draw(trial.size, trial.seed) if trial.size else task.labels
    if task.strict_budget:
        labels = replace(labels, validation=labels.validation[:0])

    fit = task.method.fit(task.prepared, labels, trial, **ray_train)
    model = _with_rules(fit, labels, task)
    controls = [_with_rules(control, labels, task) for control in fit.controls]

    outcome = Outcome(
        predictions=model.predict(task.scored),
        strategy=model.strategy,
        labels_used=trial.size + len(labels.validation) or len(labels.train),
        concepts=_concept_scores(model, controls, task.concept_test) if trial.full else None,
        controls=[control.predict(task.scored)[control.strategy] for control in controls],
    )
    return model, replace(outcome, seconds=time.perf_counter() - started)


def _with_rules(fit: Fit, labels: Labels, task: Task) -> Model:
    rules = {}
    for strategy, held_out in fit.held_out.items():
        positive = labels.positive[held_out.rows]
        threshold = held_out.threshold(positive, held_out.scores)
        rules[strategy] = fix_rule(positive, held_out.scores, threshold, held_out.strictly_above)
    return Model(fit.scorer, rules, fit.strategy or next(iter(rules)), task.training_images)


def _concept_scores(model: Model, controls: list[Model], features: Features) -> ConceptScores:
    scorer = model.scorer
    if not isinstance(scorer, ConceptScorer) or not scorer.sources:
        return ConceptScores(model.score(features))
    random = next((own.scorer.concepts(features) for own in controls if isinstance(own.scorer, ConceptScorer)), None)
    return ConceptScores(model.score(features), scorer.sources, scorer.concepts(features), random)
