from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from sklearn.linear_model import LogisticRegression

from conceptray.evaluation.metrics import auc
from conceptray.methods.concept_model import Head
from conceptray.methods.grounded.corrections import fit_evidence
from conceptray.methods.grounded.head import Standard, fit_differential, fit_head
from conceptray.methods.inputs import Concepts, Labels
from conceptray.methods.multinomial import Problem


def labels_of(classes, train, validation, names=("melanoma", "nevus", "carcinoma")):
    rows = np.arange(len(classes))
    return Labels(classes, classes == 0, rows, rows[:train], rows[train:validation], names)


def three_classes(count=3000):
    """Melanoma has more of a sign than nevi have, and less than the far commoner carcinomas."""
    rng = np.random.default_rng(0)
    classes = rng.choice(3, count, p=[0.15, 0.15, 0.7])
    sign, pigment = np.array([0.5, -1, 1.5])[classes], np.array([2, 2, -2])[classes]
    return np.column_stack([sign, pigment]) + rng.normal(size=(count, 2)), classes


def test_without_a_penalty_it_is_scikit_learns_multinomial_regression():
    values, classes = three_classes(600)
    x = np.column_stack([values, np.ones(600)])
    weights = Problem(x, classes - 1, np.ones(600), np.zeros(3), np.zeros((3, 2))).solve(1e-6)
    logits = LogisticRegression(alpha=0, tol=1e-10, max_iter=999).fit(values, classes).decision_function(values)
    np.testing.assert_allclose(x @ weights, logits[:, :1] - logits[:, 1:], atol=0.03)


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_with_signs_it_finds_the_constrained_optimum(seed):
    rng = np.random.default_rng(seed)
    x, rival = np.column_stack([rng.normal(size=(80, 4)), np.ones(80)]), rng.integers(-1, 2, 80)
    signs = np.vstack([rng.integers(-1, 2, (4, 2)), [0, 0]])
    problem = Problem(x, rival, np.ones(80), np.zeros(5), signs)

    def cost(flat):
        logits = np.column_stack([np.zeros(80), -x @ flat.reshape(5, 2)])
        return (logsumexp(logits, 1) - logits[np.arange(80), rival + 1]).sum() + flat @ problem._stiffness(1) @ flat / 2

    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in signs.ravel()]
    weights = problem.solve(1)
    assert (weights * signs >= 0).all() and cost(weights.ravel()) < minimize(
        cost, np.zeros(10), bounds=bounds
    ).fun + 1e-2


def test_a_sign_of_melanoma_counts_for_it_against_nevi_however_many_carcinomas_there_are():
    values, classes = three_classes()
    labels, test = labels_of(classes, 1500, 2000), np.arange(2000, 3000)
    head, _ = fit_head(Standard.of(values, labels.train, np.array([1.0, 0])), labels)
    against_nevi = test[classes[test] < 2]
    assert head.rivals == ("carcinoma", "nevus") and head.weights[0, 1] > 0.5 > 0 > head.weights[0, 0]
    assert auc(classes[against_nevi] == 0, head.score(values[against_nevi])) > 0.8
    differential = fit_differential(Standard.of(values, labels.train, np.zeros(2)), labels)
    chosen = np.insert(-differential.against_each(values[test]), 0, 0, axis=1).argmax(1)
    assert np.mean([np.mean(chosen[classes[test] == own] == own) for own in range(3)]) > 0.78


@given(st.integers(0, 999), st.integers(1, 6))
def test_contributions_add_up_to_the_score(seed, rivals):
    rng = np.random.default_rng(seed)
    head = Head(rng.normal(0, 4, (30, rivals)), rng.normal(0, 3, rivals), rng.random(30), np.ones(30))
    values = rng.random(30)
    contributions = head.weights_for(values) * (values - head.typical)
    assert head.base + contributions.sum() == pytest.approx(head.score(values[None])[0], abs=1e-8)


def test_against_nevi_a_known_sign_never_counts_the_other_way():
    values, classes = three_classes()
    labels = labels_of(classes, 1500, 2000)
    head, _ = fit_head(Standard.of(values, labels.train, np.array([-1.0, 0])), labels)
    assert head.weights[0, head.rivals.index("nevus")] == 0


def test_more_findings_help_and_beat_both_detectors_and_findings_alone():
    rng = np.random.default_rng(0)
    severity = rng.normal(size=(6000, 6))
    findings = (severity + rng.normal(size=severity.shape) > 0).astype(float)
    values = expit(0.9 * (severity + rng.normal(size=severity.shape)))
    classes = np.where(severity.sum(1) + rng.normal(size=6000) > 1.5, 0, 1)
    labels, test = labels_of(classes, 600, 900), np.arange(900, 6000)
    head, _ = fit_head(Standard.of(values, labels.train, np.ones(6)), labels)
    concepts = Concepts(dict.fromkeys("abcdef", "labelled"), findings, None, np.ones(6), None)
    head = replace(head, evidence=fit_evidence(head, values, concepts, labels))
    stated = [np.where(np.arange(6) < count, findings[test], np.nan) for count in range(7)]
    curve = [auc(classes[test] == 0, head.score(values[test], own)) for own in stated]
    assert (np.diff(curve) > 0).all() and curve[-1] > auc(classes[test] == 0, findings[test].sum(1)) + 0.02
