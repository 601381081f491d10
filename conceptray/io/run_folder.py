"""A run's folder: its tables, and the record that says what it is and whether it is finished."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from conceptray.io import files
from conceptray.io.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
RECORD = "run.json"
FORMULA_START = r"^(?=['=+\-@\t\r])"
TEXT = ("trial", "dataset", "backbone", "id", "concept", "subgroup", "value", "other_backbone", "key")


@dataclass(frozen=True)
class RunFolder:
    root: str

    @classmethod
    def finished(cls, uri: str) -> "RunFolder":
        run = cls(files.absolute(uri))
        if (record := run.record()) is None:
            raise UserError(f"{run.root} is not a run's folder: it has no run.json.")
        if not record.get("evaluated"):
            raise UserError(f"The run in {run.root} is unfinished. Run its command again to resume it.")
        return cls(run.uri(record["copy"])) if record.get("copy") else run  # Its files were being replaced.

    def uri(self, *parts: str) -> str:
        return files.join(self.root, *parts)

    def record(self) -> dict[str, Any] | None:
        if not files.is_file(self.uri(RECORD)):
            return None
        record = files.read_json(self.uri(RECORD))
        if not isinstance(record, dict) or not {"format", "settings"} <= record.keys():
            raise UserError(f"{self.root} has a run.json that is not conceptray's. Choose another folder.")
        files.check_format(record["format"], FORMAT, f"The run {self.root}")
        return record

    def update(self, **entries: Any) -> None:
        files.write_json(self.uri(RECORD), (self.record() or {"format": FORMAT}) | entries)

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
