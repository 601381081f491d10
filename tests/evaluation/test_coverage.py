"""Seeded studies whose truth is known. `-n 0 -s` shows the figures, and `-m drill` runs the whole grid."""

from functools import reduce
from itertools import product
from operator import add
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri

from conceptray.evaluation.intervals import Evidence, intervals, paired
from conceptray.evaluation.metrics import METRICS


class Design(NamedTuple):
    positives: int  # Groups.
    negatives: int
    auc: float
    sensitivity: float
    spread: float  # Of the positives' scores. The negatives' is 1.
    images: str  # single; lesions, with near-identical images; or patients, who may have both classes.
    seeds: int = 1
    folds: int = 1


def draw_cases(rng, design):
    groups = np.arange(design.positives + design.negatives)
    labels = groups < design.positives
    if design.images == "patients":
        groups = np.where(labels, groups, groups - design.positives)
    images = 1 if design.images == "single" else rng.geometric(0.4, len(groups))
    return labels.repeat(images), groups.repeat(images)


def draw_noise(rng, design, groups):
    shared = 0.9 if design.images == "lesions" else 0.5
    by_group = rng.normal(size=groups.max() + 1)[groups]
    return np.sqrt(shared) * by_group + np.sqrt(1 - shared) * rng.normal(size=len(groups))


def binormal(design):
    """The positives' mean score, the threshold, and the true metrics."""
    shift = ndtri(design.auc) * np.hypot(1, design.spread)
    threshold = shift - design.spread * ndtri(design.sensitivity)
    specificity = ndtr(threshold)
    truth = (design.sensitivity + specificity) / 2, design.auc, design.sensitivity, specificity
    return shift, threshold, dict(zip(METRICS, truth, strict=True))


def model_evidence(rng, design, labels, groups, difficulty, mirrored=False):
    """A mirrored model has the classes' roles swapped: the same AUC and BACC, with other errors."""
    shift, threshold, _ = binormal(design)
    own, trials = draw_noise(rng, design, groups), []
    for _ in range(design.seeds):
        noise = 0.6 * difficulty + 0.64 * own + 0.48 * draw_noise(rng, design, groups)
        sign = -1 if mirrored else 1
        scores = sign * (np.where(labels != mirrored, shift + design.spread * sign * noise, sign * noise) - threshold)
        for fold in range(design.folds):
            at = groups % design.folds == fold
            trials.append(Evidence.of(labels[at], scores[at], scores[at] >= 0, groups[at], groups.max() + 1))
    return reduce(add, trials)


def simulate(design, studies):
    """Each interval's coverage and each test's false rejections; NaN where they are withheld."""
    rng, truth, rows = np.random.default_rng(0), binormal(design)[2], []
    for study in range(studies):
        labels, groups = draw_cases(rng, design)
        difficulty = draw_noise(rng, design, groups)
        own = model_evidence(rng, design, labels, groups, difficulty)
        rival = model_evidence(rng, design, labels, groups, difficulty, mirrored=bool(study % 2))
        found, row = intervals(own), {"mirrored": study % 2}
        assert bool(found["withheld"]) == (min(design.positives, design.negatives) < 5)
        for metric, value in truth.items():
            low, high = found[f"{metric}_low"], found[f"{metric}_high"]
            assert np.isnan(low) == (bool(found["withheld"]) and metric in ("auc", "bacc"))
            row[metric] = np.nan if np.isnan(low) else float(low <= value <= high)
        for metric in ("auc", "bacc"):
            test = paired(own, rival, metric)
            assert (test["p"] < 0.05) == (test["low"] > 0 or test["high"] < 0)
            row[f"{metric} rejected"] = np.nan if test["withheld"] else float(test["p"] < 0.05)
        rows.append(row)
    table = pd.DataFrame(rows)
    rejections = table.groupby("mirrored")[["auc rejected", "bacc rejected"]].mean().max()
    return design._asdict() | dict(table[list(METRICS)].mean()) | dict(rejections)


def check(designs, studies):
    table = pd.DataFrame(simulate(design, studies) for design in designs)
    by_count = table.groupby(["positives", "negatives"])
    coverage, rejections = by_count[list(METRICS)].min(), by_count[["auc rejected", "bacc rejected"]].max()
    print(f"\nThe worst of {len(table)} designs, {studies} studies each:")
    print(coverage.join(rejections).round(3).to_string())
    assert coverage.min(axis=None) >= 0.93
    assert rejections.max(axis=None) <= 0.06


COUNTS = [(1, 60), (2, 60), (5, 100), (10, 100), (50, 200), (100, 5), (10, 10)]
MODELS = [(0.6, 0.6, 1), (0.8, 0.7, 2), (0.9, 0.9, 0.5), (0.98, 0.97, 1), (0.95, 0.85, 3)]
IMAGES = ["single", "lesions", "patients"]
# A few positives hold all the errors of one model, and none of the other's.
SKEWED = [Design(positives, 1000, 0.9, 0.8, 5, "single") for positives in (10, 20, 50)]


def test_intervals_cover_and_paired_tests_hold_their_level():
    designs = [
        Design(*counts, *MODELS[(row + column) % len(MODELS)], images)
        for (row, counts), (column, images) in product(enumerate(COUNTS), enumerate(IMAGES))
    ]
    designs += [Design(5, 100, *MODELS[1], "lesions", folds=5), Design(10, 100, *MODELS[0], "single", seeds=3)]
    check([*designs, SKEWED[-1]], 600)


@pytest.mark.parametrize("model", MODELS)
def test_with_many_cases_the_auc_interval_is_as_narrow_as_its_spread_allows(model):
    rng, design, aucs, widths = np.random.default_rng(0), Design(1000, 1000, *model, "single"), [], []
    for _ in range(400):
        labels, groups = draw_cases(rng, design)
        evidence = model_evidence(rng, design, labels, groups, draw_noise(rng, design, groups))
        found = intervals(evidence)
        aucs.append(evidence.placements[1].sum())
        widths.append(found["auc_high"] - found["auc_low"])
    ratio = np.mean(widths) / (2 * 1.96 * np.std(aucs))
    print(f"\nAt an AUC of {design.auc}, the interval is {ratio:.2f} times as wide as the estimates' spread")
    assert 0.9 < ratio < 1.2


def cross_validated(rng, labels, signal):
    """The evidence of nearest-mean classifiers over five folds, and the mean of their true AUCs."""
    rows, features = np.arange(len(labels)), rng.normal(size=(len(labels), 30))
    features[labels, 0] += signal
    folds, truths = [], []
    for fold in range(5):
        test = rows % 5 == fold
        positive, negative = features[~test & labels].mean(0), features[~test & ~labels].mean(0)
        direction = (positive - negative) / np.linalg.norm(positive - negative)
        scores = (features[test] - (positive + negative) / 2) @ direction
        folds.append(Evidence.of(labels[test], scores, scores > 0, rows[test], len(rows), crossed=True))
        truths.append(ndtr(signal * direction[0] / np.sqrt(2)))
    return reduce(add, folds), np.mean(truths)


@pytest.mark.parametrize("signal", [0, 0.7, 2])
def test_they_hold_where_folds_train_one_anothers_models(signal):
    rng, labels, covered, rejected = np.random.default_rng(0), np.arange(200) < 40, [], []
    for _ in range(500):
        (own, truth), (rival, _) = cross_validated(rng, labels, signal), cross_validated(rng, labels, signal)
        found = intervals(own)
        covered.append(found["auc_low"] <= truth <= found["auc_high"])
        rejected.append(paired(own, rival, "auc")["p"] < 0.05)
    print(f"\nCross-validated, signal {signal}: coverage {np.mean(covered)}, false rejections {np.mean(rejected)}")
    assert np.mean(covered) >= 0.93 and np.mean(rejected) <= 0.06


@pytest.mark.drill
def test_the_whole_grid():
    designs = [Design(*counts, *model, images) for counts, model, images in product(COUNTS, MODELS, IMAGES)]
    repeated = product([(5, 100), (10, 100), (50, 200)], MODELS, [(3, 1), (1, 5)])
    check(designs + SKEWED + [Design(*counts, *model, "lesions", *trials) for counts, model, trials in repeated], 2000)
