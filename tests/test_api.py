"""The library, as a notebook uses it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from support import ROOT
from support import conceptray as command

import conceptray
from conceptray.options import from_keywords

WITH_HER_OWN_RAY = """
import logging, os, sys
import pandas as pd, ray, ray.data
import conceptray

table, store, output = sys.argv[1:]
ray.init("local", num_cpus=2, include_dashboard=False)
kept = ray.put("hers")

def state():
    levels = [handler.level for name in ("ray", "ray.data") for handler in logging.getLogger(name).handlers]
    return dict(os.environ), levels, ray.data.DataContext.get_current().enable_progress_bars

before = state()
methods = ["mine:Mine", "examples.nearest_mean:NearestMean"]
run = conceptray.benchmark(table, methods=methods, train_sizes="all", store=store, output=output)
assert ray.get(kept) == "hers"
assert state() == before, [(a, b) for a, b in zip(state(), before) if a != b]
"""
HER_MODULE = """
from sklearn.linear_model import LogisticRegression
open("imported", "a").write("x")
class Mine(LogisticRegression):
    def decision_function(self, x):
        return 2 * super().decision_function(x)
"""


def test_a_dataframe_is_read_as_its_table_is(lesions, tmp_path, monkeypatch):
    monkeypatch.chdir(lesions.parent)
    frame = pd.read_csv(lesions).assign(patient=np.where(np.arange(120) < 100, np.arange(120) // 2, np.nan))
    frame.drop(columns="mask").assign(image=f"{lesions.parent}/" + frame.image).to_csv(table := tmp_path / "t.csv")
    expected = json.loads(command("audit", "--dataset", table, "--json").stdout)
    frames = [frame, frame.set_index("image"), frame.assign(image=frame.image.map(Path)).sample(frac=1, random_state=0)]
    for given in [*frames, frame.astype({"label": "category"})]:
        found = conceptray.audit(given)
        assert (found["splits"], found["groups"], found["classes"]) == (expected["splits"], 70, expected["classes"])
    with pytest.raises(conceptray.UserError, match=r"DataFrame, row 7 .* has no label"):
        conceptray.audit(frame.assign(label=frame.label.mask(frame.index == 7)))


def test_keywords_take_what_python_users_pass(tmp_path):
    (tmp_path / "c.yaml").write_text("epochs: 7\nseeds: [9]")
    options = {"backbones": "RN50", "seeds": np.arange(2), "positive": 1, "columns": {"label": "Histology"}}
    config = from_keywords("benchmark", tmp_path, options | {"train_sizes": (10, "all"), "config": tmp_path / "c.yaml"})
    assert (config.dataset, config.backbones, config.seeds, config.epochs) == (str(tmp_path), ["RN50"], [0, 1], 7)
    assert (config.positive, config.columns, config.train_sizes) == (["1"], ["label=Histology"], [10, "all"])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "probe"}, "Is it 'methods'"), ({"precision": "low"}, "precision"), ({"seeds": [-1]}, "seeds")],
)
def test_bad_options_raise_and_do_not_exit(options, message):
    with pytest.raises(conceptray.UserError, match=message):
        conceptray.benchmark("demo", **options)


def test_a_run_is_tables_and_shows_its_headline(demo_run):
    run = conceptray.open_run(demo_run.output)
    pd.testing.assert_frame_equal(run.predictions, demo_run.table("predictions.parquet"))
    assert "<table" in run._repr_html_() and "Best on validation" in run._repr_html_()
    assert repr(run) in demo_run.log and run.model("probe").card.method == "probe"
    vectors = conceptray.embed("demo", store=demo_run.store)
    assert len(vectors) == 400 and np.linalg.norm(np.stack(vectors.embedding), axis=1) == pytest.approx(1, abs=1e-5)


def test_her_ray_is_left_as_it_was_and_opening_the_run_imports_nothing_of_hers(demo_run, tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    (tmp_path / "mine.py").write_text(HER_MODULE)
    (tmp_path / "job" / "job.py").write_text(WITH_HER_OWN_RAY)
    arguments = [sys.executable, "job/job.py", "demo", demo_run.store, tmp_path / "run"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    (tmp_path / "imported").unlink()
    monkeypatch.chdir(tmp_path)
    command("report", "run")
    run = conceptray.open_run("run")
    assert set(run.results.method) == {"Mine", "nearest-mean"} and len(run.comparisons) == 2
    assert run.results.auc.min() > 0.8 and not (tmp_path / "imported").exists()


@pytest.mark.drill
def test_the_example_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("CONCEPTRAY_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    notebook = nbformat.read(ROOT / "examples" / "compare_backbones.ipynb", 4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    pages = "".join(output.get("data", {}).get("text/html", "") for output in shown)
    assert "frozen is skipped: facebook/dinov2-small reads no text" in pages
    summary = conceptray.open_run(tmp_path / "runs" / "notebook").summary.set_index(["backbone", "method"])
    for backbone in ("ViT-B-32", "facebook/dinov2-small"):
        assert all(summary.auc[backbone][method] > 0.8 for method in ("grounded", "probe", "Neighbours"))
