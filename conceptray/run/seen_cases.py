"""seen.parquet: what a run keeps of the cases that shaped its models, to recognise them once the data are gone."""

import numpy as np
import pandas as pd
import pyarrow as pa

from conceptray.data.images.matching import matching_pairs
from conceptray.data.study import Study
from conceptray.embedding.plan import FACTS
from conceptray.embedding.store import Store
from conceptray.io import files
from conceptray.io.run_folder import RunFolder

FILE = "seen.parquet"
MOST_SIGNATURES = 200_000  # At 1.3 kB each. A larger study is recognised by its files and ids alone.


def seen_in(study: Study, store: Store) -> pd.DataFrame:
    fold = study.saved_fold
    rows = study.rows.iloc[np.union1d(fold.validation, study.concept_rows(fold)[0])]
    seen = rows[["id", "lesion", "patient"]].assign(key=rows.image_key, signature=None)
    if 0 < len(rows) <= MOST_SIGNATURES:
        seen["signature"] = [row.tobytes() for row in _signatures(rows, store)]
    return seen


def write_seen(run: RunFolder, seen: pd.DataFrame) -> None:
    files.write_parquet(run.uri(FILE), pa.Table.from_pandas(seen, preserve_index=False))


def read_seen(run: RunFolder, store: Store) -> pd.DataFrame:
    """An older run has only its cases' ids, and the store may know their files."""
    if files.is_file(run.uri(FILE)):
        return files.read_parquet(run.uri(FILE)).to_pandas()
    splits = run.read_table("splits.csv")
    ids = splits.id[(splits.fold == splits.fold.iloc[0]) & (splits.split != "test")]
    stored = pd.concat([store.table(name).index() for name in ("facts/1", FACTS)]).drop_duplicates(["id", "key"])
    seen = ids.to_frame().merge(stored[["id", "key"]], how="left")
    return seen.assign(key=seen.key.fillna(""), lesion="", patient="", signature=None)


def overlap(rows: pd.DataFrame, seen: pd.DataFrame, store: Store) -> tuple[pd.Series, pd.Series]:
    """Which of the usable `rows` show a seen picture, and which share an id with a seen case."""
    same_picture = rows.image_key.isin(seen.key)
    if len(known := seen.signature.dropna()):
        theirs = np.frombuffer(b"".join(known), np.uint8).reshape(len(known), -1)
        pairs = np.sort(matching_pairs(np.concatenate([theirs, _signatures(rows, store)])), axis=1) - len(known)
        same_picture.iloc[pairs[(pairs[:, 0] < 0) & (pairs[:, 1] >= 0), 1]] = True
    same_id = rows.id.isin(seen.id[seen.key == ""])
    for kind in ("lesion", "patient"):
        same_id |= (rows[kind] != "") & rows[kind].isin(seen[kind])
    return same_picture, same_id


def _signatures(rows: pd.DataFrame, store: Store) -> np.ndarray:
    return store.table(FACTS).load(rows.image_key, ["signature"])["signature"]
