"""A finished run and its models, as the library returns them."""

import io
import os
from typing import Any

import pandas as pd

from conceptray.io import files
from conceptray.io.run_folder import RunFolder
from conceptray.run.saved_model import Location, SavedModel

TABLES: tuple[str, ...] = (
    "results",
    "summary",
    "comparisons",
    "subgroups",
    "concepts",
    "interventions",
    "splits",
    "failures",
)
TABLES += ("by_diagnosis", "decision_curve", "flow", "characteristics", "predictions", "tuning")


class Run:
    """Each CSV or Parquet file of the run's folder is an attribute, such as `results`. Opening it runs no code."""

    def __init__(self, folder: Location):
        self._folder = RunFolder.finished(os.fspath(folder))
        self.path = self._folder.root

    def __getattr__(self, name: str) -> pd.DataFrame:
        if not name.startswith("_"):
            if files.is_file(self._folder.uri(f"{name}.csv")):
                return self._folder.read_table(f"{name}.csv")
            if files.is_file(uri := self._folder.uri(f"{name}.parquet")):
                return pd.read_parquet(io.BytesIO(files.read(uri)))
        raise AttributeError(f"The run has no table {name!r}.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *TABLES]

    @property
    def audit(self) -> dict[str, Any]:
        return files.read_json(self._folder.uri("audit.json"))

    def model(self, method: str | None = None, backbone: str | None = None) -> "RunModel":
        return RunModel(self.path, method, backbone)

    def evaluate(self, dataset: Any, recalibrate: bool = False, **options: Any) -> "Run":
        """Test all its saved models on later data."""
        return _evaluated(self._folder, dataset, recalibrate, options, None)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        from conceptray.report.overview import as_text

        return as_text(self._folder)

    def _repr_html_(self) -> str:
        from conceptray.report.overview import as_html

        return as_html(self._folder)


class RunModel(SavedModel):
    """A saved model that also takes whole tables, with the options of `predict` and `evaluate`."""

    def score(self, dataset: Any, **options: Any) -> pd.DataFrame:
        from conceptray.options import from_keywords
        from conceptray.run.predict import predict

        return predict(self.run, self.card, self.model, from_keywords("predict", dataset, options))

    def evaluate(self, dataset: Any, recalibrate: bool = False, **options: Any) -> Run:
        return _evaluated(self.run, dataset, recalibrate, options, self.folder)


def _evaluated(run: RunFolder, dataset: Any, recalibrate: bool, options: dict[str, Any], only: str | None) -> Run:
    from conceptray.options import from_keywords
    from conceptray.run.evaluate import run_evaluation

    return Run(run_evaluation(run, from_keywords("evaluate", dataset, options), recalibrate, only).root)
