"""Stored trials are reused by their keys, so a key must follow every input of its trial."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptray.config import Config
from conceptray.data.covariates import Covariate
from conceptray.data.manifest import CONCEPT, Dataset, columns_of
from conceptray.data.study import Study
from conceptray.embedding.backbones import Backbone
from conceptray.embedding.plan import Recipe
from conceptray.embedding.store import Store, Table
from conceptray.evaluation.predictions import Trial
from conceptray.io.naming import digest
from conceptray.methods.catalogue import METHODS
from conceptray.methods.vocabulary import load_vocabulary
from conceptray.run.inputs import Materials
from conceptray.run.trial_key import assignment_key, trial_key

VOCABULARY = load_vocabulary()
A, B = f"{CONCEPT}Veil", f"{CONCEPT}Dots"


@pytest.fixture(autouse=True, scope="module")
def without_a_backbone():
    def vectors(store, backbone, groups):
        return [np.array([[ord(letter) for letter in digest(prompt)] for prompt in group], float) for group in groups]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("conceptray.run.inputs.prompt_vectors", vectors)
        patch.setattr(Table, "load", lambda self, keys, columns: {name: np.zeros((1, 24)) for name in columns})
        yield


def key(method, seed, rows=lambda rows, row: rows, trial=None, config=None, recipe=None, backbone=None, words=None):
    rng, numbers = np.random.default_rng(seed), np.arange(40)
    table = pd.DataFrame({"id": numbers, "image": [f"{n:02}.jpg" for n in numbers], "positive": numbers % 2 == 0})
    table = table.assign(label=np.where(table.positive, "melanoma", "nevus"), key=table.image, role="main", dataset="d")
    table["split"] = ["train"] * 20 + ["validation"] * 10 + ["test"] * 10
    table[A], table[B] = rng.permutation(numbers % 2), numbers // 2 % 2
    table["covariate:age"] = numbers.astype(str)
    dataset = Dataset("d", "table", rows(table, rng.integers(1, 20)))
    study = Study([dataset], dataset.rows, [], concept_labels=columns_of(dataset.rows, CONCEPT)).split()
    model = Backbone("b", "b", **backbone or {})
    recipe = Recipe(Store("/store"), ((model, "centre"),), **recipe or {})
    vocabulary = replace(VOCABULARY, **words or {})
    materials = Materials(
        Config(**config or {}), study, recipe, vocabulary, {"b": [model]}, METHODS, (Covariate("age"),)
    )
    assignment = materials.assignment("b", study.folds[0], METHODS[method])
    return trial_key(assignment_key(assignment), replace(Trial("b", method, 20, 0, 0, 1e-3), **trial or {}))


def cell(column, change):
    def edit(rows, row):
        rows.loc[row, column] = change(rows.loc[row, column])
        return rows

    return edit


EVERY_METHOD = {
    "an image": {"rows": cell("key", lambda _: "other")},
    "a test image": {"rows": lambda rows, _: rows.assign(key=rows.key.replace("39.jpg", "other"))},
    "a label": {"rows": cell("label", lambda _: "keratosis")},
    "a class's name": {"rows": lambda rows, _: rows.assign(label=rows.label.replace("nevus", "mole"))},
    "the positive class": {"rows": lambda rows, _: rows.assign(positive=~rows.positive)},
    "a split": {"rows": cell("split", lambda _: "validation")},
    "a group": {"rows": lambda rows, row: rows.assign(patient=np.where(rows.id.isin([0, row]), "p", ""))},
    "the size": {"trial": {"size": 10}},
    "the seed": {"trial": {"seed": 1}},
    "the budget": {"config": {"strict_budget": True}},
    "the sensitivity": {"config": {"sensitivity": 0.9}},
    "a covariate": {"rows": cell("covariate:age", lambda _: "99")},
    "the weights": {"backbone": {"content": "other"}},
    "the precision": {"recipe": {"precision": "fp32"}},
    "masking": {"recipe": {"masked": True}},
}
PROMPTS = {
    "the reference": {"words": {"reference": "skin"}},
    "the concepts": {"words": {"concepts": VOCABULARY.concepts[1:]}},
}
CHANGES = {
    "covariates": EVERY_METHOD,
    "probe": EVERY_METHOD
    | {"the differential": {"config": {"differential": True}}, "the view": {"words": {"outlines": False}}},
    "plain-probe": EVERY_METHOD,
    "frozen": EVERY_METHOD | PROMPTS | {"the protocol": {"config": {"protocol": "authors"}}},
    "projection": EVERY_METHOD
    | PROMPTS
    | {"the rate": {"trial": {"learning_rate": 1e-5}}, "the epochs": {"config": {"epochs": 3}}},
    "grounded": EVERY_METHOD
    | {
        "the template": {"words": {"template": "a {}"}},
        "a concept's label": {"rows": cell(A, lambda value: 1 - value)},
        "a concept's name": {"rows": lambda rows, _: rows.rename(columns={A: f"{A}+"})},
        "two headers swapped": {"rows": lambda rows, _: rows.rename(columns={A: B, B: A})},
        "a prior": {"words": {"priors": {"veil": 1}}},
    },
}


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=3)
@given(seed=st.integers(0, 999))
def test_each_input_changes_the_key_and_nothing_else_does(method, seed):
    unchanged = key(method, seed)
    assert [name for name, change in CHANGES[method].items() if key(method, seed, **change) == unchanged] == []
    assert key(method, seed, config={"cpus": 1, "train_workers": 2}) == unchanged
    assert key(method, seed, rows=lambda rows, _: rows[::-1]) == unchanged
