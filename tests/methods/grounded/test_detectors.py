import numpy as np
import pytest
from sklearn.linear_model import Ridge

from conceptray.evaluation.metrics import auc
from conceptray.methods import scaling
from conceptray.methods.grounded.detectors import _Ridge, fit_detectors


@pytest.mark.parametrize("width", [3, 30])
def test_left_out_scores_equal_refitting_without_the_group(width):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(8).repeat([1, 1, 1, 2, 2, 3, 6, 9]))
    x, y = rng.normal(size=(25, width)).astype(np.float32), rng.normal(size=(25, 2))
    known = np.arange(25) % 6 > 0
    y[~known] = np.nan
    found = _Ridge(x.copy(), known, groups).left_out(y, 2)
    for group in range(8):
        others = known & (groups != group)
        expected = Ridge(2).fit(x[others], y[others]).predict(x[groups == group])
        np.testing.assert_allclose(found[groups == group], expected, atol=2e-3)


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
