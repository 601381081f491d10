import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from support import Job

from conceptray.io.run_folder import RunFolder
from conceptray.report.latex import to_latex
from conceptray.report.page import write_report
from conceptray.report.published import reproduction

MARKUP = "<img src=x onerror=alert(1)>"
FORMULA = r"=1+1 $\bad{$ 50%&"


@pytest.fixture(scope="module")
def hostile_run(lesions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    table = pd.read_csv(lesions)
    names = [f"={MARKUP}{number}.jpg" for number in table.index]
    for source, name in zip(table.image, names, strict=True):
        shutil.copy(lesions.parent / source, folder / name)
    (folder / names[0]).write_text("broken")
    table = table.assign(image=names, label=table.label.replace("melanoma", MARKUP), subgroup_site=FORMULA).drop(
        columns="mask"
    )
    table.rename(columns={"concept_Asymmetry": f"concept_{FORMULA}"}).to_csv(folder / "=cases.csv")
    return Job(
        folder,
        "--dataset",
        folder / "=cases.csv",
        "--positive",
        MARKUP,
        "--methods",
        "grounded",
        "--train-sizes",
        "all",
    ).run()


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        assert not os.environ.get("CI"), "CI must have a browser"
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


def opened(browser, run):
    page, requests = browser.new_page(viewport={"width": 1100, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(run.output, "report.html").as_uri())
    assert len([url for url in requests if not url.startswith("data:")]) == 1
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return page


def test_the_page_is_self_contained_and_leads_with_the_answer(browser, demo_run):
    page = opened(browser, demo_run)
    auc = demo_run.table("summary.csv").query("method == 'grounded' and largest_size").auc.item()
    assert f"{auc:.3f}" in page.inner_text("#answer") and page.locator("#answer").bounding_box()["y"] < 300
    assert page.locator("figure").count() == 6 and page.locator(".case img").count() >= 4
    assert "Synthetic data" in page.inner_text("body") and "embeds some of your images" in page.inner_text("body")


def test_seven_backbones_stay_readable_on_screen_and_on_paper(browser, demo_run, tmp_path):
    run = RunFolder(str(shutil.copytree(demo_run.output, tmp_path / "run")))
    for name in ("summary", "concepts", "interventions"):
        table = run.read_table(f"{name}.csv")
        run.write_table(f"{name}.csv", pd.concat([table, *(table.assign(backbone=f"model-{n}") for n in range(6))]))
    write_report(run)
    page = opened(browser, Job(tmp_path))
    assert page.locator("#table-overview tbody tr").count() == 7
    assert page.locator("#table-results tbody tr:visible").count() == 8
    assert len(pd.read_csv(run.uri("tables", "results.csv")).Backbone) == 7 * 8
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1030})  # A4 within its margins.
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    assert max(figure.bounding_box()["height"] for figure in page.locator("figure").all()) < 1030


def test_thresholds_picked_on_the_test_set_are_labelled_in_exported_tables(demo_run):
    header = pd.read_csv(Path(demo_run.output, "tables", "operating_points.csv")).columns
    assert ["picked on the test set" in title for title in header if "sensitivity" in title] == [True, True]
    latex = Path(demo_run.output, "tables", "operating_points.tex").read_text()
    assert latex.replace(r"\\", " ").count("picked on the test set") == 2


def test_an_older_run_is_described_by_the_methods_that_made_it(demo_run, tmp_path):
    run = RunFolder(str(shutil.copytree(demo_run.output, tmp_path / "run")))
    added = ["positive_groups", "negative_groups", "withheld", "values_pooled", "validation_loss"]
    added += ["present_groups", "absent_groups", "auc_to_pass", "standing", "validated_overall"]
    for name in ("results", "summary", "comparisons", "subgroups", "concepts"):
        run.write_table(f"{name}.csv", run.read_table(f"{name}.csv").drop(columns=added, errors="ignore"))
    record = run.record()
    record["lead"] = record.pop("concept_model")
    del record["statistics"]
    Path(run.uri("run.json")).write_text(json.dumps(record))
    write_report(run)
    older, current = (Path(folder, "report.html").read_text() for folder in (run.root, demo_run.output))
    for phrase in ("An earlier version", "1,000 resamples", "1.96 standard errors"):
        assert phrase in older and phrase not in current
    for phrase in ("Best on validation", "counting independent groups", "such groups in a class"):
        assert phrase in current and phrase not in older


def test_hostile_text_stays_text_in_the_page(browser, hostile_run):
    page = opened(browser, hostile_run)
    assert MARKUP in page.inner_text("h1") and FORMULA in page.inner_text("body")
    assert page.locator("[onerror]").count() == 0


def test_hostile_text_stays_text_in_spreadsheets_and_latex(hostile_run):
    for path in Path(hostile_run.output).rglob("*.csv"):
        assert not pd.read_csv(path, dtype=str).stack().dropna().str.startswith(("=", "@")).any(), path
    assert r"=1+1 \$\textbackslash{}bad\{\$ 50\%\&" in Path(hostile_run.output, "tables", "concepts.tex").read_text()
    shared = to_latex(pd.DataFrame({"Dataset": "a_b", "Method": ["x", "y"]}))
    assert shared.count(r"a\_b") == 1 and r"y \\" in shared
    assert r"{[}x{]}\_\textless{}" in to_latex(pd.DataFrame({"a": ["[x]_<"]}))


def test_the_report_is_rebuilt_without_ray_or_torch_and_without_images(demo_run, tmp_path):
    run = shutil.copytree(
        demo_run.output, tmp_path / "run", ignore=shutil.ignore_patterns("report.html", "figures", "models")
    )
    code = "import sys, conceptray.cli; conceptray.cli.main(); assert not {'ray', 'torch'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code, "report", run, "--gallery", "false"], check=True)
    assert "image/jpeg" not in (run / "report.html").read_text()
    assert (run / "figures" / "efficiency.pdf").read_bytes().startswith(b"%PDF")


def test_published_figures_match_the_papers_and_give_the_gap(shared):
    paper = pd.read_csv(shared / "paper" / "published.csv").replace({"probe": "plain-probe"})
    for layout, rows in paper.groupby("dataset"):
        frozen = (rows.backbone == "MONET") | (layout == "ph2")
        method = frozen.map({True: "frozen", False: "projection"}).mask(rows.strategy == "plain-probe", "plain-probe")
        table = reproduction(
            rows.assign(method=method, bacc=rows.bacc / 100 + 0.01, largest_size=True, split="test"), layout
        )
        assert list(table.gap[: len(rows)]) == pytest.approx([1] * len(rows))
