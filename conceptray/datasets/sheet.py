"""A CSV, TSV, xlsx or Parquet file as a table of text, indexed by the row numbers that a spreadsheet shows."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import pandas as pd
from pyarrow import parquet
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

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
                widest = max(widest, [cell for cell in cells if cell.strip()], key=len)
                if is_header([plain(cell) for cell in cells]):
                    found.append((name, cells, rows))
                    break
        if not widest:
            raise UserError(f"{uri} is empty.")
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
    except (csv.Error, CalamineError, KeyError, ValueError) as error:
        raise UserError(f"{uri} can't be read as a table: {error}") from None


def refuse_rows(uri: str, values: pd.Series, bad: pd.Series, problem: str) -> None:
    if bad.any():
        row, more = bad.idxmax(), f" ({bad.sum() - 1} more rows are like it)" if bad.sum() > 1 else ""
        raise UserError(f"{uri}, row {row}{f' ({values[row]!r})' if values[row] else ''} {problem}{more}.")


def _grids(uri: str, data: bytes) -> dict[str, Iterable[list[str]]]:
    """Each way to see the file as cells: one per sheet, or one per delimiter."""
    if uri.lower().endswith(".xlsx"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return {name: _cells(book.get_sheet_by_name(name, load_merged_cells=True)) for name in book.sheet_names}
    if uri.lower().endswith(".parquet"):
        _check_length(uri, parquet.read_metadata(io.BytesIO(data)).num_rows)
        table = pd.read_parquet(io.BytesIO(data)).convert_dtypes()
        table = table.reset_index() if table.index.name else table
        return {"": [list(table.columns), *table.astype("string").fillna("").to_numpy().tolist()]}
    _check_length(uri, data.count(b"\n") - HEADER_SEARCH)
    lines = io.StringIO(data.decode("utf-8-sig"), newline="").readlines()
    return {mark: _csv_rows(lines, mark) for mark in ",;\t|"}


def _check_length(uri: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"{uri} has more than the limit of {MAX_ROWS:,} rows.")


def _cells(sheet: CalamineSheet) -> list[list[str]]:
    """A cell that is merged down several rows, as a patient's id often is, holds for each of them."""
    rows = [
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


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
    frame = pd.DataFrame(list(kept.values()), index=list(kept), columns=header, dtype=str)
    frame = frame.loc[:, frame.columns != ""]
    if len(repeated := frame.columns[frame.columns.duplicated()]):
        raise UserError(f"{uri} has two columns named {repeated[0]!r}. Rename one.")
    return frame
