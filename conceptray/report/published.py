"""The paper's published results beside a run's."""

import tomllib
from pathlib import Path

import pandas as pd

from conceptray.embedding.backbones import BACKBONES
from conceptray.methods.paper.frozen import Frozen
from conceptray.methods.paper.plain_probe import PlainProbe
from conceptray.methods.paper.projection import Projection

MEAN = "mean (Table 2)"


def reproduction(summary: pd.DataFrame, layout: str) -> pd.DataFrame:
    """One row for each result of the run that the paper also has, in percent."""
    paper = tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))
    own = summary[summary.largest_size & (summary.split == "test") & summary.backbone.isin(paper["backbones"])]
    rows = []
    for backbone, method, strategy, bacc in zip(own.backbone, own.method, own.strategy, own.bacc, strict=True):
        papers_method = Frozen() if Projection().obstacle([BACKBONES[backbone]], layout) else Projection()
        if method in (papers_method.name, PlainProbe.name) and layout in paper["supplement"]:
            published = paper["supplement"][layout][strategy][paper["backbones"].index(backbone)]
            rows.append((backbone, method, strategy, published, 100 * bacc))
    for method, strategies in paper["table2"].get(layout, {}).items():
        for strategy, published in strategies.items():
            part = own[(own.method == method) & (own.strategy == strategy) & (own.backbone != "MONET")]
            if len(part):
                rows.append(
                    (f"{MEAN}, {len(part)} of 6 backbones", method, strategy, published, 100 * part.bacc.mean())
                )
    table = pd.DataFrame(rows, columns=["backbone", "method", "strategy", "published", "reproduced"])
    return table.assign(gap=table.reproduced - table.published)
