"""A model in a run's folder: model.json and model.safetensors. Loading one runs no code from it."""

from dataclasses import dataclass, fields
from typing import Any

from conceptray.data.covariates import Covariate
from conceptray.embedding.backbones import Backbone
from conceptray.io import files
from conceptray.io.arrays import read_arrays, write_arrays
from conceptray.io.errors import UserError
from conceptray.io.packing import pack, unpack
from conceptray.methods.base import Scorer
from conceptray.methods.catalogue import METHODS
from conceptray.methods.model import Model
from conceptray.run.format_1 import upgrade_model

FORMAT = 2


@dataclass(frozen=True)
class ConceptCard:
    concept: str
    source: str
    validated: bool
    auc_within_diagnosis: float | None
    has_place: bool = False


@dataclass(frozen=True)
class Card:
    """How a model's features are made, and what a reader of its results should know."""

    trial: str
    method: str
    backbone: str
    backbones: list[Backbone]
    precision: str
    masks: str  # none, files or segmenter
    classes: tuple[str, str]  # Negative, then positive.
    cautions: tuple[str, ...]
    concepts: list[ConceptCard]
    view: str
    outlines: bool  # Its images show lesions, which can be outlined.
    covariates: tuple[Covariate, ...] = ()


def save_model(folder: str, card: Card, model: Model) -> None:
    described, _ = pack(card)
    fitted, arrays = pack(model)
    write_arrays(files.join(folder, "model.safetensors"), arrays)
    files.write_json(files.join(folder, "model.json"), {"format": FORMAT, **described, "model": fitted})


def load_model(folder: str) -> tuple[Card, Model]:
    stored: dict[str, Any] = files.read_json(files.join(folder, "model.json"))
    files.check_format(stored["format"], FORMAT, f"The model {folder}")
    if (arrays := read_arrays(files.join(folder, "model.safetensors"))) is None:
        raise UserError(f"{folder}/model.safetensors is missing or damaged.")
    if stored["format"] == 1:
        stored, model = upgrade_model(stored, arrays)
    else:
        model = unpack(Model, stored["model"], arrays, {Scorer: METHODS[stored["method"]].scorer})
    described = {field.name: stored[field.name] for field in fields(Card) if field.name in stored}
    return unpack(Card, described, {}), model
