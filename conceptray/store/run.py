"""A run's folder: its tables, and the record that says what it is and whether it is finished."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from conceptray.errors import UserError
from conceptray.store import files

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
TABLES = ("results", "summary", "comparisons", "subgroups", "concepts", "interventions", "splits", "failures")
OWNED: tuple[str, ...] = (
    "config.yaml",
    "report.html",
    "predictions.parquet",
    "audit.json",
    "gallery.json",
    "models",
    "figures",
    "tables",
)
OWNED += tuple(f"{name}.csv" for name in TABLES)
FORMULA_START = r"^(?=['=+\-@\t\r])"
TEXT = ("trial", "dataset", "backbone", "id", "concept", "subgroup", "value", "other_backbone")


@dataclass(frozen=True)
class Run:
    root: str

    @classmethod
    def finished(cls, uri: str) -> "Run":
        run = cls(files.absolute(uri))
        if (record := run.record()) is None:
            raise UserError(f"{run.root} is not a run's folder: it has no run.json.")
        if not record.get("evaluated"):
            raise UserError(f"The run in {run.root} is unfinished. Run its command again to resume it.")
        return run

    def uri(self, *parts: str) -> str:
        return files.join(self.root, *parts)

    def record(self) -> dict[str, Any] | None:
        if not files.is_file(self.uri("run.json")):
            return None
        record = files.read_json(self.uri("run.json"))
        files.check_format(record["format"], FORMAT, f"The run {self.root}")
        return record

    def update(self, **entries: Any) -> None:
        files.write_json(self.uri("run.json"), (self.record() or {"format": FORMAT}) | entries)

    def claim(self, settings: dict[str, Any], data_key: str, overwrite: bool) -> None:
        """Refuse a folder that holds anything but this same run."""
        record = self.record()
        if record is None and (foreign := [name for name in OWNED if files.exists(self.uri(name))]):
            raise UserError(
                f"{self.root} is not a run's folder, and has its own {foreign[0]}. Choose another --output."
            )
        if record is not None:
            changed = [
                f"--{name.replace('_', '-')}" for name in settings if record["settings"].get(name) != settings[name]
            ]
            # Mending the data of an unfinished run loses nothing.
            changed += (
                ["the images, labels or weights"] if record["data"] != data_key and record.get("evaluated") else []
            )
            if not changed and record["data"] == data_key:
                return
            if changed and not overwrite:
                raise UserError(
                    f"{self.root} holds a run that differs in {', '.join(changed)}. "
                    "Choose another --output, or pass --overwrite to replace it."
                )
            self.update(evaluated=False, report=None)
            for name in OWNED:
                files.delete(self.uri(name))
        files.write_json(self.uri("run.json"), {"format": FORMAT, "settings": settings, "data": data_key})

    def write_table(self, name: str, table: "pd.DataFrame", encoding: str = "utf-8") -> None:
        """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        table = table.copy()
        for column in table.select_dtypes(["object", "str"]):
            text = table[column].astype("string[python]")
            table[column] = text.str.replace(FORMULA_START, "'", regex=True)
        files.write(self.uri(name), table.to_csv(index=False).encode(encoding))

    def read_table(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        data = io.BytesIO(files.read(self.uri(name)))
        table = pd.read_csv(data, dtype=dict.fromkeys(TEXT, str), keep_default_na=False, na_values=[""])
        for column in table.select_dtypes("str"):
            table[column] = table[column].str.removeprefix("'")
        return table
