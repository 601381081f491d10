"""Fetches ISIC 2018 from its publishers. An interrupted download carries on where it stopped."""

import os
import shutil
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import pooch
import requests
from filelock import FileLock

from conceptray.io import terminal
from conceptray.io.errors import UserError
from conceptray.io.version import VERSION

USER_AGENT = f"conceptray/{VERSION}"  # Harvard's Dataverse refuses the default one of requests.


class Download(NamedTuple):
    name: str
    url: str
    checksum: str


def _challenge(name: str, checksum: str) -> Download:
    name = f"ISIC2018_Task3_{name}"
    return Download(name, f"https://isic-archive.s3.amazonaws.com/challenges/2018/{name}", checksum)


ISIC_2018 = (
    _challenge("Training_GroundTruth.zip", "md5:8302427e4ce0c107559531b9f444abe9"),
    _challenge("Validation_GroundTruth.zip", "md5:1e5e1ce4872b0e0e3409b4657533606c"),
    _challenge("Test_GroundTruth.zip", "sha256:461561de4d490b9f44bd6f2efd87046cd91ac7ee430ef8e97443c7c33b2912ce"),
    _challenge("Training_LesionGroupings.csv", "md5:9517b6aa6902d6c27e234bac8279a64a"),
    Download(
        "HAM10000_segmentations_lesion_tschandl.zip",
        "https://dataverse.harvard.edu/api/access/datafile/3838943",
        "md5:6e8d252e09cfdb0189199f15985a5b84",
    ),
    _challenge("Validation_Input.zip", "sha256:a6517ff488d7ac46c799bfe39718ec9ea6bdab78283c6d75e468b511b1d469a8"),
    _challenge("Test_Input.zip", "sha256:aa90bd5308259bf5fdcc6048b09dd70416d527d1200e5148aef8ae94f8678b60"),
    _challenge("Training_Input.zip", "sha256:4151b6de5e31eb21586732d2dc0df047737501d5f5333cb52b071ad704364cc0"),
)
ISIC_TERMS = "ISIC 2018 is licensed CC BY-NC 4.0, © ViDIR Group, Medical University of Vienna."


def download(folder: Path, parts: Sequence[Download] = ISIC_2018) -> None:
    work = folder / ".downloads"
    work.mkdir(parents=True, exist_ok=True)
    pooch.get_logger().setLevel("ERROR")
    with FileLock(work / "lock"):
        for part in parts:
            if (done := work / f"{part.name}.done").exists():
                continue
            try:
                path = pooch.retrieve(part.url, part.checksum, part.name, work, downloader=_resuming(work, part.name))
            except ValueError:
                raise UserError(f"{part.url} did not match its checksum and was discarded. Try again.") from None
            except OSError as error:
                raise UserError(
                    f"Can't download {part.url} ({error.strerror or type(error).__name__}). Run the command again to "
                    "resume, or fetch the dataset yourself and give its folder."
                ) from None
            if part.name.endswith(".zip"):
                with zipfile.ZipFile(path) as archive:
                    archive.extractall(folder)
            else:
                shutil.copy(path, folder)
            done.touch()
            os.remove(path)


def _resuming(work: Path, name: str) -> Callable[..., None]:
    def fetch(url: str, target: str, *_: object, **__: object) -> None:
        partial = work / f"{name}.partial"
        have = partial.stat().st_size if partial.exists() else 0
        headers = {"Range": f"bytes={have}-", "Accept-Encoding": "identity", "User-Agent": USER_AGENT}
        with requests.get(url, headers=headers, stream=True, timeout=60) as response:
            if response.status_code != 416:  # 416 means that nothing is left to fetch.
                response.raise_for_status()
                kilobytes = int(response.headers.get("Content-Length", 0)) // 1024
                with (
                    partial.open("ab" if response.status_code == 206 else "wb") as file,
                    terminal.stage(f"Downloading {name} (kB)", kilobytes) as advance,
                ):
                    for block in response.iter_content(1 << 16):
                        advance(file.write(block) // 1024)
        partial.replace(target)

    return fetch
