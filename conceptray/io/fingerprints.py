"""A digest of each file's content, found without reading files that have been seen before."""

import hashlib
import os
import posixpath
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa

from conceptray.io import files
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
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    endpoint, region = files.s3_settings()
    paginator = boto3.client("s3", endpoint_url=endpoint, region_name=region).get_paginator("list_objects_v2")

    def list_folder(folder: str) -> dict[str, str]:
        bucket, _, prefix = f"{folder}/".removeprefix("s3://").partition("/")
        pages = paginator.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/")
        return {f"s3://{bucket}/{o['Key']}": o["ETag"].strip('"') for page in pages for o in page.get("Contents", [])}

    found: dict[str, str] = {}
    with ThreadPoolExecutor(10) as pool:
        for tags in pool.map(
            lambda folder: files.patiently(folder, lambda: list_folder(folder), (BotoCoreError, ClientError)),
            {posixpath.dirname(uri) for uri in uris},
        ):
            found.update(tags)
    return {uri: found[uri] for uri in uris if uri in found}
