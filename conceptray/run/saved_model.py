"""A finished run's model, applied to new images."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from conceptray.data.covariates import check_values, encode
from conceptray.data.manifest import COVARIATE
from conceptray.data.readers.table import category_cells
from conceptray.embedding.features import Features
from conceptray.io import terminal
from conceptray.io.errors import UserError, some
from conceptray.io.naming import plain
from conceptray.io.run_folder import RunFolder
from conceptray.report.explanation import Explanation
from conceptray.run.explainer import Explainer
from conceptray.run.model_files import load_model

Location = str | os.PathLike[str]
Covariates = Mapping[str, Any]
BATCH = 16


class SavedModel:
    def __init__(self, run: Location, method: str | None = None, backbone: str | None = None):
        self.run = RunFolder.finished(os.fspath(run))
        self.folder = _choose(self.run, method, backbone)
        self.card, self.model = load_model(self.run, self.folder)
        segmenter = self.run.uri("models", "segmenter.safetensors") if self.card.masks == "segmenter" else None
        self._explainer = Explainer(self.card, self.model, segmenter)

    def __repr__(self) -> str:
        return f"<{self.card.method} on {self.card.backbone}, from {self.run.root}>"

    def predict(self, images: Sequence[Location], masks: Sequence[Location] = ()) -> np.ndarray:
        """The calibrated probability of the positive class; NaN for an image that gets no decision."""
        found = [np.empty(0)]
        for rows, features in self._read(images, masks, {}):
            probabilities = self.model.rule.probabilities(self.model.score(features))
            found.append(np.where(self._explainer.problems(rows, features) == "", probabilities, np.nan))
        return np.concatenate(found)

    def explain(
        self, image: Location, mask: Location | None = None, covariates: Covariates | None = None
    ) -> Explanation:
        return self.explain_all([image], [mask] if mask else [], covariates)[0]

    def intervene(self, image: Location, corrections: Mapping[str, float], mask: Location | None = None) -> Explanation:
        return self.explain(image, mask).intervene(corrections)

    def explain_all(
        self, images: Sequence[Location], masks: Sequence[Location] = (), covariates: Covariates | None = None
    ) -> list[Explanation]:
        """`covariates` are one patient's, and hold for all the images."""
        self._explainer.require_concepts()
        batches = self._read(images, masks, covariates or {})
        return [case for rows, features in batches for case in self._explainer.explain_stored(rows, features)]

    def _read(
        self, images: Sequence[Location], masks: Sequence[Location], covariates: Covariates
    ) -> Iterator[tuple[pd.DataFrame, Features]]:
        needs_masks = self.card.masks == "files"
        if len(masks) != (len(images) if needs_masks else 0):
            needs = "one mask for each image" if needs_masks else "no mask"
            raise UserError(f"This run's model takes {needs}, as in its training.")
        names = [os.fspath(image) for image in images]
        rows = pd.DataFrame({"id": names, "image": names, "blackout": [os.fspath(mask) for mask in masks] or ""})
        rows = self._with_covariates(rows, covariates)
        for start in range(0, len(rows), BATCH):
            batch, reader = rows.iloc[start : start + BATCH], self._explainer.reader
            pictures = [reader.picture(*pair) for pair in zip(batch.image, batch.blackout, strict=True)]
            if self.card.outlines:
                batch = batch.join(pd.DataFrame([picture.outline_facts() for picture in pictures], batch.index))
            yield batch, replace(reader.features(pictures), covariates=encode(batch, self.card.covariates))

    def _with_covariates(self, rows: pd.DataFrame, given: Covariates) -> pd.DataFrame:
        names = {plain(covariate.name): covariate.name for covariate in self.card.covariates}
        if unknown := [name for name in given if plain(name) not in names]:
            raise UserError(f"The model has no covariate {some(unknown)}. It has {some(names.values()) or 'none'}.")
        values = {plain(name): "" if pd.isna(value) else str(value) for name, value in given.items()}
        for key, name in names.items():
            rows[COVARIATE + name] = category_cells(pd.Series(values.get(key, ""), rows.index, str))
        for note in check_values(rows, self.card.covariates):
            terminal.warn(note)
        return rows


def _choose(run: RunFolder, method: str | None, backbone: str | None) -> str:
    """By default, the model that the report explains; failing that, the one that it leads with."""
    record = run.record() or {}
    saved = record["models"]
    featured = [own["method"] for own in (record.get("concept_model"), record["lead"]) if own]
    candidates = [method] if method else [*featured, *(entry["method"] for entry in saved)]
    for name in candidates:
        if matching := [entry for entry in saved if entry["method"] == name and backbone in (None, entry["backbone"])]:
            # Older runs mark no default.
            return max(matching, key=lambda entry: (entry.get("default", False), entry["validation_auc"]))["folder"]
    there = some(f"{entry['method']} on {entry['backbone']}" for entry in saved) or "none"
    wanted = " ".join(filter(None, [method, "model", backbone and f"on {backbone}"]))
    raise UserError(f"{run.root} has no saved {wanted}. It has {there}.")
