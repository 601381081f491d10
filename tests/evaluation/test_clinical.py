from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up import assignment_of, images_of, task_of
from scipy import stats
from sklearn.metrics import precision_score

from conceptray.data.splits import make_folds
from conceptray.evaluation.decision_curve import net_benefit
from conceptray.evaluation.intervals import Evidence, predictive_intervals
from conceptray.evaluation.metrics import auc, confusion
from conceptray.evaluation.predictions import Trial
from conceptray.methods.inputs import Labels
from conceptray.methods.probe import Probe
from conceptray.methods.trial import run_trial


def test_predictive_values_and_their_intervals_agree_with_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    positive = rng.random(300) < 0.2
    predicted = positive ^ (rng.random(300) < 0.15)
    found = confusion(positive, predicted)
    found |= predictive_intervals(Evidence.of(positive, predicted * 1.0, predicted, np.arange(300), 300))
    for name, side in (("ppv", True), ("npv", False)):
        assert found[name] == pytest.approx(precision_score(positive, predicted, pos_label=side))
        exact = stats.binomtest((positive[predicted == side] == side).sum(), (predicted == side).sum()).proportion_ci()
        assert (found[f"{name}_low"], found[f"{name}_high"]) == pytest.approx(exact)
    assert found["number_needed_to_excise"] == pytest.approx(1 / found["ppv"])


def test_net_benefit_of_vickers_and_elkins_worked_example():
    """902 men, 87 with the outcome. At a risk of 10%, the model has 65 true and 225 false positives."""
    positive = np.arange(902) < 87
    probabilities = np.where(np.isin(np.arange(902), [*range(65), *range(87, 87 + 225)]), 0.5, 0.01)
    assert net_benefit(positive, probabilities, np.array([0.1])) == pytest.approx([0.0443], abs=5e-5)


def test_with_shuffled_labels_cross_validation_is_at_chance():
    aucs, assignment = [], assignment_of(Probe())[0]
    for seed in range(12):
        rng, groups = np.random.default_rng(seed), np.arange(100).repeat(2)
        vectors = (rng.normal(size=(100, 40))[groups] + 0.1 * rng.normal(size=(200, 40))).astype(np.float32)
        positive = (rng.permutation(100) < 30)[groups]
        rows = pd.DataFrame(
            {"id": np.arange(200).astype(str), "group": groups, "positive": positive, "label": positive}
        )
        rows = rows.assign(image=rows.id, lesion=groups.astype(str), patient="", split="", failure="")
        logits = np.empty(200)
        for fold in make_folds(rows, "table", 5):
            labels = Labels(positive.astype(int), positive, groups, fold.train, fold.validation)
            inputs = replace(assignment.inputs, images=images_of(vectors, fold.train, fold.test))
            task = task_of(replace(assignment, inputs=inputs, labels=labels))
            predictions = run_trial(Trial("b", "probe", len(fold.train), 0, 0), task)[1].predictions["probe"]
            logits[fold.test] = predictions.rule.logits(predictions.scores)
        aucs.append(auc(positive, logits))
    print(f"\nMean AUC with shuffled labels: {np.mean(aucs):.3f}")
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.05)
