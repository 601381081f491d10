"""Assignments on made-up features, for tests that need no image and no backbone."""

from dataclasses import replace

import numpy as np

from conceptray.embedding.features import Features, FeatureTable
from conceptray.methods.inputs import Concepts, Images, Inputs, Labels, Rows
from conceptray.methods.paper.strategies import Prompts, Protocol, unit
from conceptray.methods.trial import Assignment, prepare_tasks

WIDTH = 16


def features_of(vectors):
    return Features(vectors, vectors, vectors.astype(np.float16), np.empty((len(vectors), 0)))


def images_of(vectors, train, scored):
    table = FeatureTable("made up", np.empty((len(vectors), 0)), [lambda: features_of(vectors)])
    return Images(table, Rows(train, scored, train, scored, np.arange(len(vectors))))


def assignment_of(method, seed=0, strict_budget=False):
    """Two concepts decide the diagnosis. Rows 0 to 99 train, 100 to 139 validate, and 140 to 199 are the test."""
    rng, rows = np.random.default_rng(seed), np.arange(200)
    present = rng.random((200, 3)) < 0.5
    positive = present[:, 0] & present[:, 1]
    axes = np.eye(WIDTH, dtype=np.float32)
    vectors = unit(present @ axes[:3] + axes[3] + 0.1 * rng.normal(size=(200, WIDTH))).astype(np.float32)
    seen, names = rows < 140, ("Veil", "Dots", "Hair")
    labels = Labels(
        np.where(seen, positive, -1), positive & seen, rows, rows[:100], rows[100:140], ("nevus", "melanoma")
    )
    concept_labels = np.where(rows[:, None] < 100, present, np.nan)
    classes, signs = np.array([axes[3], unit(axes[[0, 1, 3]].sum(0))]), np.array([1.0, 1, 0])
    offered = {
        "concepts": Concepts(dict.fromkeys(names, "labelled"), concept_labels, axes[:, :3], signs, np.empty((200, 0))),
        "prompts": Prompts(classes, axes[3:4], axes[:3], list(axes[:3, None]), np.array([False, True]), signs, names),
        "protocol": Protocol(),
        "epochs": 6,
        "differential": True,
    }
    images = images_of(vectors, rows[:100], rows[140:])
    if not method.looks_at_images:
        images = replace(
            images, features=replace(images.features, covariates=np.where(rows[:, None] % 9, present, np.nan))
        )
    inputs = Inputs(images, **{name: offered[name] for name in method.needs})
    return Assignment(method, inputs, labels, strict_budget), positive


def task_of(assignment):
    return prepare_tasks([assignment])[assignment.method.name]
