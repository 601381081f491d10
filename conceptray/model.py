"""A saved concept model: JSON and safetensors, from a backbone's features to an explained diagnosis."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conceptray.concepts.detectors import Detectors
from conceptray.concepts.features import Scaler, joined
from conceptray.errors import UserError, some
from conceptray.methods.logistic import sigmoid
from conceptray.methods.strategies import Protocol, concept_scores, project
from conceptray.naming import plain
from conceptray.store import files
from conceptray.store.outcomes import read_arrays, write_arrays

FORMAT = 1


@dataclass(frozen=True)
class Finding:
    """One concept in one case. Its contribution is its weight times its distance from the typical training value."""

    concept: str
    value: float
    typical: float
    weight: float
    source: str
    validated: bool
    auc_within_diagnosis: float | None
    corrected: bool = False

    @property
    def contribution(self) -> float:
        return self.weight * (self.value - self.typical)


@dataclass(frozen=True)
class Explanation:
    """`score` is `base` plus the findings' contributions, and nothing else."""

    image: str
    findings: tuple[Finding, ...]
    base: float
    threshold: float
    strictly_above: bool
    calibration: tuple[float, float]
    classes: tuple[str, str]  # Negative, then positive.
    unfamiliar: bool
    cautions: tuple[str, ...]

    @property
    def score(self) -> float:
        return self.base + sum(finding.contribution for finding in self.findings)

    @property
    def probability(self) -> float:
        return float(sigmoid(np.array(self.calibration[0] * self.score + self.calibration[1])))

    @property
    def predicted(self) -> bool:
        return self.score > self.threshold if self.strictly_above else self.score >= self.threshold

    @property
    def decision(self) -> str:
        return "no decision: unlike the training images" if self.unfamiliar else self.classes[self.predicted]

    @property
    def verdict(self) -> str:
        chance = "" if self.unfamiliar else f" (probability of {self.classes[1]} {self.probability:.2f})"
        return self.decision + chance

    def intervene(self, corrections: Mapping[str, float]) -> "Explanation":
        """The explanation with those concepts set to the given values, from 0 (absent) to 1 (present)."""
        values, names = {plain(name): value for name, value in corrections.items()}, [f.concept for f in self.findings]
        if unknown := [name for name in corrections if plain(name) not in map(plain, names)]:
            raise UserError(f"The model has no concept {some(unknown)}. It has {some(names, 60)}.")
        if not all(0 <= value <= 1 for value in values.values()):
            raise UserError("A corrected concept's value must be from 0 (absent) to 1 (present).")
        findings = tuple(
            replace(f, value=float(values[plain(f.concept)]), corrected=True) if plain(f.concept) in values else f
            for f in self.findings
        )
        return replace(self, findings=findings)

    def to_dict(self) -> dict[str, Any]:
        names = ("image", "decision", "probability", "score", "threshold", "base", "unfamiliar", "cautions")
        concepts = [vars(finding) | {"contribution": finding.contribution} for finding in self.findings]
        return {name: getattr(self, name) for name in names} | {"predicted": int(self.predicted), "concepts": concepts}


@dataclass(frozen=True)
class Model:
    card: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @classmethod
    def load(cls, folder: str) -> "Model":
        card = files.read_json(files.join(folder, "model.json"))
        files.check_format(card["format"], FORMAT, f"The model {folder}")
        if (arrays := read_arrays(files.join(folder, "model.safetensors"))) is None:
            raise UserError(f"{folder}/model.safetensors is missing or damaged.")
        return cls(card, arrays)

    def save(self, folder: str) -> None:
        write_arrays(files.join(folder, "model.safetensors"), self.arrays)
        files.write_json(files.join(folder, "model.json"), {"format": FORMAT} | self.card)

    def explain(self, names: list[str], vectors: list[dict[str, np.ndarray]]) -> list[Explanation]:
        """`vectors` has the store's columns for each backbone, with a row for each name."""
        card, arrays, features = self.card, self.arrays, joined(vectors)
        scaler, protocol = Scaler(arrays["mean"], arrays["scale"]), Protocol(**card["protocol"])
        if card["method"] == "grounded":
            scores = Detectors(arrays["detector_weights"], arrays["detector_intercepts"])(scaler, features)
        else:
            images = project(vectors[0]["embedding"], arrays["layer"])
            scores = concept_scores(images, arrays["concept_vectors"], arrays["reference"], protocol)
        unfamiliar = np.linalg.norm(scaler(features), axis=1) > arrays["novelty_limit"]
        settings = (
            card["base"],
            card["threshold"],
            protocol.strictly_above,
            tuple(card["calibration"]),
            tuple(card["classes"]),
        )
        return [
            Explanation(
                name,
                tuple(
                    Finding(value=float(value), **concept) for concept, value in zip(card["concepts"], row, strict=True)
                ),
                *settings,
                bool(strange),
                tuple(card["cautions"]),
            )
            for name, row, strange in zip(names, scores, unfamiliar, strict=True)
        ]
