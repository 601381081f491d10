"""The splits that the names of cells, folders and files stand for."""

import re
from functools import lru_cache
from itertools import zip_longest

import pandas as pd

from conceptray.data.manifest import Dataset
from conceptray.data.readers.namesakes import stem
from conceptray.io.errors import UserError

SPELLINGS = {
    "train": r"train(?:ing)?(?:[\W_]?val(?:id(?:ation)?)?)?",
    "validation": r"val(?:id(?:ation)?)?|dev",
    "test": r"test(?:ing)?|hold[\W_]?out|held[\W_]?out",
}
LETTER = r"[^\W\d_]"
FILLER = r"(?:[\W_]?(?:dataset|data|set|split|images|imgs))?"
PATTERN = re.compile(
    rf"(?<!{LETTER})(?:{'|'.join(f'(?P<{name}>{words})' for name, words in SPELLINGS.items())}){FILLER}(?!{LETTER})",
    re.IGNORECASE,
)


@lru_cache(4096)
def splits_named(text: str) -> list[str]:
    return [str(match.lastgroup) for match in PATTERN.finditer(_spaced(text))]


def split_named(text: str) -> str:
    """Blank unless the text names exactly one: train_test_split/ is no split's folder."""
    found = splits_named(text)
    return found[0] if len({*found}) == 1 else ""


def beside_split(text: str) -> str:
    """The rest of such a name: melanoma, of melanoma_train."""
    return PATTERN.sub("", _spaced(text)).strip(" _-.")


def split_alone(text: str) -> str:
    """Blank unless the text says no more than the split: "not test" is none."""
    return "" if beside_split(text) else split_named(text)


def split_in_path(path: str) -> str:
    """The deepest part that names one."""
    return next(filter(None, map(split_named, reversed(path.split("/")))), "")


def apply_path_splits(dataset: Dataset) -> None:
    """Take the splits from the images' folders or else their file names, if those name any."""
    images = dataset.rows.image
    folders = images.str.rpartition("/")[0]
    distinct = folders.unique().tolist()
    shared = shared_depth(distinct)
    splits = folders.map({folder: split_in_path("/".join(folder.split("/")[shared:])) for folder in distinct})
    if not splits.any():
        splits = _splits_in_file_names(images)
    elif not splits.all():
        inside, outside = images[splits != ""].iloc[0], images[splits == ""].iloc[0]
        raise UserError(
            f"{inside} lies in a split's folder, and {outside} does not. Move or rename them, or give the splits in "
            "a table's split column. With train on every row, the splits are made for you."
        )
    if splits.nunique() > 1:
        dataset.rows["split"] = splits
        dataset.notes.append(f"The splits of {dataset.name} are those that its images' paths name.")


def _splits_in_file_names(images: pd.Series) -> pd.Series:
    """Any word can turn up in some file's name, so these count only if every file has one."""
    if all(split_named(stem(image)) for image in images):
        return images.map(stem).map(split_named)
    return pd.Series("", images.index)


def shared_depth(folders: list[str]) -> int:
    """The number of leading parts that all have, and which therefore say nothing about any."""
    levels = list(zip_longest(*(folder.split("/") for folder in {*folders})))
    return next((depth for depth, parts in enumerate(levels) if len({*parts}) > 1), len(levels))


def _spaced(text: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
