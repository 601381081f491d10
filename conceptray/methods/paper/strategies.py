"""The paper's three ways from cosines to a diagnosis, under its text or under its authors' code."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class Protocol:
    """The defaults are the paper's text."""

    inverted_target: bool = False
    baseline_by_threshold: bool = False  # The larger class score against a threshold, not an argmax.
    best_descriptions: int | None = None
    strictly_above: bool = False
    temperature: float | None = None  # If set, a score is sigmoid((cosine − cosine to the reference) / temperature).
    plain_cbm: bool = False  # `cbm` keeps plain cosines whatever the temperature.


def choose_protocol(name: str, layout: str, own_temperature: float | None = None) -> Protocol:
    """`own_temperature` belongs to a backbone with its own concept score, which is MONET."""
    if name == "paper":
        return Protocol(temperature=own_temperature)
    return Protocol(
        inverted_target=layout == "derm7pt",
        baseline_by_threshold=layout in ("ph2", "derm7pt"),
        best_descriptions=2,
        strictly_above=True,
        temperature=1.0 if layout == "ph2" or own_temperature else None,
        plain_cbm=layout == "ph2" and bool(own_temperature),
    )


@dataclass(frozen=True)
class Prompts:
    """Unit vectors, one in each row."""

    classes: np.ndarray
    reference: np.ndarray
    concepts: np.ndarray
    descriptions: list[np.ndarray]  # One matrix for each concept.
    positive_classes: np.ndarray
    coefficients: np.ndarray
    concept_names: tuple[str, ...]

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Prompts":
        return replace(
            self,
            classes=function(self.classes),
            reference=function(self.reference),
            concepts=function(self.concepts),
            descriptions=[function(part) for part in self.descriptions],
        )


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def concept_scores(images: np.ndarray, concepts: np.ndarray, reference: np.ndarray, protocol: Protocol) -> np.ndarray:
    cosines = images @ concepts.T
    return cosines if protocol.plain_cbm else _against_reference(cosines, images, reference, protocol)


def strategy_scores(images: np.ndarray, prompts: Prompts, protocol: Protocol) -> dict[str, np.ndarray]:
    classes, positive = images @ prompts.classes.T, prompts.positive_classes
    if protocol.baseline_by_threshold:
        scores = {"baseline": _against_reference(classes, images, prompts.reference, protocol).max(1)}
    else:  # Above zero exactly where a positive class has the highest cosine.
        scores = {"baseline": classes[:, positive].max(1) - classes[:, ~positive].max(1)}
    if len(prompts.concepts):
        best = [-np.sort(-(images @ part.T), 1)[:, : protocol.best_descriptions] for part in prompts.descriptions]
        described = np.stack([cosines.mean(1) for cosines in best], 1)
        scores["cbm"] = concept_scores(images, prompts.concepts, prompts.reference, protocol) @ prompts.coefficients
        scores["gpt-cbm"] = _against_reference(described, images, prompts.reference, protocol) @ prompts.coefficients
    return scores


def _against_reference(
    cosines: np.ndarray, images: np.ndarray, reference: np.ndarray, protocol: Protocol
) -> np.ndarray:
    if protocol.temperature is None:
        return cosines
    return expit((cosines - images @ reference.T) / protocol.temperature)


def project(vectors: np.ndarray, layer: np.ndarray) -> np.ndarray:
    return unit(vectors @ layer[:, :-1].T + layer[:, -1])
