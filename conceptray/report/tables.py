"""The report's tables, as text that is ready for the page, a spreadsheet or LaTeX."""

from typing import Any

import pandas as pd

WITHHELD = "too few cases"


def series_name(method: str, strategy: str) -> str:
    return method if method == strategy else f"{method}, {strategy}"


def number(value: float, metric: str) -> str:
    """AUC and errors are fractions, and rates are percentages."""
    if pd.isna(value):
        return "–"
    fraction = metric.startswith(("auc", "brier", "calibration"))
    text = format(value if fraction else 100 * value, "z.3f" if fraction else "z.1f")
    return text.replace("-", "−")


def with_interval(row: dict[Any, Any], metric: str) -> str:
    if pd.isna(row[metric]):
        return "–"
    if pd.isna(row[f"{metric}_low"]):
        return f"{number(row[metric], metric)} ({WITHHELD})"
    return "{} ({}–{})".format(*(number(row[metric + end], metric) for end in ("", "_low", "_high")))


def gain(row: dict[Any, Any]) -> str:
    """A row of comparisons.csv as its difference and interval."""
    difference, low, high = (number(row[name], row["metric"]) for name in ("difference", "low", "high"))
    if pd.isna(row["difference"]):
        return difference
    return f"{difference} ({WITHHELD})" if pd.isna(row["low"]) else f"{difference} ({low} to {high})"


def p_value(p: float) -> str:
    return "–" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def model_names(row: dict[Any, Any]) -> dict[str, str]:
    return {
        "Dataset": row["dataset"],
        "Backbone": row["backbone"],
        "Method": series_name(row["method"], row["strategy"]),
    }


def _metrics(row: dict[Any, Any]) -> dict[str, str]:
    titles = {"BACC %": "bacc", "AUC": "auc", "Sensitivity %": "sensitivity", "Specificity %": "specificity"}
    return {title: with_interval(row, metric) for title, metric in titles.items()}


def test_set_first(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values(["split", "dataset"], ascending=[False, True], kind="stable")


def at_largest_size(summary: pd.DataFrame) -> pd.DataFrame:
    return test_set_first(summary[summary.largest_size])


def overview(summary: pd.DataFrame) -> pd.DataFrame:
    """A row for each backbone, and a column for each method."""
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for row in summary.to_dict("records"):
        names = model_names(row)
        method, cell = names.pop("Method"), f"{number(row['bacc'], 'bacc')} / {number(row['auc'], 'auc')}"
        rows.setdefault((row["dataset"], row["backbone"]), names)[method] = cell
    return pd.DataFrame(rows.values()).fillna("–")


def results(summary: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(model_names(row) | _metrics(row) for row in summary.to_dict("records"))


def columns(summary: pd.DataFrame, titles: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(
        model_names(row) | {title: number(row[name], name) for title, name in titles.items()}
        for row in summary.to_dict("records")
    )


def efficiency(summary: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        model_names(row)
        | {
            "Training labels": f"{row['train_size']:,}",
            "Labels in all": f"{row['labels_used']:,}",
            "Trials": row["trials"],
        }
        | {"BACC %": with_interval(row, "bacc"), "AUC": with_interval(row, "auc")}
        | {"AUC, SD over trials": number(row["auc_sd"], "auc"), "Fit (s)": f"{row['fit_seconds']:.1f}"}
        for row in summary.sort_values(["backbone", "method", "strategy", "train_size"]).to_dict("records")
    )


def comparisons(table: pd.DataFrame) -> pd.DataFrame:
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for row in table.to_dict("records"):
        names = model_names(row) | {"Against": series_name(row["other_method"], row["other_strategy"])}
        names["Against"] += "" if row["other_backbone"] == row["backbone"] else f" on {row['other_backbone']}"
        title = row["metric"].upper()
        cells = {"gain": gain(row), "p, uncorrected": p_value(row["p"]), "p": p_value(row["p_holm"])}
        rows.setdefault(tuple(names.values()), names).update({f"{title} {name}": cell for name, cell in cells.items()})
    return pd.DataFrame(rows.values())


def subgroups(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        model_names(row)
        | {"Subgroup": f"{row['subgroup']}: {row['value']}"}
        | {"Cases": row["images"], "Positives": row["positives"]}
        | _metrics(row)
        for row in table.to_dict("records")
    )


def concept_means(concepts: pd.DataFrame) -> pd.DataFrame:
    """One row for each concept, averaged over seeds and folds, with its controls' AUC within a diagnosis."""
    keys, within = ["backbone", "method", "dataset", "concept"], "auc_within_diagnosis"
    if "validated_overall" not in concepts:  # In an older run, as in its saved models, one pass stood for all.
        passed = concepts.groupby(["backbone", "method", "concept"]).validated.transform("any")
        standing = concepts.validated.map({True: "passed", False: "not passed"})
        concepts = concepts.assign(validated_overall=passed, standing=standing, auc_to_pass=float("nan"))
    reductions = dict.fromkeys(("source", "validated_overall", "standing", "auc_to_pass"), "first")
    reductions |= dict.fromkeys(("auc", within, "collapse"), "mean")
    means = concepts[~concepts.control.astype(bool)].groupby(keys, sort=False).agg(reductions)
    for name, kind in (("random", "random directions"), ("diagnosis_score", "diagnosis score")):
        means[name] = concepts[concepts.control_kind == kind].groupby(keys)[within].mean()
    return means.reset_index()


def fidelity(means: pd.DataFrame, by_concept: bool) -> pd.DataFrame:
    titles = {"AUC": "auc", "AUC within a diagnosis": "auc_within_diagnosis"}
    titles |= {"Random directions": "random", "Diagnosis score": "diagnosis_score"}
    rows = []
    for _, own in means.groupby(["backbone", "method", *(["dataset", "concept"] if by_concept else [])], sort=False):
        first, passed = own.iloc[0], own.groupby("concept").validated_overall.first()
        row = {"Backbone": first.backbone, "Method": first.method}
        if by_concept:
            row |= {"Concept": first.concept, "Taught by": first.source, "Checked on": first.dataset}
            row["Standing"] = "validated" if first.validated_overall else "not validated"
            row |= {"On this dataset": first.standing, "AUC to pass": number(first.auc_to_pass, "auc")}
        else:
            row |= {
                "Validated": f"{passed.sum()} of {len(passed)}",
                "In one direction %": number(first.collapse, "share"),
            }
        rows.append(row | {title: number(own[name].mean(), "auc") for title, name in titles.items()})
    return pd.DataFrame(rows)


def published(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {"Backbone": row["backbone"], "Method": series_name(row["method"], row["strategy"])}
        | {name.capitalize(): number(row[name] / 100, "bacc") for name in ("published", "reproduced", "gap")}
        for row in table.to_dict("records")
    )


def split_counts(audit: dict[str, Any]) -> pd.DataFrame:
    parts = {name: counts for name, counts in audit["splits"].items() if counts["images"]}
    parts |= {f"external: {name}": counts for name, counts in audit["external"].items()}
    parts |= {f"fold {k}: test": fold["test"] for k, fold in enumerate(audit["folds"])}
    return pd.DataFrame(
        {"Split": name, "Images": f"{counts['images']:,}", "Positives": f"{counts['positives']:,}"}
        | {
            "Positive %": number(counts["positives"] / max(counts["images"], 1), "share"),
            "Independent groups": f"{counts['groups']:,}",
        }
        for name, counts in parts.items()
    )
