"""A finished run, as the library returns it."""

import io
import os
from typing import Any

import pandas as pd

from conceptray.io import files
from conceptray.io.run_folder import RunFolder
from conceptray.report.overview import as_html, as_text
from conceptray.run.saved_model import Location, SavedModel

TABLES = ("results", "summary", "comparisons", "subgroups", "concepts", "interventions", "splits", "failures")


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
        return [*super().__dir__(), *TABLES, "predictions"]

    @property
    def audit(self) -> dict[str, Any]:
        return files.read_json(self._folder.uri("audit.json"))

    def model(self, method: str = "grounded", backbone: str | None = None) -> SavedModel:
        return SavedModel.of(self.path, method, backbone)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return as_text(self._folder)

    def _repr_html_(self) -> str:
        return as_html(self._folder)
