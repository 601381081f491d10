"""Gathers what each method needs from the study, the vocabulary and the store."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from conceptray.config import Config
from conceptray.data.covariates import Covariate, encode
from conceptray.data.splits import Fold
from conceptray.data.study import Study
from conceptray.embedding.backbones import Backbone
from conceptray.embedding.features import COLUMNS, Features, FeatureTable, Window, stored_windows
from conceptray.embedding.plan import Recipe
from conceptray.embedding.store import Table
from conceptray.embedding.text import prompt_vectors
from conceptray.io.naming import digest
from conceptray.methods.base import Method
from conceptray.methods.inputs import Concepts, Images, Inputs, Labels, Rows
from conceptray.methods.paper.strategies import Prompts, Protocol, choose_protocol, unit
from conceptray.methods.thresholds import Policy
from conceptray.methods.trial import Assignment
from conceptray.methods.vocabulary import Vocabulary
from conceptray.run.concepts import concept_sources, for_training, scaled_labels
from conceptray.run.held_out import study_units
from conceptray.run.resources import view_of
from conceptray.run.trial_key import table_key


@dataclass(frozen=True)
class Materials:
    """All that a run has, once its images are embedded and audited."""

    config: Config
    study: Study
    recipe: Recipe
    vocabulary: Vocabulary
    backbones: dict[str, list[Backbone]]
    methods: dict[str, Method]
    covariates: tuple[Covariate, ...] = ()
    given_scores: pd.DataFrame = field(default_factory=pd.DataFrame)

    @cached_property
    def concept_sources(self) -> dict[str, str]:
        return concept_sources(self.study, self.vocabulary, vocabulary_was_given=bool(self.config.vocabulary))

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.config.sensitivity, study_units(self.study))

    def view(self, method: str) -> str:
        return view_of(self.methods[method], self.vocabulary)

    def assignment(self, backbone: str, fold: Fold, method: Method) -> Assignment:
        """Its feature table has its key, and as yet no windows."""
        tables = [table.folder.rpartition("/")[2] for table in self._tables(backbone, method.name)]
        features = FeatureTable(digest(tables, self._images_key), self._covariates)
        rows = Rows(fold.train, self.study.scored(fold), *self.study.concept_rows(fold), self._groups)
        sources: dict[str, Callable[[], Any]] = {
            "concepts": lambda: self._concepts(backbone, fold, method.name),
            "prompts": lambda: self._prompts(backbone),
            "protocol": lambda: self._protocol(backbone),
            "epochs": lambda: self.config.epochs,
            "differential": lambda: self.config.differential,
        }
        inputs = Inputs(Images(features, rows), **{name: sources[name]() for name in method.needs})
        return Assignment(method, inputs, self._labels(fold), self.config.strict_budget, self.policy)

    def windows(self, backbone: str, method: str) -> list[Window]:
        rows = self.study.rows
        # Failed rows borrow a usable row's vector, so that row numbers hold; nothing reads them.
        keys = rows.key.where(rows.failure == "", rows.key[self.study.folds[0].train[0]])
        return stored_windows([table.select(keys) for table in self._tables(backbone, method)])

    def _tables(self, backbone: str, method: str) -> list[Table]:
        names = [self.recipe.embeddings(part, self.view(method)) for part in self.backbones[backbone]]
        return [self.recipe.store.table(name) for name in names]

    @cached_property
    def _covariates(self) -> np.ndarray:
        return encode(self.study.rows, self.covariates)

    @cached_property
    def _images_key(self) -> str:
        return table_key(self.study.rows[["key"]])

    @cached_property
    def _groups(self) -> np.ndarray:
        return self.study.rows.group.to_numpy()

    def _labels(self, fold: Fold) -> Labels:
        rows, names = self.study.rows, self.study.classes.index
        visible = np.zeros(len(rows), bool)
        visible[fold.train] = visible[fold.validation] = True
        classes = np.where(visible, names.get_indexer(rows.label), -1)
        positive = rows.positive.to_numpy() & visible
        return Labels(classes, positive, self._groups, fold.train, fold.validation, tuple(names))

    def _protocol(self, backbone: str) -> Protocol:
        temperature = self.backbones[backbone][0].concept_temperature
        return choose_protocol(self.config.protocol, self.study.main.layout, temperature)

    def _prompts(self, backbone: str) -> Prompts:
        vocabulary, classes = self.vocabulary, self.study.classes
        concepts = vocabulary.weighted
        class_prompts = [vocabulary.class_prompt(str(name), positive) for name, positive in classes.items()]
        groups = [class_prompts, [vocabulary.reference], [concept.prompt for concept in concepts]]
        groups += [list(concept.descriptions) for concept in concepts]
        vectors = prompt_vectors(self.recipe.store, self.backbones[backbone][0], groups)
        return Prompts(
            classes=vectors[0],
            reference=vectors[1],
            concepts=vectors[2],
            descriptions=vectors[3:],
            positive_classes=classes.to_numpy(),
            coefficients=np.array([concept.coefficient for concept in concepts], float),
            concept_names=tuple(concept.name for concept in concepts),
        )

    def _concepts(self, backbone: str, fold: Fold, method: str) -> Concepts:
        sources, scaled = self.sources_on(backbone), scaled_labels(self.study, fold)
        labels = for_training(scaled.reindex(columns=list(sources)), self.study, fold)
        parts = zip(self.backbones[backbone], self._tables(backbone, method), strict=True)
        directions = [self._prompt_directions(part, table, sources) for part, table in parts]
        priors = np.array([self.vocabulary.prior(name) for name in sources])
        measured = [name for name, source in sources.items() if source == "measured"]
        measurements = scaled[measured].to_numpy(np.float32)
        return Concepts(sources, labels, Features.of(directions).layers.T, priors, measurements)

    def sources_on(self, backbone: str) -> dict[str, str]:
        """A concept that only its prompt teaches needs a backbone that reads text."""
        reads_text = any(part.reads_text for part in self.backbones[backbone])
        return {name: source for name, source in self.concept_sources.items() if reads_text or source != "text"}

    def _prompt_directions(self, backbone: Backbone, table: Table, concepts: dict[str, str]) -> dict[str, np.ndarray]:
        """Each concept's prompts, less the reference, in the shape of the store's columns."""
        example = table.load([self.study.rows.key[self.study.folds[0].train[0]]], COLUMNS)
        columns = {name: np.zeros((len(concepts), values.shape[1])) for name, values in example.items()}
        # A measured concept has a label on every image, so a prompt would add nothing.
        worded = {place: name for place, (name, source) in enumerate(concepts.items()) if source != "measured"}
        if backbone.reads_text and worded:
            groups = [[self.vocabulary.reference], *map(self.vocabulary.concept_prompts, worded.values())]
            reference, *vectors = prompt_vectors(self.recipe.store, backbone, groups)
            columns["embedding"][list(worded)] = unit(np.array([prompts.mean(0) for prompts in vectors])) - reference
        return columns
