"""Builds report.html, its figures and its tables from a run's folder alone."""

import base64
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure
from pyarrow import parquet

from conceptray.data.audit import has_leaks, leak_count, warnings_of
from conceptray.evaluation.intervals import FEWEST_GROUPS
from conceptray.io import files
from conceptray.io.run_folder import RunFolder
from conceptray.methods.catalogue import METHODS
from conceptray.methods.grounded.method import Grounded
from conceptray.report import figures, tables
from conceptray.report.headline import headline
from conceptray.report.latex import to_latex
from conceptray.report.picture import bars
from conceptray.report.published import MEAN, reproduction
from conceptray.report.style import encode, styled

LISTED_FAILURES = 200
LONG_TABLE = 24
NUMERIC = re.compile(r"([\d.,()<−–/ ]|to|of)+")
OPERATING = {
    f"Specificity % at {level}% sensitivity (threshold picked on the test set)": f"specificity_at_{level}"
    for level in (90, 95)
}
OPERATING |= {"Brier score": "brier", "Calibration error": "calibration_error"}
WITHOUT_LEAKS = {"BACC %": "bacc", "BACC % without leaks": "bacc_without_leaks"}
WITHOUT_LEAKS |= {"AUC": "auc", "AUC without leaks": "auc_without_leaks"}


def write_report(run: RunFolder, with_images: bool = True) -> None:
    record, audit = run.record() or {}, files.read_json(run.uri("audit.json"))
    names = ("summary", "comparisons", "subgroups", "concepts", "interventions", "failures")
    summary, comparisons, subgroups, concepts, interventions, failures = (run.read_table(f"{n}.csv") for n in names)
    lead, means = record["lead"], tables.concept_means(concepts)
    largest, paper = tables.at_largest_size(summary), reproduction(summary, record["layout"])

    whole = _model_tables(summary, comparisons, means, has_leaks(audit)) | {
        "overview": tables.overview(largest[: len(largest) if largest.backbone.nunique() > 1 else 0]),
        "subgroups": tables.subgroups(subgroups),
        "published": tables.published(paper),
        "splits": tables.split_counts(audit),
    }
    for name, table in whole.items():
        if len(table):
            table = table.assign(Data="synthetic") if record["synthetic"] else table
            run.write_table(f"tables/{name}.csv", table, encoding="utf-8-sig")  # Or Excel garbles the dashes.
            files.write(run.uri("tables", f"{name}.tex"), to_latex(table))
    # With many backbones, the page shows the lead one's rows and folds the rest away.
    own_summary, own_pairs, own_means = (t[t.backbone == lead["backbone"]] for t in (summary, comparisons, means))
    near = (own_pairs.other_backbone == lead["backbone"]) | (own_pairs.other_strategy == own_pairs.strategy)
    excerpts = _model_tables(own_summary, own_pairs[near], own_means, has_leaks(audit))
    excerpts = {name: table for name, table in excerpts.items() if len(table) < len(whole[name]) > LONG_TABLE}

    several_sizes = summary.train_size[summary.train_size > 0].nunique() > 1
    by_ray_train = [name for name, method in METHODS.items() if method.uses_ray_train]
    drawings: dict[str, tuple[Callable[[pd.DataFrame], Figure], pd.DataFrame]] = {
        "efficiency": (figures.efficiency, summary[: len(summary) if several_sizes else 0]),
        "roc": (figures.roc_and_calibration, _predictions(run, record)),
        "fidelity": (figures.fidelity, own_means[own_means.auc.notna()]),
        "interventions": (figures.interventions, interventions),
        "published": (figures.against_published, paper[~paper.backbone.astype(str).str.startswith(MEAN)]),
        "training_time": (figures.training_time, largest[largest.method.isin(by_ray_train)]),
    }
    drawn = {
        name: _draw(run, name, *drawing, record["synthetic"]) for name, drawing in drawings.items() if len(drawing[1])
    }

    gallery = files.read_json(run.uri("gallery.json"))
    for case in gallery["cases"]:
        case.update(bars=bars(case, 6), picture=case["picture"] if with_images else None)
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.tests["numeric"] = lambda cell: bool(NUMERIC.fullmatch(str(cell)))
    page = environment.get_template("page.html").render(
        run=record,
        audit=audit,
        warnings=warnings_of(audit),
        leak_count=leak_count(audit),
        headline=headline(record, summary, comparisons, means),
        bootstrapped="statistics" not in record,
        pooled_values="values_pooled" in subgroups and (subgroups.values_pooled > 1).any(),
        default_method=Grounded.name,
        fewest_groups=FEWEST_GROUPS,
        tables=whole,
        excerpts=excerpts,
        figures=drawn,
        gallery=gallery,
        has_images=any(case["picture"] for case in gallery["cases"]),
        failures=failures.head(LISTED_FAILURES).drop(columns="path"),
        failure_count=len(failures),
        intervention_split=interventions.split.iloc[0] if len(interventions) else None,
    )
    files.write(run.uri("report.html"), page)
    run.update(report="report.html")


def _model_tables(
    summary: pd.DataFrame, comparisons: pd.DataFrame, concept_means: pd.DataFrame, leaky: bool
) -> dict[str, pd.DataFrame]:
    """The tables that grow with the number of backbones."""
    largest, comparisons = tables.at_largest_size(summary), tables.test_set_first(comparisons)
    controls = comparisons.other_strategy == "random directions"
    return {
        "results": tables.results(largest),
        "without_leaks": tables.columns(largest[: len(largest) if leaky else 0], WITHOUT_LEAKS),
        "operating_points": tables.columns(largest, OPERATING),
        "comparisons": tables.comparisons(comparisons[~controls]),
        "controls": tables.comparisons(comparisons[controls]),
        "efficiency": tables.efficiency(summary[summary.split == "test"]),
        "fidelity": tables.fidelity(concept_means, by_concept=False),
        "concepts": tables.fidelity(concept_means, by_concept=True),
    }


def _predictions(run: RunFolder, record: dict[str, Any]) -> pd.DataFrame:
    """Those of the lead backbone's selected trials, at the largest size and the first seed."""
    results = run.read_table("results.csv")
    own = (results.backbone == record["lead"]["backbone"]) & (results.seed == record["settings"]["seeds"][0])
    methods = results[own & results.selected & results.largest_size].groupby("trial").method.first()
    system, path = files.filesystem(uri := run.uri("predictions.parquet"))
    wanted = [("trial", "in", list(methods.index))]
    predictions = files.patiently(uri, lambda: parquet.read_table(path, filesystem=system, filters=wanted)).to_pandas()
    return predictions.assign(method=predictions.trial.map(methods))


def _draw(
    run: RunFolder, name: str, draw: Callable[[pd.DataFrame], Figure], table: pd.DataFrame, synthetic: bool
) -> str:
    with styled():
        figure = draw(table)
        if synthetic:
            figure.suptitle("Synthetic data", x=0.995, ha="right", size=9, weight="bold")
        svg = encode(figure, "svg")
        figure.set_layout_engine("none")  # It has been laid out once, which is most of the cost.
        files.write(run.uri("figures", f"{name}.pdf"), encode(figure, "pdf"))
    files.write(run.uri("figures", f"{name}.svg"), svg)
    return base64.b64encode(svg).decode()
