"""Finds the file that a name in a table means."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from conceptray.datasets.manifest import is_image
from conceptray.errors import UserError, some
from conceptray.store import files

MASK_SUFFIX = re.compile(r"[_-](segmentation|mask|lesion|seg)$")


def stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] if is_image(name) else name


def comparable(name: str) -> str:
    """Spreadsheets drop leading zeros, Windows ignores case, and macOS decomposes accents."""
    name = unicodedata.normalize("NFC", name).casefold()
    return name.lstrip("0") if name.isdigit() else name


class Folder:
    """The folder is listed only if a name can't be taken as it stands."""

    def __init__(self, root: str):
        self.root = root

    @cached_property
    def names(self) -> list[str]:
        return files.listing(self.root)

    @cached_property
    def images(self) -> list[str]:
        return [name for name in self.names if is_image(name)]

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.images:
            found[comparable(stem(name))].append(name)
        return found

    def uri(self, name: str) -> str:
        return files.join(self.root, name)

    def named(self, file_name: str) -> str | None:
        """The shallowest file of that name, in any letter case."""
        wanted = f"/{file_name.lower()}"
        return min((name for name in self.names if f"/{name.lower()}".endswith(wanted)), key=len, default=None)

    def find_image(self, text: str) -> str | None:
        """The URI for a path or an id; the longest matching tail of a path decides between namesakes."""
        text = text.replace("\\", "/")
        if "://" in text:
            return files.absolute(text)
        if not files.is_s3(self.root) and os.path.isfile(direct := self.uri(text)):
            return direct
        candidates = self.by_stem.get(comparable(stem(text)), [])
        wanted = posixpath.normpath(text).split("/")
        if len(candidates) == 1 and len(wanted) == 1:
            return self.uri(candidates[0])
        best = closest(text, candidates)
        if len(best) > 1 and not self._are_one_file(best):
            raise UserError(f"{text!r} could be any of {some(best)}. Give the path from the table's folder.")
        if best and (_likeness(wanted, best[0].split("/"))[0] or "/" not in best[0] or len(wanted) == 1):
            return self.uri(best[0])
        # A namesake in another folder is a different image, so the file counts as missing.
        return self.uri(text) if text.startswith("../") else None

    def _are_one_file(self, names: list[str]) -> bool:
        """Kaggle's HAM10000 holds each image folder twice, in upper and in lower case."""
        return len({*map(comparable, names)}) == 1 and len({files.info(self.uri(name)).size for name in names}) == 1

    def masks_by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.images:
            found[MASK_SUFFIX.sub("", stem(name).casefold())].append(name)
        return found


def closest(path: str, namesakes: list[str]) -> list[str]:
    """Those that share the longest tail with `path`."""
    wanted = posixpath.normpath(path).split("/")
    likeness = [_likeness(wanted, name.split("/")) for name in namesakes]
    most = max(likeness, default=None)
    return [name for name, own in zip(namesakes, likeness, strict=True) if own == most]


def _likeness(wanted: list[str], parts: list[str]) -> tuple[int, bool, bool, bool]:
    same = [comparable(a) == comparable(b) for a, b in zip(wanted[-2::-1], parts[-2::-1], strict=False)]
    shared = [*same, False].index(False)
    whole = len(wanted) > 1 and shared == len(parts) - 1
    return shared, whole, wanted[-1].casefold() == parts[-1].casefold(), stem(wanted[-1]) == stem(parts[-1])
