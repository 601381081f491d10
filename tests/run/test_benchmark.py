"""The whole job, on real Ray and real CLIP weights."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import duckdb
import pandas as pd
import psutil
import pytest
from servers import RAY, RayCluster
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, recall_score, roc_auc_score, roc_curve
from support import ROOT, Job, conceptray, descendants, wait_until

import conceptray as conceptray_library
from conceptray.evaluation.intervals import Evidence, intervals
from conceptray.evaluation.metrics import calibration

SMALL = ("--train-sizes", 20, "all", "--seeds", 0, "--epochs", 5)


def test_every_metric_can_be_recomputed_from_the_predictions(demo_run):
    results, predictions = demo_run.table("results.csv"), demo_run.table("predictions.parquet")
    assert set(results.method) == {"frozen", "projection", "probe", "grounded"}
    cases = predictions.groupby(["trial", "dataset", "split", "strategy"])
    assert len(cases) == len(results)
    for row in results.itertuples():
        own = cases.get_group((row.trial, row.dataset, row.split, row.strategy))
        assert row.auc == pytest.approx(roc_auc_score(own.label, own.score))
        assert row.bacc == pytest.approx(balanced_accuracy_score(own.label, own.predicted))
        assert row.sensitivity == pytest.approx(recall_score(own.label, own.predicted))
        assert row.specificity == pytest.approx(recall_score(own.label, own.predicted, pos_label=0))
        assert row.true_positives == (own.label & own.predicted).sum()
        assert row.brier == pytest.approx(brier_score_loss(own.label, own.probability))
        alarms, found, _ = roc_curve(own.label, own.score, drop_intermediate=False)
        assert row.specificity_at_90 == pytest.approx(1 - alarms[found >= 0.9].min())
        assert ((own.score >= row.threshold) == own.predicted).all()
        labels, scores = own.label.to_numpy() == 1, own.score.to_numpy()
        groups = own.group.to_numpy()
        found = intervals(Evidence.of(labels, scores, own.predicted.to_numpy() == 1, groups, groups.max() + 1))
        assert not found.pop("withheld") and pd.isna(row.withheld)
        for name, value in (found | calibration(labels, own.probability.to_numpy())).items():
            assert getattr(row, name) == pytest.approx(value)


def test_one_rate_is_selected_and_ray_train_fits_the_full_size(demo_run):
    fits = demo_run.table("results.csv").query("method == 'projection' and strategy == 'cbm'")
    assert (fits.groupby(["train_size", "seed"]).selected.sum() == 1).all()
    (final,) = fits[fits.fitted_by == "Ray Train"].itertuples()
    assert final.selected and final.train_size == fits.train_size.max()


def test_the_terminal_is_short_and_says_synthetic(demo_run):
    progress = re.compile(r"  \d+ of \d+")  # These come by the clock, so a slow machine prints more.
    lines = [line for line in demo_run.log.splitlines() if not progress.fullmatch(line)]
    assert lines[-1] == f"Report: {demo_run.output}/report.html"
    assert "synthetic" in lines[-3] and len(lines) < 43
    assert not any(mark in demo_run.log for mark in ("INFO", "WARNING", "pid=", "Traceback", "╭"))
    assert demo_run.table("results.csv").synthetic.all()


def test_the_terminal_names_the_best_on_validation_and_the_concept_model(demo_run):
    record = json.loads(Path(demo_run.output, "run.json").read_text())
    largest = demo_run.table("summary.csv").query("largest_size").set_index(["method", "strategy"])
    lead = largest.loc[record["lead"]["method"], record["lead"]["strategy"]]
    assert lead.validation_auc == pytest.approx(largest.validation_auc.max())
    assert f"Best on validation: {record['lead']['method']}" in demo_run.log and f"AUC {lead.auc:.3f}" in demo_run.log
    grounded = demo_run.table("concepts.csv").query("method == 'grounded' and not control")
    assert f"{grounded.validated_overall.sum()} of its {len(grounded)} concepts are validated" in demo_run.log


def test_grounded_concepts_beat_their_controls(demo_run):
    concepts = demo_run.table("concepts.csv").query("method == 'grounded' and source == 'labelled'")
    within = concepts.groupby(concepts.control_kind.fillna("own")).auc_within_diagnosis.mean()
    assert within["own"] > 0.95 > 0.8 > max(within["random directions"], within["diagnosis score"])
    assert set(demo_run.table("concepts.csv").method) == {"frozen", "projection", "probe", "grounded"}
    curve = demo_run.table("interventions.csv")
    assert curve.auc.iloc[0] == pytest.approx(demo_run.table("summary.csv").query("method == 'grounded'").auc.iloc[-1])


def test_a_second_run_does_no_work_even_in_a_new_folder(demo_run, tmp_path):
    again = Job(Path(demo_run.output).parent).run()
    assert "embedded 0 images and fitted 0 trials" in again.log
    elsewhere = Job(tmp_path, store=demo_run.store).run()
    assert "Embedded 0 images and fitted 0 trials" in elsewhere.log and "Starting Ray" not in elsewhere.log
    pd.testing.assert_frame_equal(elsewhere.metrics(), demo_run.metrics())


def test_a_run_is_not_overwritten_and_its_config_repeats_it(demo_run):
    refused = Job(Path(demo_run.output).parent, "--seeds", 7).run(check=False)
    assert refused.process.returncode == 1 and "differs in --seeds" in refused.log
    assert "This run is finished" in conceptray("benchmark", "--config", f"{demo_run.output}/config.yaml").stderr


def test_the_store_is_plain_parquet(demo_run):
    pattern = f"{demo_run.store}/embeddings/*/*.parquet"
    query = f"select count(distinct id), min(len(embedding)), min(len(middle)) from '{pattern}'"
    assert duckdb.sql(query).fetchall() == [(400, 512, 6144)]
    (folder,) = Path(demo_run.store, "embeddings").iterdir()
    assert "label" not in pd.read_parquet(folder)


def test_test_labels_change_no_selection_and_no_threshold(demo_run, tmp_path):
    table = pd.read_csv(f"{demo_run.store}/demo-1/demo.csv")
    table["split"] = table.image.map(demo_run.table("splits.csv").set_index("id").split)
    test = table.split == "test"
    answers = table.columns[(table.columns == "label") | table.columns.str.startswith("concept")]
    table.loc[test, answers] = table.loc[test, answers].sample(frac=1, random_state=0).to_numpy()
    shutil.copytree(demo_run.store, tmp_path / "store", ignore=shutil.ignore_patterns("trials"))
    table.to_csv(path := tmp_path / "store" / "demo-1" / "demo.csv", index=False)
    shuffled, original = Job(tmp_path, "--dataset", path, "--cpus", 1).run().metrics(), demo_run.metrics()
    pd.testing.assert_frame_equal(shuffled.drop(columns=["bacc", "auc"]), original.drop(columns=["bacc", "auc"]))
    assert shuffled.auc.max() < 0.75 < original.auc.max()


def test_a_submitted_job_with_bad_images_leaks_and_an_external_set(lesions, tmp_path):
    data = shutil.copytree(lesions.parent, tmp_path / "data")
    table = pd.read_csv(data / "lesions.csv")
    (data / table.image[0]).write_bytes((data / table.image[0]).read_bytes()[:900])
    (data / table.image[1]).unlink()
    table["split"] = ["train"] * 60 + ["validation"] * 20 + ["test"] * 40
    table["patient"] = [*range(99), 5, *range(100, 120)]
    table["sex"] = ["f", "m"] * 60
    table[:100].to_csv(data / "lesions.csv", index=False)
    table[100:].to_csv(data / "clinic.csv", index=False)
    job = Job(tmp_path, "--dataset", data / "lesions.csv", "--external", data / "clinic.csv", "--strict-budget", *SMALL)
    job.arguments += ["--methods", "frozen", "probe", "--gallery", "false"]
    with RayCluster("--num-cpus=1", dashboard=True) as cluster:
        submit = [RAY, "job", "submit", f"--address={cluster.dashboard}", "--", "python", "jobs/benchmark.py"]
        done = subprocess.run([*submit, *job.arguments], capture_output=True, text=True, cwd=ROOT, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Joining the Ray cluster" in done.stdout and "Images left out: 2" in done.stdout and "leak" in done.stdout
    failures = job.table("failures.csv")
    assert list(failures.id) == list(table.image[:2]) and "damaged" in failures.reason[0]
    results, predictions = job.table("results.csv"), job.table("predictions.parquet")
    assert (results.labels_used == results.train_size).all()
    assert (
        set(results.split) == {"test", "external"}
        and (results.groupby(["trial", "strategy"]).threshold.nunique() == 1).all()
    )
    assert set(predictions.id[predictions.leaked]) == {table.image[99]}
    row = results.query("split == 'test'").iloc[-1]
    clean = predictions.query("trial == @row.trial and split == 'test' and not leaked")
    assert row.auc_without_leaks == pytest.approx(roc_auc_score(clean.label, clean.score))
    assert set(job.table("subgroups.csv").value) == {"f", "m"}
    assert "2 image(s) could not be used" in Path(job.output, "report.html").read_text()


def test_bare_images_get_measured_concepts_and_it_listens_on_loopback(lesions, tmp_path):
    for row in pd.read_csv(lesions).itertuples():
        (tmp_path / "data" / row.label).mkdir(parents=True, exist_ok=True)
        shutil.copy(lesions.parent / row.image, tmp_path / "data" / row.label)
    job = Job(tmp_path, "--dataset", tmp_path / "data", "--methods", "grounded", "--differential", *SMALL).start()
    wait_until(lambda: descendants(job.process, "MapWorker"))
    own = {process.pid for process in descendants(job.process)} | {job.process.pid}
    listeners = {c.laddr.ip for c in psutil.net_connections("tcp") if c.pid in own and c.status == "LISTEN"}
    job.finish()
    assert listeners and listeners <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    concepts = json.loads(Path(job.output, "models/grounded_ViT-B-32/model.json").read_text())["concepts"]
    assert {concept["source"] for concept in concepts} == {"measured"}
    assert sum(concept["validated"] for concept in concepts) >= 10
    assert list(job.table("differential.csv").diagnosis) == ["melanoma", "nevus"]
    assert "the measurements alone" in set(job.table("comparisons.csv").other_strategy)
    assert len(json.loads(Path(job.output, "gallery.json").read_text())["outlines"]) >= 9


def test_another_diseases_vocabulary_measures_nothing_and_runs_on_its_prompts(demo_run, tmp_path):
    (tmp_path / "v.toml").write_text('template = "a scan of {}"\nreference = "a scan"\n[[concept]]\nname = "Shadow"')
    conceptray_library.demo(demo_run.store)[["image", "label"]].to_csv(tmp_path / "bare.csv")
    options = "--dataset", tmp_path / "bare.csv", "--vocabulary", tmp_path / "v.toml", "--methods", "grounded", "frozen"
    job = Job(tmp_path, *options, *SMALL, store=demo_run.store).run()
    assert "Embedded 0 images" in job.log and "None of its 1 concepts is validated" in job.log
    case = conceptray_library.load(job.output).explain(f"{demo_run.store}/demo-1/images/demo_0000.jpg")
    assert [finding.source for finding in case.findings] == ["text"]
    assert case.lesion is None and case.where("Shadow") is None
