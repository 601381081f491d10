"""The manual's clinical study, command by command."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix, roc_auc_score
from support import ROOT
from support import conceptray as command

import conceptray

FIRST = 300  # The rest of the demo's images are the second clinic's.


@pytest.fixture(scope="module")
def study(demo_run, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    cases = conceptray.demo(demo_run.store).rename(columns={"label": "diagnosis"}).drop(columns="mask")
    is_keratosis = (cases.diagnosis == "nevus") & (cases["concept_Black area"] == 1)
    cases["diagnosis"] = cases.diagnosis.mask(is_keratosis, "seborrhoeic keratosis")
    clinic = np.where(cases.index < FIRST, "A", "B")
    turn = cases.groupby([clinic, "diagnosis"]).cumcount()
    cases["lesion"] = clinic + "-" + cases.diagnosis.str[0] + (turn * 3 // 4).astype(str)
    cases["patient"] = clinic + (turn * 3 // 4).astype(str)
    cases["age"] = (50 + 10 * (cases.diagnosis == "melanoma") + rng.normal(0, 10, 400)).round().mask(turn == 3)
    cases["sex"] = rng.choice(["F", "m ", ""], 400)
    cases[:FIRST].to_csv(folder / "cases.csv", index=False)
    mirrored = Image.open(cases.image[0]).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    mirrored.save(folder / "again.jpg")
    (folder / "broken.jpg").write_text("not an image")
    odd = cases.iloc[[0, 1]].assign(image=["again.jpg", "broken.jpg"], lesion=["X", "Y"], patient=["X", "Y"])
    pd.concat([cases[FIRST:], odd]).to_csv(folder / "clinic.csv", index=False)
    says = (cases.diagnosis == "melanoma") ^ (rng.random(400) < 0.2)
    pd.DataFrame({"id": cases.image, "score": np.where(says, "Yes", "no")}).to_csv(folder / "reader.csv", index=False)

    environment = {"CONCEPTRAY_STORE": demo_run.store, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "study.md").read_text(), re.S))
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr.count("Starting Ray ...") == 1
    return folder


def run(study, name):
    return conceptray.open_run(study / "runs" / name)


def of_method(table, method="grounded"):
    return table[table.strategy == method]


def test_each_lesion_is_tested_once_and_the_folds_are_pooled(study):
    development, cases = run(study, "development"), pd.read_csv(study / "cases.csv")
    assert set(development.summary.method) == {"grounded", "probe", "covariates", "reader"}
    tested, (row,) = of_method(development.predictions), of_method(development.summary).itertuples()
    assert sorted(tested.id) == sorted(cases.lesion.unique())
    assert row.auc == pytest.approx(roc_auc_score(tested.label, tested.probability)) and row.auc > 0.9
    counts = confusion_matrix(tested.label, tested.predicted).ravel().tolist()
    assert [row.true_negatives, row.false_positives, row.false_negatives, row.true_positives] == counts
    folds = development.splits.query("split == 'test'").set_index("id").fold
    assert (cases.image.map(folds).groupby(cases.patient).nunique() == 1).all()
    assert development.model().card.trial == f"ViT-B-32_grounded_n{FIRST}_seed0_final"
    assert 0.6 < of_method(development.summary, "covariates").auc.item() < 0.9
    assert of_method(development.summary, "reader").auc.item() > 0.7


def test_the_threshold_comes_from_the_kept_scores_and_none_of_them_is_a_test_case(study):
    development = run(study, "development")
    for row in of_method(development.results).itertuples():
        tuning, tested = (own[own.trial == row.trial] for own in (development.tuning, development.predictions))
        assert not {*tuning.id} & {*tested.id}
        assert row.threshold == pytest.approx(tuning.score[tuning.label == 1].min())
    assert of_method(development.summary).sensitivity.item() > 0.93


def test_the_result_against_each_diagnosis_and_every_methods_subgroups(study):
    development = run(study, "development")
    tested = of_method(development.predictions)
    row = of_method(development.by_diagnosis).set_index("diagnosis").loc["nevus"]
    is_nevus = tested.id.str.contains("-n")
    among = tested[is_nevus | (tested.label == 1)]
    assert (row.images, row.flagged) == (is_nevus.sum(), pytest.approx(tested.predicted[is_nevus].mean()))
    assert row.auc == pytest.approx(roc_auc_score(among.label, among.probability))
    assert set(development.subgroups.method) == set(development.summary.method)


def test_the_second_clinic_meets_the_frozen_model_and_a_mirrored_training_picture_is_found(study):
    clinic, model = run(study, "clinic"), run(study, "development").model()
    assert set(clinic.results.split) == {"external"} and list(clinic.failures.id) == ["broken.jpg"]
    assert of_method(clinic.results).threshold.item() == pytest.approx(model.model.rule.threshold)
    assert set(clinic.predictions.id[clinic.predictions.leaked]) == {"X"}
    assert clinic.flow.set_index("step").images[["listed", "excluded", "analysed"]].tolist() == [102, 1, 101]


def test_recalibration_keeps_the_scores_and_never_tests_a_case_that_it_was_fitted_on(study):
    frozen, again = (run(study, name) for name in ("clinic", "recalibrated"))
    before, after = (of_method(own.predictions).set_index("id") for own in (frozen, again))
    assert sorted([*after.index, *of_method(again.tuning).id]) == sorted(before.index)
    np.testing.assert_allclose(after.score, before.score[after.index], atol=1e-5)
    assert again.model().model.rule.threshold == pytest.approx(of_method(again.results).threshold.item())
    assert again.model().model.rule != frozen.model().model.rule


def test_predict_has_a_row_for_every_image_and_agrees_with_evaluate_and_explain(study):
    scores, cases = pd.read_csv(study / "scores.csv").set_index("id"), pd.read_csv(study / "clinic.csv")
    assert sorted(scores.index) == sorted(cases.image) and "concept_Blue area" in scores
    assert scores.decision["broken.jpg"] == "no decision" and "not a JPEG" in scores.problem["broken.jpg"]
    by_lesion = cases.image.map(scores.score).groupby(cases.lesion).mean().dropna()
    stored = of_method(run(study, "clinic").predictions).set_index("id").score
    np.testing.assert_allclose(by_lesion, stored[by_lesion.index], atol=1e-4)
    first = cases.dropna().iloc[0]
    case = run(study, "development").model().explain(first.image, covariates={"Age": first.age, "sex": first.sex})
    assert case.score == pytest.approx(scores.score[first.image], abs=1e-4)
    assert [finding.concept for finding in case.findings[-2:]] == ["age", "sex"] and case.findings[-2].weight > 0
    for against in case.against().values():
        assert against["score"] == pytest.approx(against["base"] + sum(against["contributions"].values()))


def test_the_paper_is_written_from_the_runs_settings(study):
    folder = study / "runs" / "development"
    paragraph = (folder / "methods.txt").read_text()
    assert all(
        words in paragraph for words in ("300 images", "5-fold", "was the lesion", "at least 95%", "age and sex")
    )
    items = pd.read_csv(folder / "tables" / "tripod.csv")
    assert len(items) == 27 and not (items.iloc[:, 2:4] == "–").all(axis=1).any()
    for name in re.findall(r"`((?:tables|figures)/\w+)`", (ROOT / "docs" / "study.md").read_text()):
        assert list(folder.glob(f"{name}.*")), name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict runs/development --dataset clinic.csv --output cases.csv", "is not a table of predictions"),
        ("evaluate runs/development --dataset clinic.csv --output runs/development", "another folder"),
        ("evaluate runs/development --dataset clinic.csv --sensitivity 0.9", "needs --recalibrate"),
        ("evaluate runs/development --dataset doubtful.csv", "Training had no class 'SSM'"),
        ("evaluate runs/development --dataset old.csv", "is 'over 80', where the other cases have numbers"),
        ("benchmark --dataset cases.csv --folds 3 --splits runs/development", "can't be combined"),
        ("benchmark --dataset demo --unit patient", "needs patient ids"),
        ("benchmark --dataset cases.csv --covariates diagnosis", "is the diagnosis itself"),
        ("benchmark --dataset cases.csv --covariates agee", "has no column 'agee'"),
        ("benchmark --dataset cases.csv --folds 5 --scores r=short.csv", "has no score for 1 of the 300"),
        ("benchmark --dataset cases.csv --scores probe=reader.csv", "a name of letters and digits that no method"),
    ],
)
def test_bad_input_is_refused_with_its_cause(study, demo_run, monkeypatch, capsys, arguments, message):
    from conceptray.cli import main

    monkeypatch.chdir(study)
    monkeypatch.setenv("CONCEPTRAY_STORE", demo_run.store)
    clinic = pd.read_csv("clinic.csv")
    clinic.assign(diagnosis=clinic.diagnosis.mask(clinic.index == 0, "SSM")).to_csv("doubtful.csv")
    clinic.assign(age=clinic.age.astype(object).mask(clinic.index == 0, "over 80")).to_csv("old.csv")
    pd.read_csv("reader.csv")[1:].to_csv("short.csv")
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    assert message in stop.value.code


def test_predict_gives_the_scores_that_a_run_stored_from_an_empty_store(demo_run, tmp_path):
    stored = demo_run.table("predictions.parquet")
    for name in stored.id.unique()[:16]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(f"{demo_run.store}/demo-1/{name}", tmp_path / name)
    for method in ("probe", "frozen"):
        model = conceptray.load(demo_run.output, method)
        scores = model.score(tmp_path, store=tmp_path / ".store").set_index("id").score
        own = stored[(stored.trial == model.card.trial) & (stored.strategy == model.model.strategy)]
        np.testing.assert_allclose(scores, own.set_index("id").score[scores.index], atol=1e-4)
    assert "black box" in command("explain", demo_run.output, "x.jpg", "--method", "probe", check=False).stderr
