import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import binomtest, mannwhitneyu
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from conceptray.evaluation.fidelity import (
    auc_to_pass,
    chance_weights,
    collapse,
    concept_aucs,
    standing,
)
from conceptray.evaluation.held_out import HeldOutConcepts
from conceptray.evaluation.intervals import Evidence, holm, intervals, paired
from conceptray.evaluation.interventions import intervention_curve
from conceptray.evaluation.metrics import auc, metrics, youden_threshold
from conceptray.evaluation.predictions import ConceptScores, Rule
from conceptray.methods.concept_model import Head

CASES = st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.integers(1, 3)), min_size=2, max_size=30)


@given(CASES)
def test_auc_matches_scikit_learn_with_ties(cases):
    labels, scores, groups = map(np.array, zip(*cases, strict=True))
    assume(0 < labels.sum() < len(labels))
    expected, found = roc_auc_score(labels, scores), metrics(labels, scores, scores > 2)
    assert found["auc"] == auc(labels, scores) == pytest.approx(expected)
    assert found["bacc"] == pytest.approx(balanced_accuracy_score(labels, scores > 2))
    evidence = Evidence.of(labels, scores, scores > 2, groups, 4)
    assert evidence.placements.sum(1) == pytest.approx([expected, expected])


@given(CASES)
def test_no_threshold_beats_youdens(cases):
    labels, scores, _ = map(np.array, zip(*cases, strict=True))
    assume(0 < labels.sum() < len(labels))
    gain = lambda t: (scores[labels] >= t).mean() - (scores[~labels] >= t).mean()  # noqa: E731
    assert gain(youden_threshold(labels, scores)) == pytest.approx(max(map(gain, scores)))


def test_holm_by_hand():
    assert list(holm(np.array([0.04, 0.01, 0.03, 0.5]))) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def evidence_of(positives, found, negatives=60, copies=1):
    """Of a model that clears every negative, and ranks the positives that it misses last."""
    groups = np.arange(positives + negatives).repeat(copies)
    scores = np.select([groups < found, groups < positives], [1, -1], 0)
    return Evidence.of(groups < positives, scores, scores > 0, groups, positives + negatives)


@pytest.mark.parametrize(("positives", "found"), [(1, 1), (1, 0), (2, 1), (20, 20), (20, 13), (500, 470)])
@pytest.mark.parametrize("copies", [1, 4])
def test_sensitivity_gets_the_exact_interval_which_copies_and_seeds_do_not_narrow(positives, found, copies):
    evidence = evidence_of(positives, found, copies=copies)
    for ends in (intervals(evidence), intervals(evidence + evidence + evidence)):
        exact = binomtest(found, positives).proportion_ci()
        assert (ends["sensitivity_low"], ends["sensitivity_high"]) == pytest.approx(tuple(exact), abs=1e-6)


def test_a_perfect_result_on_twenty_positives_is_not_certain():
    ends = intervals(evidence_of(20, 20))
    assert ends["auc_low"] == pytest.approx(0.025 ** (1 / 20)) and ends["auc_high"] == pytest.approx(1)
    assert 0.9 < ends["bacc_low"] < 0.92


@pytest.mark.parametrize(("positives", "negatives"), [(1, 60), (60, 4), (0, 60)])
def test_too_few_groups_of_either_class_withhold_with_the_reason(positives, negatives):
    perfect, useless = (evidence_of(positives, found, negatives, copies=10) for found in (positives, 0))
    ends, test = intervals(perfect), paired(perfect, useless, "auc")
    assert np.isnan([ends["auc_low"], ends["bacc_high"], test["low"], test["p"]]).all()
    assert f"{positives} positive and {negatives} negative" in ends["withheld"] == test["withheld"]
    assert 0 < ends["specificity_low"] < 1


def test_a_model_does_not_differ_from_itself():
    test = paired(evidence_of(20, 20), evidence_of(20, 20), "bacc")
    assert test["p"] == 1 and test["low"] < 0 < test["high"]


def test_a_diagnosis_score_cannot_pose_as_a_concept_within_a_diagnosis():
    rng = np.random.default_rng(0)
    diagnosis = rng.random(4000) < 0.5
    overall, within = concept_aucs(
        rng.random(4000) < 0.1 + 0.8 * diagnosis, diagnosis + rng.normal(0, 0.1, 4000), diagnosis
    )
    assert overall > 0.85 and within == pytest.approx(0.5, abs=0.03)


def test_a_concept_passes_only_above_chance_and_above_the_diagnosis_score():
    assert standing(within=0.7, control=0.6, needed=0.65) == "passed"
    assert standing(0.7, 0.75, 0.65) == standing(0.62, 0.5, 0.65) == "failed"
    assert standing(0.85, 0.5, 0.9) == standing(1, 0.5, 1.1) == standing(np.nan, np.nan, np.nan) == "too few examples"


def test_the_auc_to_pass_is_the_rank_tests_with_copies_counted_once():
    def needed(groups, copies=1):
        groups = np.arange(groups).repeat(copies)
        return auc_to_pass(chance_weights(groups % 5 == 0, groups * 0, groups, groups.max() + 1), 30, crossed=False)

    wins = round(20 * 80 * needed(100))
    at_the_bar = (wins + np.arange(20)) // 20 - np.linspace(0.1, 0.9, 20)
    test = mannwhitneyu(at_the_bar, np.arange(80), alternative="greater", use_continuity=False)
    assert test.statistic == wins and test.pvalue == pytest.approx(0.025 / 30, rel=0.02)
    assert needed(100, copies=6) == pytest.approx(needed(100)) and needed(10_000) == 0.6


def test_collapse_tells_one_number_from_many():
    many = np.random.default_rng(0).normal(size=(2000, 5))
    assert collapse(many) == pytest.approx(0.2, abs=0.03) and collapse(many[:, :1] * [1, -2, 3]) == pytest.approx(1)


def test_interventions_correct_the_most_doubtful_concept_first():
    scores, truth = np.array([[0.1, 0.4], [0.1, 0.6]]), np.array([[0, 1], [np.nan, 0]])
    places = {("own", "test"): np.arange(2)}
    held_out = HeldOutConcepts(pd.DataFrame(truth), np.array([True, False]), None, None, 2, places, False)
    concepts = ConceptScores(None, {0: "labelled", 1: "labelled"}, scores)
    head, rule = Head.linear(np.ones(2), np.zeros(2), -0.6), Rule(0, False, (1, 0), 1, 0)
    curve = intervention_curve(held_out, concepts, head, rule)
    assert [point["bacc"] for point in curve] == [0, 1, 1]
