"""A run's tables, from made-up studies and outcomes whose truth is known."""

from itertools import permutations, product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from conceptray.data.manifest import SUBGROUP
from conceptray.data.splits import Fold
from conceptray.data.study import Study
from conceptray.evaluation.concept_proof import concept_table
from conceptray.evaluation.predictions import ConceptScores, Outcome, Predictions, Rule, Trial
from conceptray.io.run_folder import RunFolder
from conceptray.methods.probe import Probe
from conceptray.methods.vocabulary import load_vocabulary
from conceptray.report.headline import headline
from conceptray.report.tables import concept_means
from conceptray.run.held_out import held_out_concepts
from conceptray.run.results import Sweep, write_results


def cases(count, positives, copies=1, dataset="own", **columns):
    groups = np.arange(count).repeat(copies)
    rows = pd.DataFrame({"group": groups, "positive": groups < positives, "dataset": dataset})
    rows["role"] = "main" if dataset == "own" else "external"
    rows["label"] = np.where(rows.positive, "melanoma", "nevus")
    return rows.assign(**columns)


def study_of(*datasets, folds=1, concepts=None):
    """Every row is held out. With several folds, each trains on the others' test rows."""
    rows = pd.concat(datasets, ignore_index=True).assign(image_key="", failure="", split="", lesion="", patient="")
    rows = rows.assign(id=rows.index.astype(str), group=rows.groupby(["dataset", "group"], sort=False).ngroup())
    place = rows.group[rows.role == "main"].to_numpy() % folds
    parts = [Fold(k, np.flatnonzero(place != k), place[:0], np.flatnonzero(place == k)) for k in range(folds)]
    labels = pd.DataFrame(np.full((len(rows), 1), np.nan) if concepts is None else concepts).rename(columns=str)
    named = [SimpleNamespace(name=name, synthetic=False, excluded={}) for name in rows.dataset.unique()]
    return Study(named, rows, [], parts, concept_labels=labels)


def outcome_of(study, trial, scores, concepts=None, validation=(0.8, 0.5), scale=1.0):
    """`scores` and `concepts` have a row for each of the study's. The threshold is 0, and `scale` a fold's unit."""
    rows, sources = study.scored(study.folds[trial.fold]), dict.fromkeys(study.concept_labels, "labelled")
    predictions = Predictions(scores[rows] * scale, Rule(0.0, False, (1 / scale, 0.0), *validation))
    concepts = scores[:, None].repeat(len(sources), 1) if concepts is None else concepts
    found = ConceptScores(scores[rows], *(() if trial.method == "probe" else (sources, concepts[rows])))
    return Outcome({trial.method: predictions}, trial.method, np.zeros(len(rows), bool), found)


def trial_of(method="grounded", backbone="A", seed=0, fold=0):
    return Trial(backbone, method, 50, seed, fold, full=True)


def scores_of(study, separation, seed=0):
    positive = study.rows.positive.to_numpy()
    return separation * (positive - 0.5) + np.random.default_rng(seed).normal(size=len(positive))


@pytest.fixture
def evaluate(tmp_path):
    def evaluated(study, outcomes):
        sweep = Sweep(outcomes, set(outcomes), {trial.method: Probe() for trial in outcomes}, {}, None)
        findings = write_results(run := RunFolder(str(tmp_path)), study, sweep, load_vocabulary(), {})
        names, record = ("summary", "comparisons", "concepts", "subgroups", "by_diagnosis"), findings.record()
        found = SimpleNamespace(record=record, **{name: run.read_table(f"{name}.csv") for name in names})
        found.defaults = {method: arm.backbone for method, arm in findings.choices.items()}
        found.said = headline(
            record, found.summary, found.comparisons, concept_means(found.concepts), found.by_diagnosis
        )
        return found

    return evaluated


def test_subgroups_pool_folds_on_one_scale_while_the_headline_stays_their_mean(evaluate):
    sex = {f"{SUBGROUP}sex": ["f"] * 3 + ["m"] * 17 + ["f"] * 40 + ["m"] * 39 + [""]}
    study = study_of(cases(100, 20, **sex), cases(30, 10, dataset="clinic", **{f"{SUBGROUP}sex": "f"}), folds=5)
    rows, by_seed = study.rows, [scores_of(study, 1.5, seed) for seed in (0, 1)]
    trials = [trial_of(seed=seed, fold=fold) for seed, fold in product((0, 1), range(5))]
    run = evaluate(study, {t: outcome_of(study, t, by_seed[t.seed], scale=10.0**t.fold) for t in trials})

    def mean_auc(among):
        return np.mean([roc_auc_score(rows.positive[among], scores[among]) for scores in by_seed])

    own, table = rows.dataset == "own", run.subgroups.set_index(["dataset", "value"])
    assert table[["images", "positives"]].to_numpy().tolist() == [[43, 3], [56, 17], [30, 10]]
    for (dataset, value), row in table.iterrows():
        assert row.auc == pytest.approx(mean_auc((rows.dataset == dataset) & (rows[f"{SUBGROUP}sex"] == value)))
    assert list(table.auc_low.isna()) == list(table.withheld.notna()) == [True, False, False]
    test = run.summary.iloc[0]
    assert test.auc == pytest.approx(np.mean([mean_auc(own & (rows.group % 5 == fold)) for fold in range(5)]))
    assert test.positive_groups == 20 and test.auc_low < test.auc < test.auc_high


def test_a_columns_rarest_values_share_a_named_row(evaluate):
    sites = [f"common {number % 30}" for number in range(3000)] + [f"rare {number}" for number in range(5000)]
    study = study_of(cases(8000, 1000, **{f"{SUBGROUP}site": sites}))
    table = evaluate(study, {trial_of(): outcome_of(study, trial_of(), scores_of(study, 1))}).subgroups
    assert len(table) == 31 and table.images.sum() == 8000
    assert list(table.iloc[-1][["value", "images", "values_pooled"]]) == ["(5,000 other values)", 5000, 5000]


@pytest.mark.parametrize(("losses", "expected"), [((0.3, 0.2, 0.3), "B"), ((0.3, 0.3, 0.3), "A")])
def test_tied_backbones_are_told_apart_by_loss_and_then_by_name_in_any_order(evaluate, losses, expected):
    study, outcomes = study_of(cases(60, 20)), {}
    for separation, (backbone, loss) in enumerate(zip("ABC", losses, strict=True)):  # C is best on the test set.
        trial = trial_of(backbone=backbone)
        outcomes[trial] = outcome_of(study, trial, scores_of(study, separation), validation=(1.0, loss))
    for order in permutations(outcomes):
        run = evaluate(study, {trial: outcomes[trial] for trial in order})
        assert run.record["lead"]["backbone"] == run.defaults["grounded"] == expected


def test_the_leads_backbone_is_the_one_explained_unless_it_lacks_the_model(evaluate):
    study = study_of(cases(60, 20))
    aucs = {("probe", "B"): 0.95, ("grounded", "A"): 0.9, ("grounded", "B"): 0.8}
    aucs |= {("projection", "A"): 0.6, ("projection", "C"): 0.7}
    outcomes = {
        trial_of(*model): outcome_of(study, trial_of(*model), scores_of(study, 1), validation=(auc, 0.5))
        for model, auc in aucs.items()
    }
    run = evaluate(study, outcomes)
    assert run.defaults == {"probe": "B", "grounded": "B", "projection": "C"}
    assert run.record["concept_model"] == {"backbone": "B", "method": "grounded", "strategy": "grounded"}


def probe_and_grounded(evaluate, rows, separation):
    """The probe is the better on validation, and the grounded model's three concepts are coin flips."""
    rng = np.random.default_rng(0)
    study = study_of(rows, concepts=rng.random((len(rows), 3)) < 0.5)
    probe, grounded = trial_of("probe"), trial_of()
    outcomes = {
        grounded: outcome_of(study, grounded, scores_of(study, 0, 1), rng.random((len(rows), 3)), (0.6, 0.5)),
        probe: outcome_of(study, probe, scores_of(study, separation), validation=(0.9, 0.5)),
    }
    return evaluate(study, outcomes)


def test_a_probe_that_is_ahead_leads_with_the_concept_models_shortfall_beside_it(evaluate):
    run = probe_and_grounded(evaluate, cases(200, 60, **{f"{SUBGROUP}sex": ["f", "m"] * 100}), 3)
    (pair,) = run.comparisons.query("metric == 'auc'").itertuples()
    assert (pair.method, pair.other_method) == ("grounded", "probe") and pair.high < 0 and pair.p < 0.001
    assert run.said.lead.startswith("Best on validation: probe on A") and "chance" not in run.said.lead
    assert f"gain over probe on A is −{-pair.difference:.3f}" in run.said.concepts
    assert "None of its 3 concepts is validated" in run.said.concepts and not run.said.warnings
    assert list(run.subgroups.method) == ["grounded", "grounded", "probe", "probe"]


def test_the_headline_says_when_the_lead_is_no_better_than_chance(evaluate):
    assert "no better than chance" in probe_and_grounded(evaluate, cases(200, 60), 0).said.lead


def test_one_melanoma_concludes_nothing(evaluate):
    run = probe_and_grounded(evaluate, cases(40, 1, copies=3), 9)
    assert run.comparisons[["low", "high", "p", "p_holm"]].isna().all(axis=None)
    assert "AUC 1.000 (too few cases)" in run.said.lead
    assert "too few cases to conclude anything" in run.said.warnings[0] and "1 positive" in run.said.warnings[0]


def examined(study, concepts_of_trial):
    scores = {t: outcome_of(study, t, np.zeros(len(own)), own).concepts for t, own in concepts_of_trial.items()}
    return concept_table(held_out_concepts(study), scores, {}, {}).query("not control")


@pytest.mark.parametrize(
    ("count", "works", "there", "overall"),
    [(200, True, "passed", True), (200, False, "failed", False), (6, False, "too few examples", True)],
)
def test_a_concept_is_validated_unless_a_dataset_that_can_judge_it_fails_it(count, works, there, overall):
    present = np.arange(200 + count)[:, None] % 2 == 0
    study = study_of(cases(200, 60), cases(count, 2, dataset="clinic", label=np.nan), concepts=present)
    scores = np.random.default_rng(0).random(present.shape)
    scores[: len(scores) if works else 200] += present[: len(scores) if works else 200]
    table = examined(study, {trial_of(): scores})
    assert list(table.standing) == ["passed", there] and list(table.validated) == [True, there == "passed"]
    assert list(table.validated_overall) == [overall] * 2


def test_telling_two_benign_classes_apart_does_not_validate_a_concept():
    rng, keratosis = np.random.default_rng(0), np.arange(600) >= 350
    rows = cases(600, 100)
    rows.loc[keratosis, "label"] = "keratosis"
    present = rng.random(600) < np.where(keratosis, 0.9, 0.1)
    scores = keratosis + 0.1 * rng.normal(size=600)
    (row,) = examined(study_of(rows, concepts=present[:, None]), {trial_of(): scores[:, None]}).itertuples()
    assert row.auc > 0.85 and row.auc_within_diagnosis < 0.6 and row.standing == "failed"


@pytest.mark.parametrize("runs", [40, pytest.param(400, marks=pytest.mark.drill)])
@pytest.mark.parametrize(("copies", "seeds", "folds"), [(1, 1, 1), (5, 1, 1), (3, 3, 1), (3, 1, 5)])
def test_thirty_coin_flips_are_seldom_validated(copies, seeds, folds, runs):
    rng, lesions, lucky = np.random.default_rng(0), 100, 0
    for _ in range(runs):
        present = (rng.random((lesions, 30)) < rng.uniform(0.1, 0.5, 30)).repeat(copies, 0)
        features = rng.normal(size=(lesions, 10)).repeat(copies, 0) + 0.05 * rng.normal(size=(len(present), 10))
        study = study_of(cases(lesions, 30, copies), folds=folds, concepts=present)
        detected = {}
        for seed, fold in product(range(seeds), study.folds):
            # Over folds, the detectors learn from the very labels that judge the other folds' detectors.
            taught = present[fold.train] - present[fold.train].mean(0) if folds > 1 else None
            directions = features[fold.train].T @ taught if folds > 1 else rng.normal(size=(10, 30))
            detected[trial_of(seed=seed, fold=fold.number)] = features @ directions
        lucky += examined(study, detected).validated_overall.any()
    print(f"\n{copies} images a lesion, {seeds} seeds, {folds} folds: {lucky} of {runs} runs validate any concept")
    assert lucky / runs <= 0.05
