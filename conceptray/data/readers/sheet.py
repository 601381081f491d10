"""A CSV, TSV, xlsx, Parquet or JSON Lines file as a table of text, indexed by its rows' numbers in a spreadsheet."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, zip_longest

import pandas as pd
from pyarrow import parquet
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from conceptray.data.readers.packed import readable_table
from conceptray.io import files
from conceptray.io.errors import UserError, some
from conceptray.io.limits import MAX_ROWS, MAX_TABLE_BYTES
from conceptray.io.naming import plain

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".jsonl")
HEADER_SEARCH = 50


class NoHeader(UserError):
    """`sample` has the first values under each cell of the row that looks most like a header."""

    def __init__(self, uri: str, expected: str, first_rows: list[list[str]]):
        filled = [sum(bool(cell.strip()) for cell in row) for row in first_rows]
        # An index column, as pandas writes it, has no title.
        top = next(row for row, count in enumerate(filled) if count >= max(max(filled) - 1, min(max(filled), 2)))
        columns = zip_longest(*first_rows[top:], fillvalue="")
        self.sample = {title.strip(): values for title, *values in columns if title.strip()}
        super().__init__(f"{uri} has no header row with {expected}. Its columns seem to be: {some(self.sample, 20)}.")


def read_sheet(
    uri: str, is_header: Callable[[list[str]], bool], expected: str, frame: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The header is the first row that `is_header` accepts, given its cells in `plain` form.

    A `frame` is read in place of the file. Its rows are numbered by their positions, from 0.
    """
    try:
        grids = _grids(uri, files.read(uri, MAX_TABLE_BYTES)) if frame is None else _frame_grid(uri, frame)
        found, searched = [], {name: list[list[str]]() for name in grids}
        for name, grid in grids.items():
            rows = enumerate(grid, 1 if frame is None else -1)
            for _, cells in islice(rows, HEADER_SEARCH):
                searched[name].append(cells)
                if is_header([plain(cell) for cell in cells]):
                    found.append((name, cells, rows))
                    break
        if not found:
            fullest = max(searched.values(), key=_filled_cells, default=[])
            raise NoHeader(uri, expected, fullest) if _filled_cells(fullest) else UserError(f"{uri} is empty.")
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


def _filled_cells(rows: list[list[str]]) -> int:
    return sum(bool(cell.strip()) for row in rows for cell in row)


def _grids(uri: str, data: bytes) -> dict[str, Iterable[list[str]]]:
    """Each way to see the file as cells: one per sheet, or one per delimiter."""
    if uri.lower().endswith(".xlsx"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return {name: _cells(book.get_sheet_by_name(name, load_merged_cells=True)) for name in book.sheet_names}
    if uri.lower().endswith(".parquet"):
        _check_length(uri, parquet.read_metadata(io.BytesIO(data)).num_rows)
        return {"": _as_text(readable_table(data))}
    _check_length(uri, data.count(b"\n") - HEADER_SEARCH)
    if uri.lower().endswith(".jsonl"):
        table = pd.read_json(io.BytesIO(data), lines=True, dtype=False, encoding="utf-8-sig")
        return {"": _as_text(table.convert_dtypes())}
    lines = io.StringIO(data.decode("utf-8-sig"), newline="").readlines()
    return {mark: _csv_rows(lines, mark) for mark in ",;\t|"}


def _frame_grid(name: str, frame: pd.DataFrame) -> dict[str, Iterable[list[str]]]:
    _check_length(name, len(frame))
    named_index = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(named_index) if named_index else frame
    return {"": _as_text(frame.convert_dtypes())}


def _as_text(table: pd.DataFrame) -> list[list[str]]:
    return [[*map(str, table.columns)], *table.astype("string").fillna("").to_numpy().tolist()]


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
