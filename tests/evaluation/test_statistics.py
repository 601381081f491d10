import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import ndtr
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from conceptray.evaluation.bootstrap import Bootstrap, holm, interval, paired_p
from conceptray.evaluation.fidelity import collapse, concept_aucs, intervention_curve, is_validated
from conceptray.evaluation.metrics import auc, metrics, youden_threshold

CASES = st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.integers(1, 3)), min_size=2, max_size=30)


@given(CASES)
def test_auc_matches_scikit_learn_with_ties_and_weights(cases):
    labels, scores, weights = map(np.array, zip(*cases, strict=True))
    assume(0 < labels.sum() < len(labels))
    expected = roc_auc_score(labels, scores, sample_weight=weights)
    found = metrics(labels, scores, scores > 2, lambda bins, size: np.bincount(bins, weights, size)[:, None])
    assert found["auc"][0] == pytest.approx(expected)
    assert found["bacc"][0] == pytest.approx(balanced_accuracy_score(labels, scores > 2, sample_weight=weights))
    assert auc(labels, scores) == pytest.approx(roc_auc_score(labels, scores))


@given(CASES)
def test_no_threshold_beats_youdens(cases):
    labels, scores, _ = map(np.array, zip(*cases, strict=True))
    assume(0 < labels.sum() < len(labels))
    gain = lambda t: (scores[labels] >= t).mean() - (scores[~labels] >= t).mean()  # noqa: E731
    assert gain(youden_threshold(labels, scores)) == pytest.approx(max(map(gain, scores)))


def test_holm_by_hand():
    assert list(holm(np.array([0.04, 0.01, 0.03, 0.5]))) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_intervals_cover_and_the_paired_test_holds_its_level_with_clustered_images():
    rng, studies = np.random.default_rng(0), 1000
    groups = np.arange(250).repeat(rng.integers(1, 5, 250))
    bootstrap, rows = Bootstrap(groups), np.arange(len(groups))
    shift = 1.2  # Scores have unit variance, most of it shared within a lesion.
    truth = [ndtr(shift / 2), ndtr(shift / np.sqrt(2))]
    covered, rejected = np.zeros(2), 0
    for _ in range(studies):
        labels, common = (rng.random(250) < 0.3)[groups], 0.6 * rng.normal(size=250)[groups]
        pair = [
            shift * labels + common + 0.64 * rng.normal(size=250)[groups] + 0.48 * rng.normal(size=len(rows))
            for _ in "ab"
        ]
        first, second = (bootstrap.resample(rows, labels, scores, scores > shift / 2) for scores in pair)
        covered += [low <= value <= high for (low, high), value in zip(map(interval, first), truth, strict=False)]
        rejected += paired_p(auc(labels, pair[0]) - auc(labels, pair[1]), first[1] - second[1]) < 0.05
    print(f"coverage of BACC and AUC {covered / studies}; false rejections {rejected / studies}")
    assert all(0.93 <= share <= 0.97 for share in covered / studies)
    assert 0.035 <= rejected / studies <= 0.065


def test_a_diagnosis_score_cannot_pose_as_a_concept_within_a_diagnosis():
    rng = np.random.default_rng(0)
    diagnosis = rng.random(4000) < 0.5
    overall, within = concept_aucs(
        rng.random(4000) < 0.1 + 0.8 * diagnosis, diagnosis + rng.normal(0, 0.1, 4000), diagnosis
    )
    assert overall > 0.85 and within == pytest.approx(0.5, abs=0.03)


def test_a_concept_is_validated_only_above_chance_and_above_the_diagnosis_score():
    assert is_validated(0.7, 0.6, 50, 50)
    assert not any(is_validated(*case) for case in [(0.7, 0.75, 50, 50), (0.7, 0.5, 3, 50), (0.58, 0.5, 900, 900)])


def test_collapse_tells_one_number_from_many():
    many = np.random.default_rng(0).normal(size=(2000, 5))
    assert collapse(many) == pytest.approx(0.2, abs=0.03) and collapse(many[:, :1] * [1, -2, 3]) == pytest.approx(1)


def test_interventions_correct_the_most_doubtful_concept_first():
    scores, truth = np.array([[0.1, 0.4], [0.1, 0.6]]), np.array([[0, 1], [np.nan, 0]])
    curve = intervention_curve(scores, truth, np.ones(2), np.array([-0.1, 0.1]), np.array([True, False]))
    assert [point["bacc"] for point in curve] == [0, 1, 1]
