"""Works out which rows the store lacks, and cuts that work into chunks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from conceptray.embedding.backbones import Backbone
from conceptray.embedding.store import WINDOW, Store, Table
from conceptray.embedding.views import CENTRE
from conceptray.io.fingerprints import fingerprints

CHUNK = 256
FACTS = "facts/2"
OUTLINES = "outlines/1"
MEASUREMENTS = "measurements/3"
LESION_VIEW = 1  # Raise this, and the two tables above, when an outline or its view would change.
FAILURES = "failures/2"
SCALED = ", scaled from "  # In the `numbers` of a vector whose image did not fill its 16 bits.


@dataclass(frozen=True)
class Recipe:
    """What to compute for each image."""

    store: Store
    sights: tuple[tuple[Backbone, str], ...] = ()  # Each backbone, and a view that it is shown.
    precision: str = "auto"
    masked: bool = False
    segmenter: str | None = None
    facts: bool = False
    outlines: bool = False
    measurements: bool = False
    allows_int8: bool = True

    def embeddings(self, backbone: Backbone, view: str = CENTRE) -> str:
        if view == CENTRE:
            return backbone.table("embeddings", self.precision, self.masked)
        return backbone.table("lesions", self.precision, self.masked, LESION_VIEW)

    def vector_tables(self) -> dict[str, tuple[Backbone, str]]:
        return {self.embeddings(*sight): sight for sight in self.sights}

    def key_columns(self) -> dict[str, str]:
        """Each table, and the column of the keyed images that names its rows."""
        tables = dict.fromkeys(self.vector_tables(), "key")
        tables |= {FACTS: "image_key"} if self.facts else {}
        tables |= {OUTLINES: "image_key"} if self.outlines else {}
        return tables | ({MEASUREMENTS: "measurement_key"} if self.measurements else {})


class Item(NamedTuple):
    id: str
    image: str
    blackout: str
    mask: str
    key: str
    wanted: dict[str, str]  # The tables that lack this image, and its key in each.


def add_keys(images: pd.DataFrame, segmenter: str | None = None) -> pd.DataFrame:
    """Add the content keys, and a `failure` for each row whose files are missing."""
    found = fingerprints(filter(None, [*images.image.tolist(), *images["mask"].tolist(), *images.blackout.tolist()]))
    image, mask, blackout = (
        pd.Series([found.get(uri, "") for uri in images[name].tolist()], images.index, str)
        for name in ("image", "mask", "blackout")
    )
    failure = images.failure.mask((images.failure == "") & (image == ""), "the file is missing or can't be opened")
    failure = failure.mask((failure == "") & (images.blackout != "") & (blackout == ""), "the mask is missing")
    if segmenter:
        blackout[:] = fingerprints([segmenter])[segmenter]
    return images.assign(
        image_key=image,
        key=image.where(blackout == "", image + "+" + blackout),
        measurement_key=(image + "+" + mask).where(mask != "", ""),
        failure=failure,
    )


def measuring_outlines(images: pd.DataFrame) -> pd.DataFrame:
    """An image without a mask is measured within its outline."""
    return images.assign(measurement_key=images.measurement_key.mask(images["mask"] == "", images.image_key))


def with_outlines(images: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Add the columns of `Picture.outline_facts`."""
    usable = images[images.failure == ""]
    facts = store.table(OUTLINES).load(usable.image_key, ["outline_problem", "in_centre", "aspect"])
    return images.join(pd.DataFrame(facts, usable.index, ["outline_problem", "in_centre", "aspect"]))


def with_failures(images: pd.DataFrame, store: Store) -> pd.DataFrame:
    reasons = store.table(FAILURES).index("reason").drop_duplicates("key").set_index("key").reason
    return images.assign(
        failure=images.failure.mask(images.failure == "", images.key.map(reasons).astype(str).fillna(""))
    )


def missing_chunks(images: pd.DataFrame, recipe: Recipe) -> list[list[Item]]:
    """Chunks are cut from the whole list, not from what is missing, so that two jobs write the same files."""
    usable = (with_failures(images, recipe.store).failure == "").to_numpy()
    lacking = {}
    for name, column in recipe.key_columns().items():
        table, keys = recipe.store.table(name), images[column]
        index = table.index()
        wanted = usable & (keys != "").to_numpy()
        stored = _among(keys, index.key)
        lacking[name] = (wanted & ~stored, keys.to_numpy())
        if column == "key":
            renamed = wanted & stored & ~_among(images.id + keys, index.id + index.key)
            _add_ids(table, images[renamed].drop_duplicates(["id", "key"]))
    rows = np.flatnonzero(np.any([lacks for lacks, _ in lacking.values()], axis=0))
    fields = images.iloc[rows][list(Item._fields[:-1])]
    chunks: dict[int, list[Item]] = {}
    for row, values in zip(rows.tolist(), fields.itertuples(index=False, name=None), strict=True):
        tables = {name: keys[row] for name, (lacks, keys) in lacking.items() if lacks[row]}
        chunks.setdefault(row // CHUNK, []).append(Item._make((*values, tables)))
    return list(chunks.values())


def forget_misread(images: pd.DataFrame, recipe: Recipe) -> bool:
    """Drop the vectors that releases up to 0.2.0 made of such images, which they read as nearly black."""
    facts = recipe.store.table(FACTS).index("bits")
    shallow = images.key[images.image_key.isin(facts.key[facts.bits.astype(int) > 0])]
    forgotten = False
    for name in recipe.vector_tables() if len(shallow) else ():
        table = recipe.store.table(name)
        index = table.index("numbers")
        misread = index[index.key.isin(shallow) & ~index.numbers.str.contains(SCALED)]
        table.remove(misread)
        forgotten |= len(misread) > 0
    return forgotten


def count(chunks: Sequence[list[Item]]) -> int:
    return sum(map(len, chunks))


def _among(values: pd.Series, known: pd.Series) -> np.ndarray:
    return pd.Index(known.unique()).get_indexer(values) >= 0


def _add_ids(table: Table, images: pd.DataFrame) -> None:
    """An image that is stored under another name gets a copy of that row."""
    if images.empty:
        return
    stored = table.select(images.key)
    for window in (slice(start, start + WINDOW) for start in range(0, len(images), WINDOW)):
        ids = images.id.iloc[window].to_numpy()
        columns = stored[window].load(None) | {"id": ids}
        for start in range(0, len(ids), CHUNK):
            rows = range(start, min(start + CHUNK, len(ids)))
            table.append([{name: values[row] for name, values in columns.items()} for row in rows])
