"""One case's diagnosis, and what each concept adds to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from conceptray.evaluation.predictions import Rule
from conceptray.io.errors import UserError, some
from conceptray.io.naming import plain
from conceptray.methods.vocabulary import MEASURED

UNFAMILIAR = "unlike the training images"
COVARIATE = "covariate"


@dataclass(frozen=True)
class Finding:
    """One concept or covariate in one case."""

    concept: str
    value: float  # The detector's, unless it was corrected.
    detected: float
    typical: float
    weight: float  # In this case; it depends on which rival diagnoses come near.
    evidence_weight: float  # Of a correction's departure from the detector.
    source: str
    validated: bool
    auc_within_diagnosis: float | None
    has_place: bool = False
    corrected: bool = False
    text: str = ""  # A covariate's value as it was given.

    @property
    def correction(self) -> float:
        return self.evidence_weight * (self.value - self.detected)

    @property
    def contribution(self) -> float:
        return self.weight * (self.detected - self.typical) + self.correction


@dataclass(frozen=True)
class Rival:
    """The positive class against one other diagnosis. `from_detectors` has an entry for each finding."""

    diagnosis: str
    base: float
    from_detectors: tuple[float, ...]


class Locator(Protocol):
    """Looks at the image again when it is asked."""

    def lesion(self) -> np.ndarray | None: ...

    def where(self, concept: int) -> np.ndarray | None: ...


@dataclass(frozen=True)
class Explanation:
    """`score` is `base` plus the findings' contributions, and nothing else."""

    image: str
    findings: tuple[Finding, ...]
    base: float
    rivals: tuple[Rival, ...]
    rule: Rule
    classes: tuple[str, str]  # Negative, then positive.
    problem: str  # Why there is no decision, if there is none.
    cautions: tuple[str, ...]
    locator: Locator = field(repr=False, compare=False)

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
    def unfamiliar(self) -> bool:
        return self.problem == UNFAMILIAR

    @property
    def decision(self) -> str:
        return f"no decision: {self.problem}" if self.problem else self.classes[self.predicted]

    @property
    def verdict(self) -> str:
        chance = "" if self.problem else f" (probability of {self.classes[1]} {self.probability:.2f})"
        return self.decision + chance

    @property
    def lesion(self) -> np.ndarray | None:
        """True within the outline, at the image's height and width. None for a model that is not about lesions."""
        return self.locator.lesion()

    def where(self, concept: str) -> np.ndarray | None:
        """How much each place of the image raises the concept's score, or None if the concept has no place."""
        place = self._place_of(concept)
        return self.locator.where(place) if self.findings[place].has_place else None

    def mapped_concepts(self) -> list[str]:
        """Those that have a place and are more marked than is typical, with the weightiest first."""
        marked = [own for own in self.findings if own.has_place and own.detected > own.typical]
        return [own.concept for own in sorted(marked, key=lambda own: (not own.validated, -abs(own.contribution)))]

    def against(self) -> dict[str, dict[str, Any]]:
        """For each rival diagnosis, nearest first: the score against it, and the parts that add up to that."""
        found: list[tuple[str, dict[str, Any]]] = []
        for rival in self.rivals:
            pairs = zip(self.findings, rival.from_detectors, strict=True)
            parts = {finding.concept: part + finding.correction for finding, part in pairs}
            score = rival.base + sum(parts.values())
            found.append((rival.diagnosis, {"score": score, "base": rival.base, "contributions": parts}))
        return dict(sorted(found, key=lambda pair: pair[1]["score"]))

    @property
    def summary(self) -> str:
        """The case in a sentence or two."""
        if self.problem:
            return f"There is no decision: {self.problem}."
        direction = 1 if self.predicted else -1
        ranked = sorted(self.findings, key=lambda finding: -direction * finding.contribution)
        reasons = [_in_words(finding) for finding in ranked[:3] if direction * finding.contribution > 0]
        sentences = [
            f"The model says {self.decision}" + (f", mainly because of {_listed(reasons)}." if reasons else ".")
        ]
        if direction * ranked[-1].contribution < 0:
            sentences.append(f"The main finding against that is {_in_words(ranked[-1])}.")
        if len(self.rivals) > 1:
            sentences.append(f"The likeliest other diagnosis is {next(iter(self.against()))}.")
        return " ".join(sentences)

    def intervene(self, corrections: Mapping[str, float]) -> "Explanation":
        """The explanation with a clinician's findings as further evidence, from 0 (absent) to 1 (present)."""
        findings = list(self.findings)
        for concept, value in corrections.items():
            place = self._place_of(concept)
            if not 0 <= value <= 1 or findings[place].source == COVARIATE:
                raise UserError("Only a concept can be corrected, to a value from 0 (absent) to 1 (present).")
            findings[place] = replace(findings[place], value=float(value), corrected=True)
        return replace(self, findings=tuple(findings))

    def to_dict(self) -> dict[str, Any]:
        names = ("image", "decision", "summary", "probability", "score", "threshold", "base", "unfamiliar", "problem")
        return {
            **{name: getattr(self, name) for name in names},
            "cautions": self.cautions,
            "predicted": int(self.predicted),
            "concepts": [vars(finding) | {"contribution": finding.contribution} for finding in self.findings],
            "against": self.against(),
        }

    def _place_of(self, concept: str) -> int:
        """A measured concept also answers to its bare name."""
        names = [plain(finding.concept) for finding in self.findings]
        for wanted in (plain(concept), plain(concept + MEASURED)):
            if wanted in names:
                return names.index(wanted)
        known = some((finding.concept for finding in self.findings), 120)
        raise UserError(f"The model has no concept {concept!r}. It has {known}.")


def _in_words(finding: Finding) -> str:
    name = finding.concept.removesuffix(MEASURED)
    if finding.source == COVARIATE:
        return f"{name} {finding.text}"
    if finding.corrected:
        return f"your finding of {'' if finding.value >= 0.5 else 'no '}“{name}”"
    amount = "marked" if finding.value > finding.typical else "little"
    return f"{amount} “{name}”" + ("" if finding.validated else " (not validated)")


def _listed(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
