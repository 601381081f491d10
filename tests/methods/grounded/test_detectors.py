import tracemalloc

import numpy as np
import pytest
from sklearn import linear_model

from conceptray.evaluation.metrics import auc
from conceptray.methods import scaling
from conceptray.methods.grounded.detectors import fit_detectors
from conceptray.methods.grounded.ridge import Ridge


@pytest.mark.parametrize("width", [3, 30])
def test_left_out_scores_equal_refitting_without_the_group(width):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(8).repeat([1, 1, 1, 2, 2, 3, 6, 9]))
    x, y = rng.normal(size=(25, width)).astype(np.float32), rng.normal(size=(25, 2))
    known = np.arange(25) % 6 > 0
    y[~known] = np.nan
    rows, penalties, found = rng.permutation(40)[:25], (2, 5), np.full((2, 25, 2), np.nan)
    table = np.full((40, width), np.nan, np.float32)
    table[rows] = x
    for lines, predicted in Ridge(table, rows, known, groups).left_out(y, penalties):
        found[:, lines] = predicted
    for penalty, own in zip(penalties, found, strict=True):
        for group in range(8):
            others = known & (groups != group)
            expected = linear_model.Ridge(penalty).fit(x[others], y[others]).predict(x[groups == group])
            np.testing.assert_allclose(own[groups == group], expected, atol=2e-3)


def test_detectors_make_no_copy_of_the_features():
    x = np.random.default_rng(0).standard_normal((60_000, 256), np.float32) / 16
    labels, axes = (x[:, :1] > 0).astype(float), np.eye(256, dtype=np.float32)
    tracemalloc.start()
    _, left_out = fit_detectors(x, axes, labels, np.arange(len(x)) // 2, x[:, 1:2], axes[:, 1:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2 and auc(labels[:, 0] > 0, left_out[:, 0]) > 0.99


def test_other_images_of_a_lesion_do_not_flatter_its_score():
    rng = np.random.default_rng(0)
    groups = np.arange(100).repeat(4)
    x = ((rng.normal(size=(100, 300))[groups] + 0.1 * rng.normal(size=(400, 300))) / 17).astype(np.float32)
    labels, axes = (rng.random((100, 1)) < 0.5)[groups].astype(float), np.eye(300, dtype=np.float32)

    def left_out_auc(units):
        return auc(labels[:, 0] > 0, fit_detectors(x, axes, labels, units, x[:, :1], axes[:, :1])[1][:, 0])

    assert left_out_auc(groups) < 0.62 and left_out_auc(np.arange(400)) > 0.95


def test_partly_filled_labels_teach_and_an_empty_column_keeps_its_prompt():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8)).astype(np.float32)
    labels = (x[:, :3] > 0).astype(float)
    labels[200:, 0] = labels[60:, 1] = labels[:, 2] = np.nan
    text = np.eye(8, dtype=np.float32)[:, [7, 7, 2]]
    detectors, left_out = fit_detectors(x, np.eye(8, dtype=np.float32), labels, np.arange(300), x @ text, text)
    scores = x @ detectors.weights
    assert all(auc(x[200:, concept] > 0, scores[200:, concept]) > 0.95 for concept in range(3))
    np.testing.assert_array_equal(detectors.weights[:, 2], text[:, 2])
    np.testing.assert_array_equal(np.isnan(left_out), np.isnan(labels))


def test_main_directions_are_orthonormal_and_keep_the_variance(monkeypatch):
    monkeypatch.setattr(scaling, "DIRECTIONS", 20)
    x = (np.random.default_rng(0).normal(size=(200, 60)) * 0.8 ** np.arange(60)).astype(np.float32)
    directions = scaling.main_directions(x)
    np.testing.assert_allclose(directions.T @ directions, np.eye(20), atol=1e-4)
    assert ((x @ directions) ** 2).sum() > 0.999 * (x**2).sum()
