"""Stored trials are reused by their keys, so a key must follow every input of its trial."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptray.concepts.vocabulary import load_vocabulary
from conceptray.config import Config
from conceptray.datasets.manifest import CONCEPT, Dataset, columns_of
from conceptray.encoders.backbones import Backbone
from conceptray.extraction.plan import Recipe
from conceptray.methods.task import Trial
from conceptray.store.tables import Store
from conceptray.study import Study
from conceptray.workbench import Workbench

VOCABULARY = load_vocabulary()
A, B = f"{CONCEPT}Veil", f"{CONCEPT}Dots"


def key(method, seed, rows=lambda rows, row: rows, trial=None, config=None, recipe=None, backbone=None, words=None):
    rng, numbers = np.random.default_rng(seed), np.arange(40)
    table = pd.DataFrame({"id": numbers, "image": [f"{n:02}.jpg" for n in numbers], "positive": numbers % 2 == 0})
    table = table.assign(label=np.where(table.positive, "melanoma", "nevus"), key=table.image, role="main", dataset="d")
    table["split"] = ["train"] * 20 + ["validation"] * 10 + ["test"] * 10
    table[A], table[B] = rng.permutation(numbers % 2), numbers // 2 % 2
    dataset = Dataset("d", "table", rows(table, rng.integers(1, 20)))
    (study := Study([dataset], dataset.rows, [])).split()
    study.concept_labels = columns_of(study.rows, CONCEPT)
    model = Backbone("b", "b", **backbone or {})
    bench = Workbench(
        Config(**config or {}),
        study,
        Recipe(Store("/store"), (model,), **recipe or {}),
        replace(VOCABULARY, **words or {}),
        {"b": [model]},
    )
    return bench.outcome_uri(replace(Trial("b", method, 20, 0, 0, 1e-3), **trial or {}))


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
    "the weights": {"backbone": {"content": "other"}},
    "the precision": {"recipe": {"precision": "fp32"}},
    "masking": {"recipe": {"masked": True}},
}
PROMPTS = {"the template": {"words": {"template": "a {}"}}, "the concepts": {"words": {"concepts": ()}}}
CHANGES = {
    "probe": EVERY_METHOD,
    "plain-probe": EVERY_METHOD,
    "frozen": EVERY_METHOD | PROMPTS | {"the protocol": {"config": {"protocol": "authors"}}},
    "projection": EVERY_METHOD
    | PROMPTS
    | {"the rate": {"trial": {"learning_rate": 1e-5}}, "the epochs": {"config": {"epochs": 3}}},
    "grounded": EVERY_METHOD
    | PROMPTS
    | {
        "a concept's label": {"rows": cell(A, lambda value: 1 - value)},
        "a concept's name": {"rows": lambda rows, _: rows.rename(columns={A: f"{A}+"})},
        "two headers swapped": {"rows": lambda rows, _: rows.rename(columns={A: B, B: A})},
        "a prior": {"words": {"priors": {"veil": 1}}},
    },
}


@pytest.mark.parametrize("method", CHANGES)
@settings(max_examples=3)
@given(seed=st.integers(0, 999))
def test_each_input_changes_the_key_and_nothing_else_does(method, seed):
    unchanged = key(method, seed)
    assert [name for name, change in CHANGES[method].items() if key(method, seed, **change) == unchanged] == []
    assert key(method, seed, config={"cpus": 1, "train_workers": 2}) == unchanged
    assert key(method, seed, rows=lambda rows, _: rows[::-1]) == unchanged
