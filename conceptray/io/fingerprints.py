"""A digest of each file's content, found without reading files that have been seen before."""

import hashlib
import os
import posixpath
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import pyarrow as pa

from conceptray.io import files, terminal
from conceptray.io.naming import digest


def fingerprints(uris: Iterable[str]) -> dict[str, str]:
    """Map each URI to its MD5 or its S3 ETag, which agree for plain uploads. Missing files are left out."""
    unique = list(dict.fromkeys(uris))
    local, remote = [uri for uri in unique if not files.is_s3(uri)], [uri for uri in unique if files.is_s3(uri)]
    return (_local(local) if local else {}) | (_etags(remote) if remote else {})


def _local(paths: list[str]) -> dict[str, str]:
    memo = files.cache_folder("fingerprints", f"{digest(min(paths), max(paths))}.parquet")
    known: dict[str, str] = {}
    with suppress(FileNotFoundError, pa.ArrowInvalid):
        known = dict(zip(*files.read_parquet(memo).to_pydict().values(), strict=True))
    stamps = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps[path] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path}"
    unseen = [path for path, stamp in stamps.items() if stamp not in known]
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(_hash_all, (unseen[start : start + 64] for start in range(0, len(unseen), 64))):
            known.update((stamps[path], value) for path, value in found.items())
    result = {path: known[stamp] for path, stamp in stamps.items() if stamp in known}
    if unseen:
        with suppress(files.StorageError):  # The memo only saves time.
            files.write_parquet(memo, pa.table({"stamp": [stamps[p] for p in result], "md5": list(result.values())}))
    return result


def _hash_all(paths: list[str]) -> dict[str, str]:
    found = {}
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            found[path] = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    return found


def _etags(uris: list[str]) -> dict[str, str]:
    """pyarrow does not show ETags, so this one listing goes through boto3."""
    from botocore.exceptions import BotoCoreError, ClientError

    faults = (BotoCoreError, ClientError)
    client = files.patiently(uris[0], files.s3_client, faults)
    paginator = client.get_paginator("list_objects_v2")

    def list_folder(folder: str) -> dict[str, str]:
        bucket, _, prefix = f"{folder}/".removeprefix("s3://").partition("/")
        pages = paginator.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/")
        return {f"s3://{bucket}/{o['Key']}": o["ETag"].strip('"') for page in pages for o in page.get("Contents", [])}

    found: dict[str, str] = {}
    with ThreadPoolExecutor(10) as pool:
        for tags in pool.map(
            lambda folder: files.patiently(folder, lambda: list_folder(folder), faults),
            {posixpath.dirname(uri) for uri in uris},
        ):
            found.update(tags)
    etags = {uri: found[uri] for uri in uris if uri in found}
    with suppress(*faults):  # It is only a warning.
        if etags and not _are_md5s(client, etags):
            _warn_of_etags()
    return etags


def _are_md5s(client: Any, etags: dict[str, str]) -> bool:
    """An upload in parts shows in the ETag. Encryption is a bucket's habit, so one object is asked."""
    if any("-" in etag for etag in etags.values()):
        return False
    bucket, _, key = next(iter(etags)).removeprefix("s3://").partition("/")
    return "kms" not in client.head_object(Bucket=bucket, Key=key).get("ServerSideEncryption", "")


@cache
def _warn_of_etags() -> None:
    terminal.warn(
        "Some files on S3 were uploaded in parts or encrypted with KMS, so their ETags are not their MD5s. A changed "
        "file is still noticed, but a copy is embedded again, and a segmenter does not know it as a training image."
    )
