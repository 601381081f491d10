import numpy as np
import pytest
from scipy import stats

from conceptray.evaluation.units import Units
from conceptray.methods.thresholds import HeldOutScores, Policy, for_sensitivity


@pytest.mark.parametrize(("positives", "images"), [(60, 1), (100, 1), (300, 1), (1000, 1), (60, 3)])
def test_the_threshold_keeps_its_sensitivity_on_new_cases(positives, images):
    rng, groups = np.random.default_rng(0), np.arange(2 * positives).repeat(images)
    positive, kept = groups < positives, []
    for _ in range(400):
        scores = 2 * positive + 0.8 * rng.normal(size=2 * positives)[groups] + 0.6 * rng.normal(size=len(groups))
        rule, _ = Policy(0.95).fix_rule(HeldOutScores(np.arange(len(groups)), scores), positive, groups)
        kept.append(stats.norm.sf(rule.threshold - 2) >= 0.95)
    print(f"\n{positives} positives with {images} images each: kept in {np.mean(kept):.1%} of studies")
    assert np.mean(kept) >= 0.9 and rule.assured_sensitivity >= 0.95


@pytest.mark.parametrize(("count", "missed"), [(59, 0), (92, 0), (93, 1), (124, 2), (153, 3)])
def test_it_is_wilks_tolerance_limit(count, missed):
    """The published sample sizes for 95% coverage with 95% confidence are 59, 93, 124 and 153."""
    threshold, assured = for_sensitivity(np.arange(count), 0.95)
    assert threshold == missed
    assert assured == pytest.approx(stats.binomtest(count - missed, count, alternative="greater").proportion_ci().low)


def test_too_few_positives_assure_less():
    assert for_sensitivity(np.arange(20), 0.95) == (0, pytest.approx(0.05 ** (1 / 20)))


def test_a_lesion_is_its_images_mean_and_a_patient_the_worst_lesion():
    lesions, scores = np.array([5, 5, 2, 7]), np.array([1.0, 3, 4, 0])
    assert list(Units(lesions, lesions).scores(scores)) == [4, 2, 0]
    assert list(Units(lesions, np.array([1, 1, 0, 1])).scores(scores)) == [4, 2]
