"""A model in a run's folder: model.json and model.safetensors. Loading one runs no code from it."""

from dataclasses import dataclass, fields, replace
from typing import Any

from conceptray.data.covariates import Covariate
from conceptray.embedding.backbones import Backbone
from conceptray.io import files
from conceptray.io.arrays import read_arrays, write_arrays
from conceptray.io.errors import UserError
from conceptray.io.packing import pack, unpack
from conceptray.io.run_folder import RunFolder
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
    allows_int8: bool = True


def save_model(folder: str, card: Card, model: Model) -> None:
    described, _ = pack(card)
    fitted, arrays = pack(model)
    write_arrays(files.join(folder, "model.safetensors"), arrays)
    files.write_json(files.join(folder, "model.json"), {"format": FORMAT, **described, "model": fitted})


def load_model(run: RunFolder, name: str) -> tuple[Card, Model]:
    folder = run.uri(name)
    stored: dict[str, Any] = files.read_json(files.join(folder, "model.json"))
    files.check_format(stored["format"], FORMAT, f"The model {folder}")
    if (arrays := read_arrays(files.join(folder, "model.safetensors"))) is None:
        raise UserError(f"{folder}/model.safetensors is missing or damaged.")
    if stored["format"] == 1:
        stored, model = upgrade_model(stored, arrays)
    else:
        model = unpack(Model, stored["model"], arrays, {Scorer: METHODS[stored["method"]].scorer})
    described = {field.name: stored[field.name] for field in fields(Card) if field.name in stored}
    card = unpack(Card, described, {})
    return (replace(card, allows_int8=False) if _embedded_in_fp32(run) else card), model


def _embedded_in_fp32(run: RunFolder) -> bool:
    """Its processor may run int8 by now, which would not give the scores that the run stored."""
    backbones = (run.record() or {}).get("backbones", [])
    numbers = ", ".join(backbone["numbers"] for backbone in backbones)
    return "float32 on cpu" in numbers and "int8" not in numbers
