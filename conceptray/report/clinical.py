"""The tables that a diagnostic-accuracy paper needs, as text."""

from typing import Any

import pandas as pd

from conceptray.report.tables import model_names, number, with_interval

COUNTS = {"TP": "true_positives", "FP": "false_positives", "TN": "true_negatives", "FN": "false_negatives"}


def counts(summary: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for row in summary.to_dict("records") if "ppv" in summary else ():
        cells = {title: _count(row[name]) for title, name in COUNTS.items()}
        cells |= {"PPV %": with_interval(row, "ppv"), "NPV %": with_interval(row, "npv")}
        cells |= {"Excised for each one found": _excised(row), "No decision": _count(row["no_decision"])}
        rows.append(model_names(row) | cells)
    return pd.DataFrame(rows)


def _count(value: float) -> str:
    """A mean over seeds or folds need not be whole."""
    return f"{value:,.1f}".removesuffix(".0")


def _excised(row: dict[Any, Any]) -> str:
    if not row["ppv"] > 0:
        return "–"
    return f"{1 / row['ppv']:.1f} ({1 / row['ppv_high']:.1f}–{1 / row['ppv_low']:.1f})"


def by_diagnosis(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        model_names(row)
        | {"Diagnosis": row["diagnosis"], "Cases": f"{row['images']:,}"}
        | {"Called positive %": number(row["flagged"], "share"), "AUC against it": with_interval(row, "auc")}
        for row in table.to_dict("records")
    )


def differential(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each model, with each class's recall over the folds together."""
    rows = []
    for (dataset, backbone, method), own in table.groupby(["dataset", "backbone", "method"]) if len(table) else ():
        recalls = (own.recall * own.images).groupby(own.diagnosis).sum() / own.images.groupby(own.diagnosis).sum()
        row = {"Dataset": dataset, "Backbone": backbone, "Method": method, "BACC %": number(recalls.mean(), "bacc")}
        rows.append(row | {f"{name} %": number(recall, "recall") for name, recall in recalls.items()})
    return pd.DataFrame(rows).fillna("–")


def flow(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Dataset": row["dataset"],
            "Step": row["step"].capitalize() + ("" if pd.isna(row["reason"]) else f": {row['reason']}"),
            "Images": f"{row['images']:,}",
        }
        for row in table.to_dict("records")
    )


def characteristics(table: pd.DataFrame) -> pd.DataFrame:
    """A column for each split, with each value's count and share of the images."""
    rows: dict[str, dict[str, str]] = {}
    for split, own in table.groupby("split", sort=False) if len(table) else ():
        images = own["count"].iloc[0]
        for name, value, count in zip(own.characteristic, own.value, own["count"], strict=True):
            title = name.capitalize() if pd.isna(value) else f"{name.capitalize()}: {value}"
            cell = f"{count:,}" if pd.isna(value) else f"{count:,} ({100 * count / images:.1f}%)"
            rows.setdefault(title, {"Characteristic": title})[str(split).capitalize()] = cell
    kinds = list(dict.fromkeys(title.partition(":")[0] for title in rows))
    in_order = sorted(rows, key=lambda title: (kinds.index(title.partition(":")[0]), title))
    return pd.DataFrame(rows[title] for title in in_order).fillna("0")
