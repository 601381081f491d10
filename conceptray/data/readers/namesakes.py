"""Matches a path as someone typed it to the real ones, quickly even where thousands share a file name."""

import posixpath
import unicodedata
from collections import defaultdict

from conceptray.data.manifest import is_image


def stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] if is_image(name) else name


def comparable(name: str) -> str:
    """Spreadsheets drop leading zeros, Windows ignores case, and macOS decomposes accents."""
    name = unicodedata.normalize("NFC", name).casefold()
    return name.lstrip("0") if name.isdigit() else name


class Namesakes:
    def __init__(self, paths: list[str]):
        self.paths = paths
        self.branches: dict[tuple[str, ...], dict[str, list[str]]] = {}  # By the tail that their paths share.

    def closest(self, text: str) -> tuple[list[str], int]:
        """The paths that share the longest tail with `text`, and the number of folders in that tail."""
        text, found, tail = posixpath.normpath(text), self.paths, tuple[str, ...]()
        for depth in range(text.count("/") + 1):
            part = _part(text, depth)
            closer = self._branches(tail, found).get(part, [])
            if tail and not closer:
                break
            found, tail = closer, (*tail, part)
            if not found:
                return [], 0
        folders, name = len(tail) - 1, posixpath.basename(text).casefold()

        def exactness(path: str) -> tuple[bool, bool, bool]:
            whole = "/" in text and path.count("/") == folders
            return whole, posixpath.basename(path).casefold() == name, stem(path) == stem(text)

        most = max(map(exactness, found))
        return [path for path in found if exactness(path) == most], folders

    def _branches(self, tail: tuple[str, ...], paths: list[str]) -> dict[str, list[str]]:
        if tail in self.branches:
            return self.branches[tail]
        branches = defaultdict(list)
        for path in paths:
            if path.count("/") >= len(tail):
                branches[_part(path, len(tail))].append(path)
        if len(paths) > 1:  # Most names are unique, and a million of these would cost memory.
            self.branches[tail] = branches
        return branches


def _part(path: str, depth: int) -> str:
    """The file's stem at depth 0, its folder at depth 1, and so on."""
    return comparable(path.split("/")[-1 - depth] if depth else stem(path))
