"""Turns a concept model's view of an image into an explanation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from conceptray.data.images.decode import decode_image, decode_mask, read_file
from conceptray.data.manifest import COVARIATE as COVARIATE_COLUMN
from conceptray.embedding.features import Features
from conceptray.embedding.views import LESION, Picture, unseen
from conceptray.io.errors import UserError
from conceptray.methods.concept_model import ConceptScorer
from conceptray.methods.grounded.maps import Layer, patch_shares
from conceptray.methods.model import Model
from conceptray.report.explanation import COVARIATE, UNFAMILIAR, Explanation, Finding, Rival
from conceptray.run.model_files import Card

if TYPE_CHECKING:
    from conceptray.embedding.reader import ImageReader


@dataclass(frozen=True)
class Explainer:
    card: Card
    model: Model
    segmenter: str | None

    @cached_property
    def reader(self) -> "ImageReader":
        from conceptray.embedding.reader import ImageReader

        card = self.card
        return ImageReader(card.backbones, card.precision, self.segmenter, card.view, card.allows_int8)

    @property
    def scorer(self) -> ConceptScorer:
        return self.require_concepts()

    def require_concepts(self) -> ConceptScorer:
        if not self.model.concept_scorer:
            raise UserError(f"{self.card.method} is a black box: it has no concepts to explain a case by.")
        return self.model.concept_scorer

    def problems(self, rows: pd.DataFrame, features: Features) -> np.ndarray:
        """Why each image gets no decision, or an empty text."""
        reasons = unseen(rows, self.card.view) if self.card.outlines else np.full(len(rows), "", object)
        return np.where(self.model.is_unfamiliar(features), UNFAMILIAR, reasons)

    def explain_stored(self, rows: pd.DataFrame, features: Features) -> list[Explanation]:
        """`rows` has each image's id, file and blackout mask, its covariates, and the facts of its outline."""
        head, card, explanations = self.scorer.head, self.card, []
        cases = zip(
            rows.to_dict("records"), self.scorer.head_inputs(features), self.problems(rows, features), strict=True
        )
        for row, values, problem in cases:
            from_detectors = np.nan_to_num(values - head.typical)[:, None] * head.weights
            by_finding = np.add.reduceat(from_detectors, self._starts())
            rivals = zip(head.rivals, head.bases.tolist(), map(tuple, by_finding.T.tolist()), strict=True)
            explanation = Explanation(
                image=row["id"],
                findings=tuple(self._findings(values, row)),
                base=head.base,
                rivals=tuple(Rival(*rival) for rival in rivals),
                rule=self.model.rule,
                classes=card.classes,
                problem=str(problem),
                cautions=card.cautions + _on_the_outline(row.get("outline_problem")),
                locator=_Locator(self, row["image"], row["blackout"]),
            )
            explanations.append(explanation)
        return explanations

    def _starts(self) -> np.ndarray:
        """Where each finding starts among the head's inputs. A category takes several."""
        widths = [1] * len(self.card.concepts) + [covariate.width for covariate in self.card.covariates]
        return np.cumsum([0, *widths[:-1]])

    def _findings(self, values: np.ndarray, row: dict) -> Iterator[Finding]:
        head = self.scorer.head
        weights, values = head.weights_for(values), np.where(np.isnan(values), head.typical, values)
        for place, concept in enumerate(self.card.concepts):
            value, typical = float(values[place]), float(head.typical[place])
            yield Finding(
                value=value,
                detected=value,
                typical=typical,
                weight=float(weights[place]),
                evidence_weight=float(head.evidence[place]),
                **vars(concept),
            )
        starts = self._starts()[len(self.card.concepts) :]
        for covariate, start in zip(self.card.covariates, starts, strict=True):
            columns = slice(start, start + covariate.width)
            if covariate.levels:  # A category's value is already on the score's scale.
                value, typical, weight = weights[columns] @ values[columns], weights[columns] @ head.typical[columns], 1
            else:
                value, typical, weight = values[start], head.typical[start], weights[start]
            text = row[COVARIATE_COLUMN + covariate.name] or "not given"
            numbers = float(value), float(value), float(typical), float(weight), 0.0
            yield Finding(covariate.name, *numbers, COVARIATE, True, None, text=text)


def _on_the_outline(problem: str | None) -> tuple[str, ...]:
    return (f"The lesion could not be outlined: {problem}.",) if problem else ()


@dataclass(frozen=True)
class _Locator:
    explainer: Explainer
    image: str
    mask: str

    def lesion(self) -> np.ndarray | None:
        if not self.explainer.card.outlines and not self.mask:
            return None
        decoded = decode_image(read_file(self.image))
        if self.mask:
            return np.asarray(decode_mask(read_file(self.mask), decoded).resize(decoded.size))
        return Picture(decoded.image).lesion(decoded.size)

    def where(self, concept: int) -> np.ndarray | None:
        if (linear := self.explainer.scorer.layer_weights(concept)) is None:
            return None
        picture, layers, size = self._seen
        return picture.to_frame(patch_shares(layers, *linear), size, whole=self.explainer.card.view == LESION)

    @cached_property
    def _seen(self) -> tuple[Picture, list[Layer], tuple[int, int]]:
        reader = self.explainer.reader
        picture = reader.picture(self.image, self.mask)
        return picture, reader.tokens(picture), decode_image(read_file(self.image)).size
