"""The store: tables of per-image results, each a folder of immutable Parquet files keyed by content."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from conceptray.io import files, terminal
from conceptray.io.naming import digest

FORMAT = 1
READERS = 16
WINDOW = 32_768  # The most rows of wide vectors that are read at once: 0.5 GB for a ViT-B.


class DamagedTable(files.StorageError):
    """Rows that the index promised turned out to be unreadable. Their file is gone, so they can be made again."""


@dataclass(frozen=True)
class Store:
    root: str

    @classmethod
    def open(cls, uri: str) -> "Store":
        store = cls(files.absolute(uri))
        try:
            files.check_format(files.read_json(store.marker)["format"], FORMAT, f"The store {store.root}")
        except FileNotFoundError, NotADirectoryError, files.DamagedFile:
            files.write_json(store.marker, {"format": FORMAT})
        return store

    @property
    def marker(self) -> str:
        return files.join(self.root, "store.json")

    def table(self, name: str) -> "Table":
        return Table(files.join(self.root, name))


@dataclass(frozen=True)
class Table:
    """Every row has an `id`, the dataset's name for the image, and a `key`, which covers its content."""

    folder: str

    def append(self, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            self._write(pa.table({name: _column([row[name] for row in rows]) for name in rows[0]}))

    def _write(self, table: pa.Table) -> None:
        """The file is named after its rows, so a repeated task or a second job replaces it and doubles nothing."""
        if len(table):
            name = digest(list(zip(table["id"].to_pylist(), table["key"].to_pylist(), strict=True)))
            files.write_parquet(files.join(self.folder, f"{name}.parquet"), table)

    def remove(self, rows: pd.DataFrame) -> None:
        """`rows` come from `index`. The other rows of their files are written again."""
        for name, table in self.read(list(rows.file.unique()), None):
            self._write(table.filter(~table["key"].to_pandas().isin(rows.key).to_numpy()))
            files.delete(files.join(self.folder, name))

    def index(self, *columns: str) -> pd.DataFrame:
        """The ids, keys and any further `columns` of all rows, with the `file` that holds each."""
        wanted = ["id", "key", *columns]
        parts = [
            table.append_column("file", pa.repeat(name, len(table)))
            for name, table in self.read(files.listing(self.folder), wanted)
        ]
        return pa.concat_tables(parts).to_pandas() if parts else pd.DataFrame(columns=[*wanted, "file"], dtype=str)

    def select(self, keys: Sequence[str] | pd.Series) -> "Selection":
        index, wanted = self.index().drop_duplicates("key"), pd.Index(keys, dtype=str)
        holders = pd.Categorical(index.file).take(pd.Index(index.key).get_indexer(wanted), allow_fill=True)
        return Selection(self, wanted, holders)

    def load(self, keys: Sequence[str] | pd.Series, columns: list[str] | None = None) -> dict[str, np.ndarray]:
        return self.select(keys).load(columns)

    def read(self, names: list[str], columns: list[str] | None) -> Iterator[tuple[str, pa.Table]]:
        """The files of those names, a few at a time. A damaged one is removed and left out."""

        def read_file(name: str) -> pa.Table | None:
            uri = files.join(self.folder, name)
            try:
                return files.read_parquet(uri, columns)
            except FileNotFoundError:
                return None
            except pa.ArrowInvalid:
                terminal.warn(f"{uri} is damaged. It has been removed, and its rows will be computed again.")
                files.delete(uri)
                return None

        names = [name for name in names if name.endswith(".parquet")]
        with ThreadPoolExecutor(READERS if files.is_s3(self.folder) else 2) as pool:
            for start in range(0, len(names), 2 * READERS):
                batch = names[start : start + 2 * READERS]
                for name, table in zip(batch, pool.map(read_file, batch), strict=True):
                    if table is not None:
                        yield name, table


@dataclass(frozen=True)
class Selection:
    """Rows of a table in a chosen order, located once so that any part of them can be read by itself."""

    table: Table
    keys: pd.Index
    holders: pd.Categorical  # The file of each key.

    def __getitem__(self, rows: slice) -> "Selection":
        return Selection(self.table, self.keys[rows], self.holders[rows])

    def load(self, columns: list[str] | None) -> dict[str, np.ndarray]:
        """Columns as arrays, filled one file at a time."""
        codes, unique = pd.factorize(self.keys)
        first = np.unique(codes, return_index=True)[1]
        arrays: dict[str, np.ndarray] = {}
        filled = np.zeros(len(unique), bool)
        for _, table in self.table.read(list(self.holders.dropna().unique()), columns and ["key", *columns]):
            places = unique.get_indexer(table["key"].to_pandas())
            used = places >= 0
            filled[places[used]] = True
            for name in columns or table.column_names:
                values = _array(table[name].combine_chunks())
                if name not in arrays:
                    arrays[name] = np.empty((len(codes), *values.shape[1:]), values.dtype)
                arrays[name][first[places[used]]] = values[used]
        if not filled.all():
            raise DamagedTable(f"{self.table.folder} lost {(~filled).sum():,} rows. Run the same command again.")
        repeats = np.flatnonzero(first[codes] != np.arange(len(codes)))
        for values in arrays.values():
            values[repeats] = values[first[codes[repeats]]]
        return arrays


def _column(values: list[Any]) -> pa.Array:
    if isinstance(values[0], np.ndarray):
        return pa.FixedSizeListArray.from_arrays(pa.array(np.concatenate(values)), len(values[0]))
    return pa.array(values)


def _array(column: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(column.type):
        return column.flatten().to_numpy().reshape(len(column), -1)
    return column.to_numpy(zero_copy_only=False)
