import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from conceptray.methods.inputs import Labels
from conceptray.methods.linear import fit_balanced
from conceptray.methods.logistic import platt


def labels_of(positive, train, groups=None):
    rows = np.arange(len(positive))
    return Labels(positive.astype(int), positive, rows if groups is None else groups, rows[:train], rows[train:])


@pytest.mark.parametrize("features", [5, 200])
def test_the_probe_is_class_balanced_logistic_regression(features):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, features))
    positive = x[:, 0] + rng.normal(size=150) > 1
    reference = LogisticRegression(alpha=2, class_weight="balanced", tol=1e-9).fit(x[:100], positive[:100])
    model = fit_balanced(x, labels_of(positive, 100), [2])
    np.testing.assert_allclose(x @ model.weights + model.intercept, reference.decision_function(x), atol=0.01)


def test_tied_penalties_are_told_apart_whatever_their_order():
    x = np.random.default_rng(0).normal(size=(60, 1))
    labels = labels_of(x[:, 0] > 0, 40)
    weights = [fit_balanced(x, labels, penalties).weights for penalties in ([100, 1], [1, 100], [1])]
    np.testing.assert_allclose(weights, [weights[2]] * 3, atol=0.01)


@given(st.integers(2, 12), st.integers(2, 12), st.integers(1, 3))
def test_inner_parts_hold_both_classes_and_whole_lesions(positives, negatives, images):
    groups = np.arange(positives + negatives).repeat(images)
    labels = labels_of(groups < positives, len(groups), groups)
    parts = labels.inner_parts()
    assert (np.sum(parts, 0) == 1).all()
    for part in parts:
        assert {*labels.positive[part]} == {True, False} and not {*groups[part]} & {*groups[~part]}


def test_calibration_recovers_a_slope_and_never_reverses_ranks():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=20_000)
    truth = rng.random(20_000) < 1 / (1 + np.exp(1 - 2 * scores))
    assert platt(scores, truth) == pytest.approx((2, -1), abs=0.1)
    assert platt(-scores, truth)[0] > 0
