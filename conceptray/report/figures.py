"""The report's figures. Each is drawn from the run's tables alone."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from conceptray.evaluation.metrics import reliability
from conceptray.report.style import BLUE, GREY, ORANGE, PALETTE, RED, line_style, shortened
from conceptray.report.tables import series_name

WIDTH = 9.5
PANELS_ACROSS = 4
TITLES = {"auc": "AUC", "bacc": "Balanced accuracy"}


def _grid(
    rows: int, columns: int, height: float, legend: float = 0.7, **sharing: bool | str
) -> tuple[Figure, np.ndarray]:
    figure = Figure((WIDTH, rows * height + legend), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)  # type: ignore[call-overload]


def _legend(figure: Figure, columns: int = 4) -> None:
    entries = {name: h for axes in figure.axes for h, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=columns)


def efficiency(summary: pd.DataFrame) -> Figure:
    """A panel for each metric and backbone. They wrap, so that eight backbones still fit on a page."""
    test = summary[summary.split == "test"]
    backbones = list(test.backbone.unique())
    across = min(len(backbones), PANELS_ACROSS)
    down = math.ceil(len(backbones) / across)
    figure, grid = _grid(1, 2, 2.7) if across == 1 else _grid(2 * down, across, 2.7 if down == 1 else 2.3)
    sizes = sorted(test.train_size[test.train_size > 0].unique())
    ticks = _spaced(sizes, 10 if across < 3 else 5)
    for metric, panels in zip(TITLES, grid.reshape(2, -1), strict=True):
        for place, (axes, backbone) in enumerate(zip(panels, backbones, strict=False)):
            _curves(axes, test[test.backbone == backbone], metric)
            axes.set(xscale="log", xlim=(sizes[0] / 1.3, sizes[-1] * 1.3), xlabel="Training labels")
            axes.set_title(shortened(backbone, 80 // max(across, 2)), size=10)
            axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
            axes.minorticks_off()
            axes.set_ylabel("" if place % across else TITLES[metric])
            if place:
                axes.sharey(panels[0])
        panels[0].autoscale(axis="y")
        for spare in panels[len(backbones) :]:
            spare.set_axis_off()
    _legend(figure)
    return figure


def _curves(axes: Axes, rows: pd.DataFrame, metric: str) -> None:
    for (method, strategy), series in rows.sort_values("train_size").groupby(["method", "strategy"]):
        style: dict[str, Any] = line_style(method, strategy) | {"label": series_name(method, strategy)}
        if series.train_size.max() == 0:
            style["label"] += " (zero-shot)"
            axes.axhline(series[metric].iloc[0], **style)
            continue
        axes.plot(series.train_size, series[metric], **style)
        if style["linestyle"] == "-":
            band = series[f"{metric}_low"], series[f"{metric}_high"]
            axes.fill_between(series.train_size, *band, color=style["color"], alpha=0.13, linewidth=0)


def _spaced(sizes: list[int], most: int) -> list[int]:
    """Sizes far enough apart on a log axis for their labels not to touch."""
    ratio, kept = (sizes[-1] / sizes[0]) ** (1 / most), sizes[-1:]
    for size in reversed(sizes):
        if size * ratio < kept[-1]:
            kept.append(size)
    return kept


def roc_and_calibration(predictions: pd.DataFrame) -> Figure:
    """`predictions` has a `method` column beside those of predictions.parquet."""
    figure, grid = _grid(predictions.dataset.nunique(), 2, 3.4)
    for (roc, calibration), (dataset, own) in zip(grid, predictions.groupby("dataset", sort=False), strict=True):
        for (method, strategy), series in own.groupby(["method", "strategy"]):
            style = line_style(method, strategy) | {"label": series_name(method, strategy)}
            # Probabilities rank as scores do, and can be pooled over folds.
            counts = pd.crosstab(-series.probability.round(6).fillna(series.score), series.label).reindex(
                columns=[0, 1], fill_value=0
            )
            rates = np.vstack([[0, 0], (counts.cumsum() / counts.sum()).to_numpy()])
            roc.plot(*rates.T, **style, markevery=0.15)
            if style["linestyle"] == "-" and series.probability.notna().all():
                bins = min(max(len(series) // 20, 2), 10)
                calibration.plot(
                    *reliability(series.label.to_numpy(), series.probability.to_numpy(), bins)[:2], **style
                )
        name = shortened(str(dataset))
        roc.set(xlabel="1 − specificity", ylabel="Sensitivity", title=f"ROC on {name}")
        calibration.set(
            xlabel="Stated probability", ylabel="Observed share of positives", title=f"Calibration on {name}"
        )
        for axes in (roc, calibration):
            axes.plot([0, 1], [0, 1], color="#cccccc", linewidth=0.8, zorder=0)
    _legend(figure)
    return figure


def decision_curve(curves: pd.DataFrame) -> Figure:
    figure, grid = _grid(1, curves.dataset.nunique(), 3.2)
    for axes, (dataset, own) in zip(grid[0], curves.groupby("dataset", sort=False), strict=True):
        for (method, strategy), curve in own.dropna().groupby(["method", "strategy"]):
            style = line_style(method, strategy) | {"label": series_name(method, strategy), "markevery": 8}
            axes.plot(curve.risk, curve.net_benefit, **style)
        everyone = own.groupby("risk").treat_all.first()
        axes.plot(everyone, color="black", linewidth=0.9, linestyle="-.", label="excise all")
        axes.axhline(0, color="black", linewidth=0.9, label="excise none")
        axes.set(xlabel="Risk at which one would excise", ylabel="Net benefit", title=shortened(str(dataset)))
        axes.set_ylim(-0.1 * abs(everyone.max()) - 0.005, 1.15 * max(everyone.max(), own.net_benefit.max()) + 0.005)
    _legend(figure)
    return figure


def fidelity(concepts: pd.DataFrame) -> Figure:
    """`concepts` is the report's table of means: a panel for each method."""
    counts = concepts.groupby("method", sort=False).size()
    figure = Figure((WIDTH, 0.19 * counts.sum() + 0.8 * len(counts) + 0.4), layout="constrained")
    grid = figure.subplots(len(counts), 1, squeeze=False, sharex=True, height_ratios=counts + 1)
    marks = {"auc_within_diagnosis": (BLUE, "o", "the concept's score"), "random": (GREY, "x", "a random direction")}
    marks["diagnosis_score"] = (ORANGE, "|", "the diagnosis score")
    for (axes,), (method, own) in zip(grid, concepts.groupby("method", sort=False), strict=True):
        for column, (colour, marker, name) in marks.items():
            axes.plot(own[column], range(len(own)), marker, color=colour, label=name, markersize=6, markeredgewidth=1.5)
        names = [
            shortened(row["concept"])
            + (f" ({shortened(row['dataset'], 14)})" if own.dataset.nunique() > 1 else "")
            + ("" if row["validated_overall"] else " [not validated]")
            for row in own.to_dict("records")
        ]
        axes.set_yticks(range(len(own)), names, size=8)
        axes.set(ylim=(len(own) - 0.4, -0.6), title=str(method))
        axes.axvline(0.5, color="#cccccc", zorder=0)
    grid[-1, 0].set_xlabel("AUC within a diagnosis")
    _legend(figure)
    return figure


def interventions(table: pd.DataFrame) -> Figure:
    figure, grid = _grid(1, 2, 2.8)
    for axes, metric in zip(grid[0], TITLES, strict=True):
        for place, (backbone, own) in enumerate(table.groupby("backbone", sort=False)):
            means = own.groupby("corrected")[metric].mean()
            style = {"color": PALETTE[place % len(PALETTE)], "marker": "os^Dv<>px"[place % 9], "markersize": 4}
            axes.plot(means, **style, linewidth=1.1, label=shortened(str(backbone)))
        axes.set(xlabel="Concepts corrected in each case", ylabel=TITLES[metric])
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, high - 0.15), high + 0.01)  # A narrow axis would make noise look like a trend.
        axes.xaxis.get_major_locator().set_params(integer=True)
    _legend(figure)
    return figure


def against_published(table: pd.DataFrame) -> Figure:
    figure, grid = _grid(1, table.strategy.nunique(), 1 + 0.3 * table.backbone.nunique(), sharex=True, sharey=True)
    for axes, (strategy, own) in zip(grid[0], table.groupby("strategy"), strict=True):
        axes.hlines(own.backbone, own.published, own.reproduced, color="#cccccc")
        axes.plot(own.published, own.backbone, "o", color=GREY, fillstyle="none", label="published")
        axes.plot(own.reproduced, own.backbone, "s", color=RED, label="reproduced")
        axes.set(title=str(strategy), xlabel="Balanced accuracy (%)", ymargin=0.3)
    _legend(figure)
    return figure


def training_time(summary: pd.DataFrame) -> Figure:
    """`summary` holds the projection's rows at the largest size."""
    seconds = summary.groupby("backbone", sort=False).fit_seconds.first()
    figure, grid = _grid(1, 1, 0.3 * len(seconds))
    axes: Axes = grid[0, 0]
    axes.bar_label(axes.barh([shortened(name) for name in seconds.index], seconds, color=RED), fmt=" %.2f s")
    axes.invert_yaxis()
    axes.set(xlabel="Seconds for one projection fit, on one core", xmargin=0.1)
    return figure
