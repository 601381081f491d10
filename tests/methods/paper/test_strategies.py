import math

import numpy as np
import pandas as pd
import pytest
from made_up import images_of, task_of

from conceptray.embedding.backbones import resolve_backbone
from conceptray.embedding.store import Store
from conceptray.embedding.text import prompt_vectors
from conceptray.evaluation.predictions import Trial
from conceptray.methods.inputs import Inputs, Labels
from conceptray.methods.paper.frozen import Frozen
from conceptray.methods.paper.strategies import Prompts, Protocol, choose_protocol, strategy_scores
from conceptray.methods.trial import Assignment, run_trial
from conceptray.methods.vocabulary import load_vocabulary

X, Y, Z = np.eye(3)
IMAGE = np.array([[0.6, 0.8, 0.0]])
PROMPTS = Prompts(
    classes=np.array([X, Y, Z]),
    reference=np.array([X]),
    concepts=np.array([X, Y]),
    descriptions=[np.array([X, Y, Z]), np.array([Y])],
    positive_classes=np.array([True, False, False]),
    coefficients=np.array([2.0, -1.0]),
    concept_names=("x", "y"),
)


def scores(protocol):
    return {name: value[0] for name, value in strategy_scores(IMAGE, PROMPTS, protocol).items()}


def test_the_papers_strategies_by_hand():
    assert scores(Protocol()) == pytest.approx(
        {"baseline": 0.6 - 0.8, "cbm": 2 * 0.6 - 0.8, "gpt-cbm": 2 * 1.4 / 3 - 0.8}
    )


def test_the_authors_strategies_by_hand():
    s = lambda x: 1 / (1 + math.exp(-x))  # noqa: E731
    assert scores(choose_protocol("authors", "isic2018")) == pytest.approx(
        {"baseline": -0.2, "cbm": 0.4, "gpt-cbm": 0.6}
    )
    assert scores(choose_protocol("authors", "derm7pt"))["baseline"] == pytest.approx(0.8)
    expected = {"baseline": s(0.2), "cbm": 2 * s(0) - s(0.2), "gpt-cbm": 2 * s(0.1) - s(0.2)}
    assert scores(choose_protocol("authors", "ph2")) == pytest.approx(expected)
    assert scores(choose_protocol("paper", "ph2", 0.1))["cbm"] == pytest.approx(2 * s(0) - s(2))


def fold_values(paper, vectors, prompts, protocol):
    ids = pd.Index(vectors["ids"])
    positive = pd.read_csv(paper / "splits/PH2/PH2_dataset.csv", index_col="images").labels[ids].to_numpy() == 1
    found = []
    for fold in range(5):
        train, test = (
            ids.get_indexer(pd.read_csv(paper / f"splits/PH2/PH2_{name}_split_{fold}.csv").images)
            for name in ("train", "test")
        )
        labels = Labels(positive.astype(int), positive, np.arange(200), train, train[:0])
        inputs = Inputs(images_of(vectors["vectors"], train, test), protocol=protocol, prompts=prompts)
        _, outcome = run_trial(Trial("", "frozen", 0, 0, fold), task_of(Assignment(Frozen(), inputs, labels)))
        decisions = {name: own.rule.decide(own.scores) for name, own in outcome.predictions.items()}
        y = positive[test]
        found.append({name: 50 * (d[y].mean() + 1 - d[~y].mean()) for name, d in decisions.items()})
    return pd.DataFrame(found)


def published(paper, backbone, strategy):
    table = pd.read_csv(paper / "published.csv").set_index(["dataset", "backbone", "strategy"])
    return [float(value) for value in table.per_fold_or_seed["ph2", backbone, strategy].split()]


def test_the_authors_fifteen_ph2_fold_values(shared, tmp_path):
    paper, backbone = shared / "paper", resolve_backbone("ViT-B-32")
    words = load_vocabulary(str(paper / "prompts.csv"))
    groups = [[words.class_prompt(name, False) for name in ("melanoma", "nevus")], [words.reference]]
    groups += [[c.prompt for c in words.weighted], *(c.descriptions for c in words.weighted)]
    matrices = prompt_vectors(Store.open(str(tmp_path)), backbone, groups)
    coefficients, names = np.array([c.coefficient for c in words.weighted]), [c.name for c in words.weighted]
    prompts = Prompts(*matrices[:3], matrices[3:], np.array([True, False]), coefficients, names)
    found = fold_values(paper, np.load(paper / "ph2-ViT-B-32.npz"), prompts, choose_protocol("authors", "ph2"))
    for strategy in ("baseline", "cbm", "gpt-cbm"):
        assert list(found[strategy]) == pytest.approx(published(paper, "ViT-B-32", strategy), abs=0.01)


def test_monets_five_cbm_fold_values(shared):
    vectors = np.load(shared / "paper" / "ph2-MONET.npz")
    concepts, weights = vectors["concept_vectors"], {c.name: c.coefficient for c in load_vocabulary().weighted}
    coefficients = np.array([weights[name] for name in vectors["concepts"]])
    prompts = Prompts(
        concepts[:2], concepts[:1], concepts, list(concepts[:, None]), np.array([True, False]), coefficients, [*weights]
    )
    found = fold_values(shared / "paper", vectors, prompts, choose_protocol("authors", "ph2", 0.0101))
    assert list(found.cbm) == pytest.approx(published(shared / "paper", "MONET", "cbm"), abs=0.01)
