import numpy as np
from sklearn.linear_model import Ridge

from conceptray.concepts import features
from conceptray.concepts.detectors import _Ridge, fit_detectors
from conceptray.evaluation.metrics import auc


def test_left_out_errors_equal_refitting():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(15, 30)).astype(np.float32), rng.normal(size=(15, 1))
    refitted = [y[row] - Ridge(2).fit(np.delete(x, row, 0), np.delete(y, row)).predict(x[[row]]) for row in range(15)]
    np.testing.assert_allclose(_Ridge(x.copy()).left_out_errors(y, 2), refitted, atol=1e-3)


def test_partly_filled_labels_teach_and_an_empty_column_keeps_its_prompt():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8)).astype(np.float32)
    labels = (x[:, :3] > 0).astype(float)
    labels[200:, 0] = labels[60:, 1] = labels[:, 2] = np.nan
    text = np.eye(8, dtype=np.float32)[:, [7, 7, 2]]
    detectors, left_out = fit_detectors(x, np.eye(8, dtype=np.float32), labels, x @ text, text)
    scores = x @ detectors.weights
    assert all(auc(x[200:, concept] > 0, scores[200:, concept]) > 0.95 for concept in range(3))
    np.testing.assert_array_equal(detectors.weights[:, 2], text[:, 2])
    np.testing.assert_array_equal(np.isnan(left_out), np.isnan(labels))


def test_main_directions_are_orthonormal_and_keep_the_variance(monkeypatch):
    monkeypatch.setattr(features, "DIRECTIONS", 20)
    x = (np.random.default_rng(0).normal(size=(200, 60)) * 0.8 ** np.arange(60)).astype(np.float32)
    directions = features.main_directions(x)
    np.testing.assert_allclose(directions.T @ directions, np.eye(20), atol=1e-4)
    assert ((x @ directions) ** 2).sum() > 0.999 * (x**2).sum()
