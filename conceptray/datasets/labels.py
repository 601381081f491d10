"""Decides which classes count as positive."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher

import pandas as pd

from conceptray.datasets.manifest import UNUSED, Dataset
from conceptray.errors import UserError, some
from conceptray.naming import plain

MELANOMA = re.compile(r"\bmelanom(a|as|e|es)?\b|^(mel|mm|lmm|lentigo maligna)$")
NEGATED = re.compile(r"\b(no|non|not|without|negative)\b")
DOUBTFUL = re.compile(
    r"\b(suspect\w*|suspicious|possibl\w+|probabl\w+|rule out|r o|vs|versus|or|mimic\w*|like|exclu\w+)\b"
)
MARKS = r"(?i)\d+|[+-]\B|\b(?:[a-z]|[iv]+)\b"  # They tell apart true classes, such as grade 1 and grade 2.
RARE_SHARE = 0.1
UNKNOWN = ("unknown", "unk", "unlabelled", "unlabeled", "pending", "missing", "tbd")


def mark_positives(dataset: Dataset, positive: Sequence[str], external: bool = False) -> None:
    """Add the `positive` column, and give each class one spelling."""
    rows = dataset.rows
    spellings = sorted(rows.label.unique())
    first = {_class_key(label): label for label in reversed(spellings)}
    rows["label"] = rows.label.map({label: first[_class_key(label)] for label in spellings})
    classes = sorted(rows.label[rows.split != UNUSED].unique())
    wanted = {_class_key(name) for name in positive}
    by_default = wanted <= {"melanoma"}
    chosen = [name for name in classes if _class_key(name) in wanted or (by_default and _is_melanoma(name))]
    if external and not chosen and all(map(_is_melanoma, wanted)):
        chosen = [name for name in classes if _is_melanoma(name)]
    absent = set() if by_default or external else wanted - {*map(_class_key, classes)}
    if not chosen or absent:
        raise UserError(
            f"{dataset.name} has no class {some(absent or positive or ['melanoma'])}. "
            f"Its classes are {some(classes, 20)}. Say which to detect with --positive."
        )
    counts = rows.label.value_counts()
    for name in classes:
        if by_default:
            unclear = _nearly_melanoma(name)
        else:
            unclear = name not in chosen and any(_slip_for(name, other, counts) for other in chosen)
        if unclear or plain(name) in UNKNOWN:
            raise UserError(
                f"{dataset.name} labels {rows.id[rows.label == name].iloc[0]!r} as {name!r}, which could be "
                "positive or negative. Correct, rename or remove such rows, or list every "
                "positive class after --positive."
            )
    if len(chosen) == len(classes):
        raise UserError(f"{dataset.name} has only one class to tell apart: every image is {some(chosen)}.")
    rows["positive"] = rows.label.isin(chosen)


def _class_key(label: str) -> str:
    """Signs are kept, since "ER+" and "ER-" or 1 and -1 are different classes."""
    label = unicodedata.normalize("NFKC", label)
    label = re.sub(r"[.,]0+$", "", label) if re.fullmatch(r"-?\d+[.,]0+", label) else label
    return " ".join(label.casefold().replace("_", " ").split())


def _slip_for(label: str, positive: str, counts: pd.Series) -> bool:
    """A hedge or a typo. Only a rare label counts as a typo, since hypotension is also close to hypertension."""
    own, other = plain(label), plain(positive)
    if other == "melanoma" and _is_melanoma(label):  # It would be positive, were melanoma the only class named.
        return True
    if f" {other} " in f" {own} " and (DOUBTFUL.search(own.replace(other, "")) or "?" in label):
        return True
    rare = counts[label] <= RARE_SHARE * counts[positive] and not NEGATED.search(own)
    alike = len(other) > 4 and abs(len(own) - len(other)) < 2 and SequenceMatcher(None, own, other).ratio() > 0.85
    return rare and alike and re.findall(MARKS, label) == re.findall(MARKS, positive)


def _is_melanoma(label: str) -> bool:
    return bool(MELANOMA.search(plain(label))) and not NEGATED.search(plain(label))


def _nearly_melanoma(label: str) -> bool:
    """A hedged or misspelt melanoma must not pass as either class."""
    if MELANOMA.search(plain(label)):
        return bool(DOUBTFUL.search(plain(label))) or "?" in label
    words = [word for word in plain(label).split() if not word.startswith(("non", "not"))]
    alike = any("melanoma" in word or SequenceMatcher(None, word, "melanoma").ratio() > 0.85 for word in words)
    return alike or plain(label) == "malignant"
