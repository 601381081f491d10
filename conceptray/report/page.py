"""Builds report.html, its figures and its tables from a run's folder alone."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure
from pyarrow import parquet

from conceptray.data.audit import has_leaks, leak_count, warnings_of
from conceptray.evaluation.intervals import FEWEST_GROUPS
from conceptray.evaluation.predictions import GIVEN, MEASUREMENTS_CONTROL, RANDOM_CONTROL
from conceptray.io import files
from conceptray.io.run_folder import RunFolder
from conceptray.methods.catalogue import METHODS
from conceptray.methods.grounded.method import Grounded
from conceptray.report import clinical, figures, tables
from conceptray.report.headline import headline
from conceptray.report.latex import to_latex
from conceptray.report.manuscript import checklist, methods_paragraph
from conceptray.report.picture import bars
from conceptray.report.published import MEAN, reproduction
from conceptray.report.style import encode, styled

LISTED_FAILURES = 200
LONG_TABLE = 24
NUMERIC = re.compile(r"([\d.,()<−–/% ]|to|of)+")
OPERATING = {
    f"Specificity % at {level}% sensitivity (threshold picked on the test set)": f"specificity_at_{level}"
    for level in (90, 95)
}
OPERATING |= {"Brier score": "brier", "Calibration error": "calibration_error"}
WITHOUT_LEAKS = {"BACC %": "bacc", "BACC % without leaks": "bacc_without_leaks"}
WITHOUT_LEAKS |= {"AUC": "auc", "AUC without leaks": "auc_without_leaks"}


@dataclass(frozen=True)
class Results:
    """The run's tables that grow with the number of models. One that an older run lacks is empty."""

    summary: pd.DataFrame
    comparisons: pd.DataFrame
    concepts: pd.DataFrame  # Averaged over seeds and folds.
    subgroups: pd.DataFrame
    by_diagnosis: pd.DataFrame
    decision_curve: pd.DataFrame

    @classmethod
    def of(cls, run: RunFolder) -> "Results":
        found = cls(*(run.read_table_or_empty(f"{field.name}.csv") for field in fields(cls)))
        return replace(found, concepts=tables.concept_means(found.concepts))

    def on(self, backbone: str) -> "Results":
        own = Results(*(table[table.backbone.isin((backbone, GIVEN))] for table in vars(self).values()))
        pairs = own.comparisons
        near = pairs.other_backbone.isin((backbone, GIVEN)) | (pairs.other_strategy == pairs.strategy)
        return replace(own, comparisons=pairs[near])

    def of_models(self, models: list[dict[str, str]]) -> "Results":
        """With only those models' subgroups and diagnoses."""

        def keep(table: pd.DataFrame) -> pd.DataFrame:
            names = table.reindex(columns=["backbone", "method", "strategy"]).to_dict("records")
            return table.loc[[own in models for own in names]]

        return replace(self, subgroups=keep(self.subgroups), by_diagnosis=keep(self.by_diagnosis))

    def as_text(self, leaky: bool) -> dict[str, pd.DataFrame]:
        largest, comparisons = tables.at_largest_size(self.summary), tables.test_set_first(self.comparisons)
        controls = comparisons.other_strategy.isin((RANDOM_CONTROL, MEASUREMENTS_CONTROL))
        return {
            "results": tables.results(largest),
            "counts": clinical.counts(largest),
            "by_diagnosis": clinical.by_diagnosis(self.by_diagnosis),
            "subgroups": tables.subgroups(self.subgroups),
            "without_leaks": tables.columns(largest[: len(largest) if leaky else 0], WITHOUT_LEAKS),
            "operating_points": tables.columns(largest, OPERATING),
            "comparisons": tables.comparisons(comparisons[~controls]),
            "controls": tables.comparisons(comparisons[controls]),
            "efficiency": tables.efficiency(self.learning_curves),
            "fidelity": tables.fidelity(self.concepts, by_concept=False),
            "concepts": tables.fidelity(self.concepts, by_concept=True),
        }

    @property
    def learning_curves(self) -> pd.DataFrame:
        return self.summary[(self.summary.split == "test") & (self.summary.backbone != GIVEN)]


def write_report(run: RunFolder, with_images: bool = True) -> None:
    record, audit, results = run.record() or {}, files.read_json(run.uri("audit.json")), Results.of(run)
    methods, failures = list(results.summary.method.unique()), run.read_table("failures.csv")
    interventions, paper = run.read_table("interventions.csv"), reproduction(results.summary, record["layout"])
    largest = tables.at_largest_size(results.summary)
    several_backbones = len({*largest.backbone} - {GIVEN}) > 1
    whole = results.as_text(has_leaks(audit)) | {
        "overview": tables.overview(largest[: len(largest) if several_backbones else 0]),
        "differential": clinical.differential(run.read_table_or_empty("differential.csv")),
        "published": tables.published(paper),
        "splits": tables.split_counts(audit),
        "flow": clinical.flow(run.read_table_or_empty("flow.csv")),
        "characteristics": clinical.characteristics(run.read_table_or_empty("characteristics.csv")),
        "tripod": checklist(record, audit, methods),
    }
    _export(run, whole, record["synthetic"])
    paragraph = methods_paragraph(record, audit, methods)
    files.write(run.uri("methods.txt"), paragraph + "\n")

    # A long table shows the rows that matter most, and folds the rest away.
    of_lead = results.on(record["lead"]["backbone"])
    excerpts = of_lead.of_models([record["lead"], record.get("concept_model") or {}]).as_text(has_leaks(audit))
    excerpts = {name: table for name, table in excerpts.items() if len(table) < len(whole[name]) > LONG_TABLE}

    curves = results.learning_curves
    several_sizes = curves.train_size[curves.train_size > 0].nunique() > 1
    by_ray_train = [name for name, method in METHODS.items() if method.uses_ray_train and len(curves)]
    drawings: dict[str, tuple[Callable[[pd.DataFrame], Figure], pd.DataFrame]] = {
        "efficiency": (figures.efficiency, curves[: len(curves) if several_sizes else 0]),
        "roc": (figures.roc_and_calibration, _predictions(run, record)),
        "decision_curve": (figures.decision_curve, of_lead.decision_curve),
        "fidelity": (figures.fidelity, of_lead.concepts[of_lead.concepts.auc.notna()]),
        "interventions": (figures.interventions, interventions),
        "published": (figures.against_published, paper[~paper.backbone.astype(str).str.startswith(MEAN)]),
        "training_time": (figures.training_time, largest[largest.method.isin(by_ray_train)]),
    }
    drawn = {
        name: _draw(run, name, draw, table, record["synthetic"])
        for name, (draw, table) in drawings.items()
        if len(table)
    }

    gallery = _gallery(run, with_images)
    page = _template().render(
        run=record,
        audit=audit,
        warnings=warnings_of(audit),
        leak_count=leak_count(audit),
        headline=headline(record, results.summary, results.comparisons, results.concepts, results.by_diagnosis),
        bootstrapped="statistics" not in record,
        default_method=Grounded.name,
        fewest_groups=FEWEST_GROUPS,
        methods_paragraph=paragraph,
        tables=whole,
        excerpts=excerpts,
        figures=drawn,
        gallery=gallery,
        has_images=any(case["picture"] for case in gallery["cases"] + gallery["outlines"]),
        failures=failures.head(LISTED_FAILURES).drop(columns="path"),
        failure_count=len(failures),
        intervention_split=interventions.split.iloc[0] if len(interventions) else None,
    )
    files.write(run.uri("report.html"), page)
    run.update(report="report.html")


def _export(run: RunFolder, texts: dict[str, pd.DataFrame], synthetic: bool) -> None:
    for name, table in texts.items():
        if len(table):
            table = table.assign(Data="synthetic") if synthetic else table
            run.write_table(f"tables/{name}.csv", table, encoding="utf-8-sig")  # Or Excel garbles the dashes.
            files.write(run.uri("tables", f"{name}.tex"), to_latex(table))


def _gallery(run: RunFolder, with_images: bool) -> dict[str, Any]:
    gallery = files.read_json(run.uri("gallery.json"))
    for case in gallery["cases"]:
        case.update(bars=bars(case, 6), picture=case["picture"] if with_images else None)
    return gallery | {"outlines": gallery.get("outlines", []) if with_images else []}


def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.tests["numeric"] = lambda cell: bool(NUMERIC.fullmatch(str(cell)))
    return environment.get_template("page.html")


def _predictions(run: RunFolder, record: dict[str, Any]) -> pd.DataFrame:
    """Those of the lead backbone's selected trials, at the largest size and the first seed, and any given scores."""
    results = run.read_table("results.csv")
    of_lead = (results.backbone == record["lead"]["backbone"]) & (results.seed == record["settings"]["seeds"][0])
    shown = results[(of_lead | (results.backbone == GIVEN)) & results.selected & results.largest_size]
    methods = shown.groupby("trial").method.first()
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
