"""A finished run's model, applied to new images. Ray is not needed."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from conceptray.embedding.features import Features
from conceptray.io.errors import UserError, some
from conceptray.io.run_folder import RunFolder
from conceptray.methods.concept_model import ConceptScorer
from conceptray.report.explanation import Explanation, Finding
from conceptray.run.model_files import load_model

if TYPE_CHECKING:
    from conceptray.embedding.reader import ImageReader

Location = str | os.PathLike[str]


class SavedModel:
    def __init__(self, run: RunFolder, folder: str):
        self.run = run
        self.card, self.model = load_model(run.uri(folder))

    @classmethod
    def of(cls, run: Location, method: str = "grounded", backbone: str | None = None) -> "SavedModel":
        folder = RunFolder.finished(os.fspath(run))
        saved = (folder.record() or {})["models"]
        matching = [entry for entry in saved if entry["method"] == method and backbone in (None, entry["backbone"])]
        if not matching:
            there = some(f"{entry['method']} on {entry['backbone']}" for entry in saved) or "none"
            wanted = f"{method} model on {backbone}" if backbone else f"{method} model"
            raise UserError(f"{folder.root} has no saved {wanted}. It has {there}.")
        # Older runs mark no default.
        chosen = max(matching, key=lambda entry: (entry.get("default", False), entry["validation_auc"]))
        return cls(folder, chosen["folder"])

    def __repr__(self) -> str:
        return f"<{self.card.method} on {self.card.backbone}, from {self.run.root}>"

    def predict(self, images: Sequence[Location], masks: Sequence[Location] = ()) -> np.ndarray:
        """The calibrated probability of the positive class; NaN for an image unlike those of training."""
        if not len(images):
            return np.empty(0)
        features = self._read(images, masks)
        probabilities = self.model.rule.probabilities(self.model.score(features))
        return np.where(self.model.is_unfamiliar(features), np.nan, probabilities)

    def explain(self, image: Location, mask: Location | None = None) -> Explanation:
        return self.explain_all([image], [mask] if mask else [])[0]

    def intervene(self, image: Location, corrections: Mapping[str, float], mask: Location | None = None) -> Explanation:
        return self.explain(image, mask).intervene(corrections)

    def explain_all(self, images: Sequence[Location], masks: Sequence[Location] = ()) -> list[Explanation]:
        self._concept_scorer()
        if not len(images):
            return []
        return self.explain_features([os.fspath(image) for image in images], self._read(images, masks))

    def explain_features(self, names: list[str], features: Features) -> list[Explanation]:
        scorer, card = self._concept_scorer(), self.card
        head, explanations = scorer.head, []
        cases = zip(names, scorer.concepts(features), self.model.is_unfamiliar(features), strict=True)
        for name, values, unfamiliar in cases:
            concepts = zip(card.concepts, values.tolist(), head.typical.tolist(), head.weights.tolist(), strict=True)
            findings = tuple(
                Finding(value=value, typical=typical, weight=weight, **vars(concept))
                for concept, value, typical, weight in concepts
            )
            explanations.append(
                Explanation(name, findings, head.base, self.model.rule, card.classes, bool(unfamiliar), card.cautions)
            )
        return explanations

    def _concept_scorer(self) -> ConceptScorer:
        if not isinstance(self.model.scorer, ConceptScorer) or not self.model.scorer.sources:
            raise UserError(f"{self.card.method} is a black box: it has no concepts to explain a case by.")
        return self.model.scorer

    def _read(self, images: Sequence[Location], masks: Sequence[Location]) -> Features:
        needs_masks = self.card.masks == "files"
        if len(masks) != (len(images) if needs_masks else 0):
            needs = "one mask for each image" if needs_masks else "no mask"
            raise UserError(f"This run's model takes {needs}, as in its training.")
        return self._reader.features([os.fspath(image) for image in images], [os.fspath(mask) for mask in masks])

    @cached_property
    def _reader(self) -> "ImageReader":
        from conceptray.embedding.reader import ImageReader

        segmenter = self.run.uri("models", "segmenter.safetensors") if self.card.masks == "segmenter" else None
        return ImageReader(self.card.backbones, self.card.precision, segmenter)
