"""Whole-file operations on a path or an s3:// URI. Writes are atomic, and passing S3 faults are waited out."""

import json
import os
import posixpath
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs, parquet

from conceptray.io import s3_faults
from conceptray.io.errors import UserError

S3_PATIENCE = 120  # Seconds of outage after which the job gives up.


class StorageError(UserError):
    """The storage failed, which says nothing about the file that was asked for."""


class DamagedFile(UserError):
    """Its bytes arrived, and are not what was written."""


def is_s3(uri: str) -> bool:
    return uri.startswith("s3://")


def absolute(uri: str) -> str:
    if "://" not in uri:
        return os.path.abspath(os.path.expanduser(uri))
    if not is_s3(uri):
        raise UserError(f"Only paths and s3:// URIs are supported, not {uri.split('://')[0]}://.")
    if re.search(r"^s3://[^/]*[@:]|\?", uri):
        raise UserError("An s3:// URI can't hold credentials or options. Use the standard AWS_* variables.")
    return uri.rstrip("/")


def join(base: str, *parts: str) -> str:
    scheme = "s3://" if is_s3(base) else ""
    return scheme + posixpath.normpath(posixpath.join(base.removeprefix(scheme), *parts))


def cache_folder(*parts: str) -> str:
    root = os.environ.get("CONCEPTRAY_CACHE") or Path.home() / ".cache" / "conceptray"
    return join(absolute(str(root)), *parts)


def filesystem(uri: str) -> tuple[fs.FileSystem, str]:
    if not is_s3(uri):
        return fs.LocalFileSystem(), uri
    path = uri.removeprefix("s3://")
    return _bucket(path.split("/")[0], *s3_settings()), path


def s3_settings() -> tuple[str | None, str | None]:
    """The endpoint and region, as the AWS command line would take them from the environment."""
    get = os.environ.get
    return get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL"), get("AWS_REGION") or get("AWS_DEFAULT_REGION")


@cache
def _bucket(name: str, endpoint: str | None, region: str | None) -> fs.FileSystem:
    region = (region or "us-east-1") if endpoint else fs.resolve_s3_region(name)
    system = fs.S3FileSystem(
        endpoint_override=endpoint, region=region, connect_timeout=10, request_timeout=60, allow_delayed_open=True
    )
    # Otherwise a missing bucket looks like an empty one, and some servers make it on the first write.
    if _lacks_bucket(system, name):
        raise StorageError(s3_faults.message(f"s3://{name}", "NoSuchBucket"))
    return system


def _lacks_bucket(system: fs.FileSystem, name: str) -> bool:
    try:
        return system.get_file_info(name).type == fs.FileType.NotFound
    except OSError as error:
        if s3_faults.is_lasting(error):  # Rights to one prefix do not cover this question.
            return False
        raise


def s3_client(**settings: Any) -> Any:
    """boto3's, for what pyarrow does not show. `settings` are those of botocore's Config."""
    import boto3
    from botocore.config import Config

    endpoint, region = s3_settings()
    return boto3.Session().client("s3", endpoint_url=endpoint, region_name=region, config=Config(**settings))


def patiently[T](uri: str, action: Callable[[], T], faults: tuple[type[Exception], ...] = (OSError,)) -> T:
    deadline, pause = time.monotonic() + S3_PATIENCE, 0.25
    while True:
        try:
            return action()
        except FileNotFoundError:
            raise
        except faults as error:
            if not is_s3(uri):
                raise
            if s3_faults.is_lasting(error):
                raise StorageError(s3_faults.message(uri, _cause_of_refusal(uri, error))) from None
            if time.monotonic() > deadline:
                raise StorageError(s3_faults.message(uri, s3_faults.code(error))) from None
        time.sleep(pause := min(2 * pause, 4))


def _cause_of_refusal(uri: str, error: Exception) -> str:
    """A refused HEAD request has no body to say why, so a listing is asked for the reason."""
    if "No response body" in str(error):
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        try:
            client = s3_client(connect_timeout=2, read_timeout=2, retries={"total_max_attempts": 1})
            client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
        except Exception as explained:  # botocore's types share no base.
            if s3_faults.is_lasting(explained):
                return s3_faults.code(explained)
    return s3_faults.code(error)


def _with_filesystem[T](uri: str, action: Callable[[fs.FileSystem, str], T]) -> T:
    return patiently(uri, lambda: action(*filesystem(uri)))


def info(uri: str) -> fs.FileInfo:
    return _with_filesystem(uri, lambda system, path: system.get_file_info(path))


def exists(uri: str) -> bool:
    return info(uri).type != fs.FileType.NotFound


def is_file(uri: str) -> bool:
    return info(uri).type == fs.FileType.File


def is_folder(uri: str) -> bool:
    return info(uri).type == fs.FileType.Directory


def listing(folder: str, recursive: bool = True) -> list[str]:
    """Sorted relative paths of the files, without hidden ones. A missing folder is empty."""

    def action(system: fs.FileSystem, path: str) -> list[str]:
        entries = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive))
        return [entry.path[len(path) :].lstrip("/") for entry in entries if entry.type == fs.FileType.File]

    return sorted(name for name in _with_filesystem(folder, action) if "/." not in f"/{name}")


def read(uri: str, limit: int | None = None) -> bytes:
    def action(system: fs.FileSystem, path: str) -> bytes:
        with system.open_input_file(path) as file:
            if limit and file.size() > limit:
                raise UserError(f"{uri} has {file.size():,} bytes; the limit is {limit:,}.")
            return file.read()

    return _with_filesystem(uri, action)


def write(uri: str, content: bytes | str) -> None:
    data = content.encode() if isinstance(content, str) else content

    def put(system: fs.FileSystem, path: str) -> None:
        with system.open_output_stream(path, compression=None) as stream:
            stream.write(data)

    if is_s3(uri):
        return _with_filesystem(uri, put)
    target = Path(uri)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(
            f"Can't write {uri}: {error.strerror}. Mend that, then run the same command again."
        ) from None


def delete(uri: str) -> None:
    """Remove a file or a folder, if it is there."""

    def action(system: fs.FileSystem, path: str) -> None:
        try:
            (system.delete_dir if is_folder(uri) else system.delete_file)(path)
        except FileNotFoundError:
            return

    _with_filesystem(uri, action)


def delete_file(uri: str) -> None:
    """Remove a file, if it is there, and its folder on a disk if that is left empty."""
    if is_file(uri):
        delete(uri)
        if not is_s3(uri):
            with suppress(OSError):
                os.rmdir(os.path.dirname(uri))


def read_json(uri: str) -> Any:
    try:
        return json.loads(read(uri))
    except ValueError:
        raise DamagedFile(f"{uri} is damaged. Restore it, or run the benchmark again with another --output.") from None


def write_json(uri: str, value: object) -> None:
    write(uri, json.dumps(value, indent=1))


def read_parquet(uri: str, columns: list[str] | None = None) -> pa.Table:
    """Raises ArrowInvalid for a damaged file, and never for a fault of the storage."""

    def action(system: fs.FileSystem, path: str) -> pa.Table:
        try:
            with system.open_input_file(path) as file:
                return parquet.ParquetFile(file, page_checksum_verification=True).read(columns, use_threads=False)
        except OSError as error:
            if error.errno is None and "AWS Error" not in str(error):  # Parquet reports bad pages as I/O errors.
                raise pa.ArrowInvalid(str(error)) from None
            raise

    return _with_filesystem(uri, action)


def write_parquet(uri: str, table: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    parquet.write_table(table, sink, compression="none", use_dictionary=False, write_page_checksum=True)
    write(uri, sink.getvalue().to_pybytes())


def check_format(found: int, supported: int, what: str) -> None:
    if found > supported:
        raise UserError(f"{what} has format {found}, and this conceptray reads up to {supported}. Upgrade conceptray.")
