"""A store and a run that release 0.2.0 made, with that release's own code."""

import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from support import ROOT, Job
from support import conceptray as command

import conceptray

RELEASE = "4b47e2d"


@pytest.fixture(scope="module")
def released(lesions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE, "conceptray"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
    options = "--train-sizes", "all", "--seeds", 0, "--epochs", 3, "--learning-rates", 0.001
    job = Job(folder, "--dataset", lesions, "--methods", "grounded", "projection", *options)
    environment = os.environ | {"PYTHONPATH": str(folder)}
    old = [sys.executable, "-m", "conceptray", "benchmark", *job.arguments]
    subprocess.run(old, cwd=folder, env=environment, check=True, capture_output=True)
    assert conceptray.open_run(job.output)._folder.record()["versions"]["conceptray"] == "0.2.0"
    return job


@pytest.mark.parametrize(("method", "strategy"), [("grounded", "grounded"), ("projection", "cbm")])
def test_its_models_give_their_old_scores(released, lesions, method, strategy):
    model = conceptray.load(released.output, method)
    stored = released.table("predictions.parquet").query("trial == @model.card.trial and strategy == @strategy")
    cases = model.explain_all([lesions.parent / name for name in stored.id])
    assert [case.score for case in cases] == pytest.approx(list(stored.score), abs=1e-4)
    assert [case.probability for case in cases] == pytest.approx(list(stored.probability), abs=1e-4)
    finding = cases[0].findings[0]
    moved = cases[0].intervene({finding.concept: 1}).score - cases[0].score
    assert moved == pytest.approx(finding.weight * (1 - finding.value))


def test_its_report_is_rebuilt_and_its_tables_are_untouched(released, tmp_path):
    run = shutil.copytree(released.output, tmp_path / "run")
    assert "An earlier version" in command("report", run).stdout
    pd.testing.assert_frame_equal(pd.read_csv(run / "results.csv"), released.table("results.csv"))


def test_no_image_is_embedded_again(released, lesions):
    assert "Embedded 0 images" in command("embed", "--dataset", lesions, "--store", released.store).stdout


def test_it_works_with_predict_and_evaluate(released, lesions, tmp_path):
    model = conceptray.load(released.output)
    stored = released.table("predictions.parquet").query("trial == @model.card.trial").set_index("id").score
    scores = model.score(lesions, store=released.store).set_index("id").score
    assert list(scores[stored.index]) == pytest.approx(list(stored), abs=1e-4)
    later = conceptray.open_run(released.output).evaluate(lesions, store=released.store, output=tmp_path, gallery=False)
    assert set(later.results.method) == {"grounded", "projection"}
    assert set(later.predictions.id[~later.predictions.leaked]) == set(stored.index)
