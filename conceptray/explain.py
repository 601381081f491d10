"""Diagnoses new images with a finished run's model. Ray is not needed."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from PIL import Image

from conceptray.datasets.manifest import IMAGE_SUFFIXES
from conceptray.encoders.backbones import Backbone, identify
from conceptray.encoders.encoder import ImageEncoder
from conceptray.errors import BadImage, UserError, some
from conceptray.images.decode import black_out, decode_image, decode_mask
from conceptray.images.segmenter import load_segmenter
from conceptray.limits import MAX_IMAGE_BYTES
from conceptray.model import Explanation, Model
from conceptray.naming import digest, slug
from conceptray.store import files
from conceptray.store.run import Run

Location = str | os.PathLike[str]
BATCH = 16


class Explainer:
    def __init__(self, run: Location, method: str = "grounded", backbone: str | None = None):
        folder = Run.finished(os.fspath(run))
        saved = (folder.record() or {})["models"]
        matching = [entry for entry in saved if entry["method"] == method and backbone in (None, entry["backbone"])]
        if not matching:
            there = some(f"{entry['method']} on {entry['backbone']}" for entry in saved) or "none"
            raise UserError(
                f"{folder.root} has no {method} model{f' on {backbone}' if backbone else ''}. It has {there}."
            )
        # Older runs mark no default.
        chosen = max(matching, key=lambda entry: (entry.get("default", False), entry["validation_auc"]))
        self.model = Model.load(folder.uri(chosen["folder"]))
        card = self.model.card
        self.encoders = [
            ImageEncoder(_same_weights(Backbone(**entry)), card["precision"]) for entry in card["backbones"]
        ]
        segmented = card["masks"] == "segmenter"
        self.segmenter = load_segmenter(folder.uri("models", "segmenter.safetensors")) if segmented else None

    def predict(self, images: Sequence[Location], masks: Sequence[Location] = ()) -> np.ndarray:
        """The calibrated probability of the positive class; NaN for an image unlike those of training."""
        return np.array([np.nan if case.unfamiliar else case.probability for case in self.explain_all(images, masks)])

    def explain(self, image: Location, mask: Location | None = None) -> Explanation:
        return self.explain_all([image], [mask] if mask else [])[0]

    def intervene(self, image: Location, corrections: Mapping[str, float], mask: Location | None = None) -> Explanation:
        return self.explain(image, mask).intervene(corrections)

    def explain_all(self, images: Sequence[Location], masks: Sequence[Location] = ()) -> list[Explanation]:
        if len(masks) != (len(images) if self.model.card["masks"] == "files" else 0):
            needs = "one mask for each image" if self.model.card["masks"] == "files" else "no mask"
            raise UserError(f"This run's model takes {needs}, as in its training.")
        names, explanations = [os.fspath(image) for image in images], []
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # As in the run's actors, so that the scores are the same.
        try:
            for start in range(0, len(names), BATCH):
                batch = names[start : start + BATCH]
                pictures = [self._read(name, masks[row] if masks else None) for row, name in enumerate(batch, start)]
                rows = [encoder.embed([encoder.prepare(picture) for picture in pictures]) for encoder in self.encoders]
                vectors = [{name: np.stack([row[name] for row in part]) for name in part[0]} for part in rows]
                explanations += self.model.explain(batch, vectors)
        finally:
            torch.set_num_threads(threads)
        return explanations

    def _read(self, image: str, mask: Location | None) -> Image.Image:
        try:
            decoded = decode_image(_bytes(image), self.model.card["precision"] == "fp32")
            if self.segmenter:
                return black_out(decoded.image, self.segmenter.mask(decoded.image))
            return black_out(decoded.image, decode_mask(_bytes(mask), decoded)) if mask else decoded.image
        except BadImage as error:
            raise BadImage(f"{image}: {error}.") from None


def save_explanations(explanations: list[Explanation], folder: str) -> list[str]:
    """Write each as JSON and as a picture. Returns the pictures' locations."""
    from conceptray.report.explanation import explanation_picture

    pictures = []
    for explanation in explanations:
        name, case = os.path.basename(explanation.image), explanation.to_dict()
        name = name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
        # The suffix keeps namesakes, other models and corrections from overwriting one another.
        stem = files.join(folder, f"{slug(name)}-{digest(case)[:6]}")
        files.write_json(f"{stem}.json", case)
        image = decode_image(_bytes(explanation.image)).image
        files.write(f"{stem}.png", explanation_picture(case, explanation.verdict, image))
        pictures.append(f"{stem}.png")
    return pictures


def _bytes(location: Location) -> bytes:
    if not files.is_file(uri := files.absolute(os.fspath(location))):
        raise UserError(f"{os.fspath(location)} is not a file.")
    return files.read(uri, MAX_IMAGE_BYTES)


def _same_weights(backbone: Backbone) -> Backbone:
    if identify(backbone).content != backbone.content:
        raise UserError(f"The weights of {backbone.name} have changed since the run, so its model no longer applies.")
    return backbone
