"""Finds the file that a name in a table means."""

import os
import posixpath
import re
from functools import cached_property

from conceptray.data.manifest import is_image
from conceptray.data.readers.namesakes import Namesakes, comparable
from conceptray.io import files
from conceptray.io.errors import UserError, some

MASK_SUFFIX = re.compile(r"[_-](segmentation|mask|lesion|seg)$")


class Folder:
    """The folder is listed only if a name can't be taken as it stands."""

    def __init__(self, root: str):
        self.root = root

    @cached_property
    def names(self) -> list[str]:
        return files.listing(self.root)

    @property
    def top_level(self) -> list[str]:
        """Without the lock file, named ~$..., that Excel keeps beside an open workbook."""
        return [name for name in self.names if "/" not in name and not name.startswith("~$")]

    @cached_property
    def images(self) -> list[str]:
        return [name for name in self.names if is_image(name)]

    @cached_property
    def namesakes(self) -> Namesakes:
        return Namesakes(self.images)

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
        best, shared_folders = self.namesakes.closest(text)
        if len(best) > 1 and not self._are_one_file(best):
            raise UserError(f"{text!r} could be any of {some(best)}. Give the path from the table's folder.")
        if best and (shared_folders or "/" not in best[0] or "/" not in posixpath.normpath(text)):
            return self.uri(best[0])
        # A namesake in another folder is a different image, so the file counts as missing.
        return self.uri(text) if text.startswith("../") else None

    def _are_one_file(self, names: list[str]) -> bool:
        """Kaggle's HAM10000 holds each image folder twice, in upper and in lower case. JPEGs rarely match in size."""
        same_name = len({*map(comparable, names)}) == 1 and names[0].lower().endswith(".jpg")
        return same_name and len({files.info(self.uri(name)).size for name in names}) == 1
