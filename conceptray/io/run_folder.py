"""A run's folder: its tables, and the record that says what it is and whether it is finished."""

import io
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from conceptray.io import files
from conceptray.io.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
RECORD = "run.json"
FORMULA_START = r"^(?=['=+\-@\t\r])"
TEXT: tuple[str, ...] = ("trial", "dataset", "backbone", "id", "concept", "subgroup", "value", "other_backbone", "key")
TEXT += ("method", "strategy", "other_method", "other_strategy", "diagnosis", "characteristic")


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
        files.write(self.uri(name), as_csv(table).encode(encoding))

    def read_table_or_empty(self, name: str) -> "pd.DataFrame":
        """For a table that only some runs have."""
        import pandas as pd

        return self.read_table(name) if files.is_file(self.uri(name)) else pd.DataFrame(columns=["backbone"])

    def read_table(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        data = io.BytesIO(files.read(self.uri(name)))
        table = pd.read_csv(data, dtype=dict.fromkeys(TEXT, str), keep_default_na=False, na_values=[""])
        for column in table.select_dtypes("str"):
            table[column] = table[column].str.removeprefix("'")
        return table


def as_csv(table: "pd.DataFrame") -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.rename(columns=lambda name: re.sub(FORMULA_START, "'", str(name)))
    for column in table.select_dtypes(["object", "str"]):
        text = table[column].astype("string[python]")
        table[column] = text.str.replace(FORMULA_START, "'", regex=True)
    return table.to_csv(index=False)
