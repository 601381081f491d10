"""Decides which classes count as positive, or asks."""

import re
import shlex
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher

from conceptray.data.diagnoses import DENIALS, MELANOMA, is_melanoma, is_other_diagnosis, seems_positive
from conceptray.data.manifest import UNUSED, Dataset
from conceptray.io.errors import UserError, some
from conceptray.io.naming import plain

MARKS = r"(?i)\d+|[+-]\B|\b(?:[a-z]|[iv]+)\b"  # They tell apart true classes, such as grade 1 and grade 2.
HEDGES = ("suspected", "suspicious", "possible", "possibly", "probable", "probably", "vs", "versus", "or", "rule")
RARE_SHARE = 0.1
UNKNOWN = ("unknown", "unk", "unlabelled", "unlabeled", "pending", "missing", "tbd")


def mark_positives(main: Dataset, positive: Sequence[str], external: Sequence[Dataset] = ()) -> None:
    """Add the `positive` column to each dataset. One question covers them all, so that one answer settles it."""
    datasets = [main, *external]
    for dataset in datasets:
        unify_spellings(dataset)
        _refuse_unknown_labels(dataset)
    everywhere = sorted({name for dataset in datasets for name in _classes(dataset)})
    wanted = {_class_key(name) for name in positive}
    if absent := wanted - {*map(_class_key, everywhere)} - MELANOMA:
        raise _question(f"{main.name} has no class {some(sorted(absent))}.", everywhere)
    doubtful = list(dict.fromkeys(name for dataset in datasets for name in _doubtful_classes(dataset)))
    if doubtful and not wanted:
        raise _question(f"The classes {some(doubtful, 20)} could be positive or negative.", everywhere)
    for dataset in datasets:
        chosen = _chosen(dataset, wanted or {"melanoma"}, dataset is not main)
        if not chosen:
            raise _question(f"{dataset.name} has no class {some(positive or ['melanoma'])}.", everywhere)
        if len(chosen) == len(_classes(dataset)):
            raise UserError(f"{dataset.name} has only one class to tell apart: every image is {some(chosen)}.")
        _check_the_rest(dataset, chosen)
        dataset.rows["positive"] = dataset.rows.label.isin(chosen)


def mark_as_in_training(dataset: Dataset, positive: Sequence[str], trained_on: Sequence[str]) -> None:
    """A class that training had keeps its side. Any other must be beyond doubt."""
    unify_spellings(dataset)
    _refuse_unknown_labels(dataset)
    wanted, known, classes = {*map(_class_key, positive)}, {*map(_class_key, trained_on)}, _classes(dataset)
    new = [name for name in classes if _class_key(name) not in known]
    about_melanoma = any(map(is_melanoma, positive))
    # If training kept one subtype apart from another, the name of a third does not say where it belongs.
    takes_subtypes = about_melanoma and not any(map(is_melanoma, known - wanted))
    clear = {*classes} - {*_doubtful_classes(dataset)} if takes_subtypes else set()
    if doubtful := [name for name in new if name not in clear]:
        raise _question(f"Training had no class {some(doubtful, 20)}, which could be positive or negative.", classes)
    chosen = [name for name in classes if _class_key(name) in wanted or (name in new and is_melanoma(name))]
    dataset.rows["positive"] = dataset.rows.label.isin(chosen)


def unify_spellings(dataset: Dataset) -> None:
    spellings = sorted(dataset.rows.label.unique())
    first = {_class_key(label): label for label in reversed(spellings)}
    dataset.rows["label"] = dataset.rows.label.map({label: first[_class_key(label)] for label in spellings})


def _classes(dataset: Dataset) -> list[str]:
    return sorted(dataset.rows.label[dataset.rows.split != UNUSED].unique())


def _class_key(label: str) -> str:
    """Signs are kept, since "ER+" and "ER-" or 1 and -1 are different classes."""
    label = unicodedata.normalize("NFKC", label)
    label = re.sub(r"[.,]0+$", "", label) if re.fullmatch(r"-?\d+[.,]0+", label) else label
    return " ".join(label.casefold().replace("_", " ").split())


def _refuse_unknown_labels(dataset: Dataset) -> None:
    for name in _classes(dataset):
        if plain(name) in UNKNOWN:
            example = dataset.rows.id[dataset.rows.label == name].iloc[0]
            raise UserError(
                f"{dataset.name} labels {example!r} as {name!r}, which could be positive or negative. "
                f"Give such rows their diagnosis or the split {UNUSED}, or remove them."
            )


def _doubtful_classes(dataset: Dataset) -> list[str]:
    unrecognised = [name for name in _classes(dataset) if not is_melanoma(name) and not is_other_diagnosis(name)]
    return [name for name in unrecognised if name not in dataset.not_melanoma]


def _chosen(dataset: Dataset, wanted: set[str], external: bool) -> list[str]:
    """The plain name of melanoma stands for its subtypes too."""
    classes = _classes(dataset)
    named = [name for name in classes if _class_key(name) in wanted]
    in_other_words = external and not named and all(map(is_melanoma, wanted))
    if wanted & MELANOMA or in_other_words:
        return [name for name in classes if name in named or is_melanoma(name)]
    return named


def _question(problem: str, classes: list[str]) -> UserError:
    likely = [name for name in classes if is_melanoma(name) or seems_positive(name)]
    return UserError(
        f"{problem} The classes are {some(classes, 40)}. Say which to detect; all others count as negative. "
        f"Check this line, add or remove classes, and pass it:\n  --positive {shlex.join(likely or ['CLASS'])}"
    )


def _check_the_rest(dataset: Dataset, chosen: list[str]) -> None:
    """A list of melanomas answers the question above. Any other list was never checked against the classes."""
    negatives = [name for name in _classes(dataset) if name not in chosen]
    if any(map(is_melanoma, chosen)):
        doubtful = [name for name in _doubtful_classes(dataset) if name in negatives]
        if left_out := doubtful + [name for name in negatives if is_melanoma(name)]:
            dataset.notes.append(f"--positive leaves out {some(left_out, 20)}, so {dataset.name} counts them negative.")
        return
    counts = dataset.rows.label.value_counts()
    slips = [name for name in negatives if any(_is_slip(name, other, counts[name] / counts[other]) for other in chosen)]
    if slips:
        raise UserError(
            f"{dataset.name} has the labels {some(slips)}, which could be positive or negative. Correct or remove "
            f"those rows, or pass:\n  --positive {shlex.join(chosen + slips)}"
        )


def _is_slip(label: str, positive: str, share: float) -> bool:
    """A hedge or a typo. Only a rare label counts as a typo, since hypotension is also close to hypertension."""
    own, other = plain(label), plain(positive)
    rest = own.replace(other, "").split()
    if f" {other} " in f" {own} " and ("?" in label or any(word in HEDGES for word in rest)):
        return True
    rare = share <= RARE_SHARE and not any(word in DENIALS for word in rest)
    alike = len(other) > 4 and abs(len(own) - len(other)) < 2 and SequenceMatcher(None, own, other).ratio() > 0.85
    return rare and alike and re.findall(MARKS, label) == re.findall(MARKS, positive)
