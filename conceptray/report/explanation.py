"""One case's diagnosis, and what each concept adds to it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conceptray.evaluation.predictions import Rule
from conceptray.io.errors import UserError, some
from conceptray.io.naming import plain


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
    rule: Rule
    classes: tuple[str, str]  # Negative, then positive.
    unfamiliar: bool
    cautions: tuple[str, ...]

    @property
    def score(self) -> float:
        return self.base + sum(finding.contribution for finding in self.findings)

    @property
    def threshold(self) -> float:
        return self.rule.threshold

    @property
    def probability(self) -> float:
        return float(self.rule.probabilities(np.array(self.score)))

    @property
    def predicted(self) -> bool:
        return bool(self.rule.decide(np.array(self.score)))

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
