"""A CSV, TSV, xlsx or Parquet file as a table of text, indexed by the row numbers that a spreadsheet shows."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import pandas as pd

from conceptray.errors import UserError, some
from conceptray.limits import MAX_ROWS, MAX_TABLE_BYTES
from conceptray.naming import plain
from conceptray.store import files

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
HEADER_SEARCH = 50


def read_sheet(uri: str, is_header: Callable[[list[str]], bool], expected: str) -> pd.DataFrame:
    """The header is the first row that `is_header` accepts, given its cells in `plain` form."""
    try:
        grids = _grids(uri, files.read(uri, MAX_TABLE_BYTES))
        found, widest = [], list[str]()
        for name, grid in grids.items():
            rows = enumerate(grid, 1)
            for _, cells in islice(rows, HEADER_SEARCH):
                widest = max(widest, cells, key=len)
                if is_header([plain(cell) for cell in cells]):
                    found.append((name, cells, rows))
                    break
        if not found:
            raise UserError(f"{uri} has no header row with {expected}. Its columns seem to be: {some(widest, 20)}.")
        if len(found) > 1 and uri.lower().endswith(".xlsx"):
            raise UserError(f"{uri} has several sheets of cases ({some(name for name, *_ in found)}). Keep one.")
        _, header, rows = max(found, key=lambda candidate: len(candidate[1]))
        return _frame(uri, [cell.strip() for cell in header], rows)
    except FileNotFoundError:
        raise UserError(f"{uri} does not exist.") from None
    except UnicodeDecodeError:
        raise UserError(f"{uri} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
    except (csv.Error, zipfile.BadZipFile, KeyError, ValueError) as error:
        raise UserError(f"{uri} can't be read as a table: {error}") from None


def _grids(uri: str, data: bytes) -> dict[str, Iterable[list[str]]]:
    """Each way to see the file as cells: one per sheet, or one per delimiter."""
    if uri.lower().endswith(".xlsx"):
        sheets = pd.read_excel(io.BytesIO(data), sheet_name=None, header=None, dtype=str, keep_default_na=False)
        return {str(name): sheet.fillna("").to_numpy().tolist() for name, sheet in sheets.items()}
    if uri.lower().endswith(".parquet"):
        table = pd.read_parquet(io.BytesIO(data)).convert_dtypes()
        table = table.reset_index() if table.index.name else table
        return {"": [list(table.columns), *table.astype("string").fillna("").to_numpy().tolist()]}
    lines = io.StringIO(data.decode("utf-8-sig"), newline="").readlines()
    return {mark: _csv_rows(lines, mark) for mark in ",;\t|"}


def _csv_rows(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    """A stray quote would swallow the rows below it without a word."""
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        if reader.line_num > line + 1 and "".join(lines[line : reader.line_num]).count('"') % 2:
            raise csv.Error(f"line {line + 1} has a quote that is never closed.")
        line = reader.line_num
        yield cells


def _frame(uri: str, header: list[str], rows: Iterable[tuple[int, list[str]]]) -> pd.DataFrame:
    width, kept = len(header), {}
    for number, cells in rows:
        cells = [cell.strip() for cell in cells]
        if any(cells[width:]):
            raise UserError(f"{uri}, row {number} has more cells than the header. Quote text that holds the delimiter.")
        if any(cells) and cells != header:
            kept[number] = cells[:width] + [""] * (width - len(cells))
        if len(kept) > MAX_ROWS:
            raise UserError(f"{uri} has more than the limit of {MAX_ROWS:,} rows.")
    frame = pd.DataFrame(list(kept.values()), index=list(kept), columns=header, dtype=str)
    frame = frame.loc[:, frame.columns != ""]
    if len(repeated := frame.columns[frame.columns.duplicated()]):
        raise UserError(f"{uri} has two columns named {repeated[0]!r}. Rename one.")
    return frame
