"""What every method must do."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from made_up import assignment_of, features_of, task_of
from sklearn.ensemble import ExtraTreesClassifier

from conceptray.evaluation.metrics import auc
from conceptray.evaluation.predictions import Trial
from conceptray.io.packing import pack, unpack
from conceptray.methods.base import Scorer
from conceptray.methods.catalogue import METHODS
from conceptray.methods.concept_model import ConceptScorer
from conceptray.methods.custom import Estimator
from conceptray.methods.model import Model
from conceptray.methods.trial import run_trial
from examples.nearest_mean import NearestMean

SAVED = [*METHODS.values(), NearestMean()]
EVERY = [*SAVED, Estimator("trees", ExtraTreesClassifier(10))]


def each(methods):
    return pytest.mark.parametrize("method", methods, ids=lambda method: method.name)


def fitted(assignment, size=100):
    return run_trial(Trial("b", assignment.method.name, size, 0, 0, 0.05, full=True), task_of(assignment))


@each(EVERY)
@pytest.mark.parametrize("strict_budget", [False, True])
def test_it_learns_and_repeats_itself(method, strict_budget):
    assignment, positive = assignment_of(method, strict_budget=strict_budget)
    (_, first), (_, again) = fitted(assignment), fitted(assignment)
    assert max(auc(positive[140:], own.scores) for own in first.predictions.values()) > 0.85
    for strategy, predictions in first.predictions.items():
        np.testing.assert_array_equal(predictions.scores, again.predictions[strategy].scores)


@each(EVERY)
def test_neither_a_test_label_nor_a_test_image_shapes_the_model(method):
    assignment, _ = assignment_of(method)
    labels, images = assignment.labels, assignment.inputs.images
    (window,) = images.features
    is_test, rng = np.arange(200) >= 140, np.random.default_rng(1)
    vectors = np.where(is_test[:, None], rng.normal(size=window.embedding.shape), window.embedding).astype(np.float32)
    other_images = replace(images, features=replace(images.features, windows=[lambda: features_of(vectors)]))
    other_labels = replace(labels, positive=labels.positive | is_test, classes=np.where(is_test, 1, labels.classes))
    other = replace(assignment, labels=other_labels, inputs=replace(assignment.inputs, images=other_images))
    (model, _), (same, _) = fitted(assignment), fitted(other)
    assert model.rules == same.rules
    np.testing.assert_array_equal(model.score(window), same.score(window))


@each(EVERY)
def test_under_a_strict_budget_it_sees_no_diagnosis_beyond_its_draw(method):
    assignment, _ = assignment_of(method, strict_budget=True)
    unseen = ~np.isin(np.arange(200), assignment.labels.draw(30, 0).train)
    task = task_of(assignment)
    drawn = replace(task.labels, train=task.labels.draw(30, 0).train)
    flipped = replace(drawn, positive=drawn.positive ^ unseen, classes=np.where(unseen, 0, drawn.classes))
    trial = Trial("b", method.name, 30, 0, 0, 0.05)
    first, second = (run_trial(trial, replace(task, labels=labels))[0] for labels in (drawn, flipped))
    assert first.rules == second.rules


@each(SAVED)
def test_the_model_that_is_tested_is_the_one_that_is_saved(method):
    assignment, _ = assignment_of(method)
    model, outcome = fitted(assignment)
    tree, arrays = pack(model)
    arrays = safetensors.numpy.load(safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()}))
    loaded = unpack(Model, json.loads(json.dumps(tree)), arrays, {Scorer: method.scorer})
    test = task_of(assignment).scored
    for strategy, predictions in loaded.predict(test).items():
        np.testing.assert_allclose(predictions.scores, outcome.predictions[strategy].scores, atol=1e-5)
        assert predictions.rule == outcome.predictions[strategy].rule
    if isinstance(loaded.scorer, ConceptScorer):
        np.testing.assert_allclose(loaded.scorer.head.score(loaded.scorer.head_inputs(test)), loaded.score(test))
