"""Images that lie inside a Parquet file, as Hugging Face's datasets keep them."""

import io
import json
import posixpath
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from conceptray.data.readers.namesakes import stem
from conceptray.io import files
from conceptray.io.fingerprints import fingerprints
from conceptray.io.naming import slug

PACKED = "(inside the table) "
ROWS_AT_ONCE = 256


def readable_table(data: bytes) -> pd.DataFrame:
    """Class numbers become their names, and a packed image becomes PACKED and a path for it."""
    file = parquet.ParquetFile(io.BytesIO(data))
    packed = [field.name for field in file.schema_arrow if _holds_bytes(field.type)]
    names = [name for name in file.schema_arrow.names if name not in packed]
    table = file.read(names).to_pandas().convert_dtypes()
    table = table.reset_index() if table.index.name else table
    for name in packed:
        images = (image for batch in _batches(file, name) for image in batch)
        table[name] = [_reference(row, *image) for row, image in enumerate(images)]
    described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    for name, feature in described.get("info", {}).get("features", {}).items():
        if name in table and isinstance(feature, dict) and "names" in feature:
            table[name] = table[name].map(dict(enumerate(feature["names"])))
    return table


def unpack(uri: str, cells: pd.Series, store_root: str) -> pd.Series:
    """Copy a column's images into the store, which every worker can read. Returns their URIs in place of the cells."""
    column = str(cells.name)
    name = slug(posixpath.splitext(posixpath.basename(uri))[0])
    folder = files.join(store_root, "unpacked", f"{fingerprints([uri])[uri]}-{slug(column)}", name)
    done = files.join(folder, "done")

    def write(row: int, image: tuple[bytes | None, str | None]) -> None:
        if image[0]:
            files.write(files.join(folder, _reference(row, *image).removeprefix(PACKED)), image[0])

    if not files.is_file(done):
        with ThreadPoolExecutor(16) as pool:
            file, start = parquet.ParquetFile(io.BytesIO(files.read(uri))), 0
            for batch in _batches(file, column):
                list(pool.map(write, range(start, start + len(batch)), batch))
                start += len(batch)
        files.write(done, "")
    return cells.str.replace(PACKED, f"{folder}/", n=1, regex=False)


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _batches(file: parquet.ParquetFile, column: str) -> Iterator[list[tuple[bytes | None, str | None]]]:
    for batch in file.iter_batches(ROWS_AT_ONCE, columns=[column]):
        cells = batch.column(0).to_pylist()
        yield [(cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None) for cell in cells]


def _reference(row: int, content: bytes | None, path: str | None) -> str:
    """A cell without bytes points to a file. The row's number keeps namesakes apart."""
    if not content:
        return path or ""
    return f"{PACKED}{row}-{slug(stem(path))}" if path else f"{PACKED}{row}"
