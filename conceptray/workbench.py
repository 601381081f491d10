"""Turns a study and the store's vectors into trials and the arrays that they share."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from conceptray.concepts.detectors import fit_detectors, learnable
from conceptray.concepts.features import Scaler, joined, main_directions, sample_of
from conceptray.concepts.vocabulary import MEASURED, Vocabulary
from conceptray.config import Config
from conceptray.datasets.splits import Fold
from conceptray.encoders.backbones import Backbone
from conceptray.encoders.text import prompt_vectors
from conceptray.errors import UserError
from conceptray.extraction.plan import Recipe
from conceptray.limits import MAX_CONCEPTS, MAX_TRIALS
from conceptray.methods.logistic import sigmoid
from conceptray.methods.strategies import Prompts, Protocol, choose_protocol, unit
from conceptray.methods.task import Labels, Trial
from conceptray.methods.trial import CONTROL_DRAWS, Inputs
from conceptray.naming import digest, plain
from conceptray.store import files
from conceptray.store.features import StoredFeatures
from conceptray.store.tables import Selection
from conceptray.study import Study

METHODS_VERSION = 2  # Raise this when the same trial would give another outcome.
JOINABLE = ("probe", "grounded")
DIRECT_COLUMNS = {"frozen": "embedding", "projection": "embedding", "plain-probe": "penultimate"}


def plan_trials(config: Config, study: Study, backbones: dict[str, list[Backbone]]) -> tuple[list[Trial], list[str]]:
    """The sweep, and a note for each part of it that does not apply."""
    axes = (backbones, config.methods, config.train_sizes, config.seeds, config.learning_rates, study.folds)
    trials, notes = list[Trial](), dict[str, None]()
    for (name, parts), method, fold in product(backbones.items(), config.methods, study.folds):
        if reason := _inapplicable(method, name, parts, study.main.layout):
            notes[f"{method} is skipped: {reason}."] = None
            continue
        count = len(fold.train)
        sizes = sorted({count if size == "all" else min(size, count) for size in config.train_sizes})
        if any(size != "all" and size > count for size in config.train_sizes):
            notes["Training sizes beyond the training set are cut to it."] = None
        if method == "frozen" and not config.strict_budget:
            sizes = [0]
        rates: list[float | None] = [*config.learning_rates] if method == "projection" else [None]
        for size in sizes:
            # With no draw to make and no random start, further seeds would repeat the first.
            seeds = config.seeds if method == "projection" or 0 < size < count else config.seeds[:1]
            if len(trials) + len(seeds) * len(rates) > MAX_TRIALS:
                shape = " × ".join(str(len(axis)) for axis in axes)
                raise UserError(f"The sweep ({shape}) has more than the limit of {MAX_TRIALS:,} trials. Split it up.")
            trials += [
                Trial(name, method, size, s, fold.number, r, size == sizes[-1]) for s, r in product(seeds, rates)
            ]
    if not trials:
        raise UserError(f"There is nothing to run. {' '.join(notes)}")
    return trials, list(notes)


def _inapplicable(method: str, name: str, parts: list[Backbone], layout: str) -> str | None:
    if len(parts) > 1 and method not in JOINABLE:
        return f"{name} joins several backbones, which only {' and '.join(JOINABLE)} can use"
    if method == "projection" and layout == "ph2":
        return "the paper never trains on PH2"
    return f"the paper never trains {name} further" if method == "projection" and not parts[0].trainable else None


@dataclass
class Workbench:
    config: Config
    study: Study
    recipe: Recipe
    vocabulary: Vocabulary
    backbones: dict[str, list[Backbone]]
    # The feature scaling and the detectors of each backbone's first fold, which its saved models need.
    fitted: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)

    @cached_property
    def classes(self) -> pd.Series:
        """Whether each class is positive, by its name."""
        rows = self.study.rows.iloc[np.concatenate([[*fold.train, *fold.validation] for fold in self.study.folds])]
        return rows.groupby("label").positive.first()

    @cached_property
    def concept_sources(self) -> dict[str, str]:
        """The grounded method's concepts, and what teaches each: labelled, measured or text."""
        labels = self.study.concept_labels
        groups = self.study.rows.group.to_numpy()
        in_each_fold = [learnable(self.concept_labels(fold, True).to_numpy(float), groups) for fold in self.study.folds]
        taught = np.all(in_each_fold, 0)
        sources = {}
        for name, enough in zip(labels, taught, strict=True):
            measured = name.endswith(MEASURED)
            if enough or (not measured and labels[name][self.study.rows.role != "external"].notna().any()):
                sources[name] = "text" if not enough else "measured" if measured else "labelled"
        if self.config.vocabulary or not taught.any():
            known = {plain(name) for name in sources}
            sources |= {
                concept.name: "text" for concept in self.vocabulary.concepts if plain(concept.name) not in known
            }
        if len(sources) > MAX_CONCEPTS:
            raise UserError(f"There are {len(sources)} concepts; a readable bottleneck has at most {MAX_CONCEPTS}.")
        return sources

    def concept_labels(self, fold: Fold, training: bool = False) -> pd.DataFrame:
        """Labels from 0 to 1. A measurement becomes its percentile among the rows that train the detectors."""
        labels, teaching = self.study.concept_labels.astype(float), self.study.concept_rows(fold)[0]
        for name in labels:
            if name.endswith(MEASURED):
                known = np.sort(labels[name].iloc[teaching].dropna())
                ranks = np.searchsorted(known, labels[name]) / len(known) if len(known) else np.nan
                labels[name] = np.where(labels[name].isna(), np.nan, ranks)
        return labels.iloc[teaching].reindex(labels.index) if training else labels

    def protocol(self, name: str) -> Protocol:
        return choose_protocol(
            self.config.protocol, self.study.main.layout, self.backbones[name][0].concept_temperature
        )

    def outcome_uri(self, trial: Trial, final: bool = False) -> str:
        """Named by all that the outcome depends on. `final` marks Ray Train's fit."""
        config, vocabulary = self.config, self.vocabulary
        tables = [self.recipe.embeddings(backbone) for backbone in self.backbones[trial.backbone]]
        context: list[object] = [
            METHODS_VERSION,
            vars(trial),
            tables,
            self._fold_keys[trial.fold],
            config.strict_budget,
        ]
        if trial.method in ("frozen", "projection"):
            context += [repr(self.protocol(trial.backbone)), repr(vocabulary), config.epochs, final]
        elif trial.method == "grounded":
            context += [repr(vocabulary), list(self.concept_sources.items()), self._concept_keys[trial.fold]]
        return files.join(self.recipe.store.root, "trials", f"{digest(*context)}.safetensors")

    def inputs(self, name: str, folds: list[Fold], methods: set[str]) -> dict[tuple[str, int], Inputs]:
        parts, rows = self.backbones[name], self.study.rows
        # Failed rows borrow a usable row's vector, so that row numbers hold; nothing reads them.
        keys = rows.key.where(rows.failure == "", rows.key[self.study.folds[0].train[0]])
        stored = [self.recipe.store.table(self.recipe.embeddings(part)).select(keys) for part in parts]
        columns = sorted({column for method, column in DIRECT_COLUMNS.items() if method in methods})
        shared, features = stored[0].load(columns) if columns else {}, StoredFeatures(stored)
        text = self._text_directions(parts, stored) if "grounded" in methods else None
        prompts = self._prompts(parts[0]) if methods & {"frozen", "projection"} else None
        found = {}
        for fold in folds:
            arrays = shared | self._linear_arrays(name, fold, features, bool(methods & {*JOINABLE}), text)
            settings = self.config.strict_budget, self.config.epochs, self.protocol(name), prompts, arrays
            examined = self.study.concept_rows(fold)[1]
            found[name, fold.number] = Inputs(self._labels(fold), self.study.scored(fold), examined, *settings)
        return found

    def _labels(self, fold: Fold) -> Labels:
        rows, visible = self.study.rows, np.zeros(len(self.study.rows), bool)
        visible[fold.train] = visible[fold.validation] = True
        classes = np.where(visible, self.classes.index.get_indexer(rows.label), -1)
        return Labels(classes, rows.positive.to_numpy() & visible, rows.group.to_numpy(), fold.train, fold.validation)

    def _prompts(self, backbone: Backbone) -> Prompts:
        vocabulary, concepts = self.vocabulary, self.vocabulary.weighted
        classes = [vocabulary.class_prompt(str(label), positive) for label, positive in self.classes.items()]
        groups = [classes, [vocabulary.reference], [c.prompt for c in concepts], *([*c.descriptions] for c in concepts)]
        vectors = prompt_vectors(self.recipe.store, backbone, [text for group in groups for text in group])
        width = len(vectors[vocabulary.reference])
        matrices = [np.array([vectors[text] for text in group], np.float32).reshape(-1, width) for group in groups]
        coefficients = np.array([concept.coefficient for concept in concepts])
        return Prompts(matrices[0], matrices[1], matrices[2], matrices[3:], self.classes.to_numpy(), coefficients)

    def _linear_arrays(
        self, name: str, fold: Fold, features: StoredFeatures, wanted: bool, text: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        scaler, teaching = Scaler.fit(features.rows(sample_of(fold.train))), self.study.concept_rows(fold)[0]
        fitted = {"mean": scaler.mean, "scale": scaler.scale, "novelty_limit": np.array([scaler.novelty_limit])}
        if fold is self.study.folds[0]:
            self.fitted[name] = fitted
        if not wanted:
            return {}
        directions = main_directions(scaler(features.rows(sample_of(teaching))))
        if text is None:
            return {"reduced": scaler.project(features.windows(), features.count, directions)[0]}
        names = list(self.concept_sources)
        labels = self.concept_labels(fold, training=True).reindex(columns=names).to_numpy(float)
        text = text * scaler.scale[:, None]
        noise = np.random.default_rng(0).standard_normal((len(text), CONTROL_DRAWS * len(names)), np.float32)
        reduced, along = scaler.project(features.windows(), features.count, directions, np.hstack([text, noise]))
        spread = along[fold.train].std(0).clip(1e-12)
        text_scores, random_scores = np.split(along / spread, [len(names)], axis=1)
        # Test rows get the saved detectors' scores, even where a supplied split leaks.
        groups = self.study.rows.group.to_numpy().copy()
        groups[self.study.scored(fold)] = -1
        text_weights = text / spread[: len(names)]
        detectors, left_out = fit_detectors(reduced, directions, labels, groups, text_scores, text_weights)
        fitted |= {"detector_weights": detectors.weights, "detector_intercepts": detectors.intercepts}
        detected = np.concatenate([detectors(scaler, window) for window in features.windows()])
        arrays = {
            "reduced": reduced,
            "concepts": np.where(np.isnan(left_out), detected, left_out),
            "random_concepts": sigmoid(random_scores.astype(float)),
            "prior": np.array([self.vocabulary.prior(concept) for concept in names]),
        }
        # The head also sees each case with its labels filled in, so that it weighs a user's corrections rightly.
        known = ~np.isnan(labels) & [source == "labelled" for source in self.concept_sources.values()]
        if known[fold.train].any():
            arrays["corrections"] = np.where(known, labels, np.nan)
        return arrays

    def _text_directions(self, parts: list[Backbone], stored: list[Selection]) -> np.ndarray:
        """Features × concepts: each concept's prompts, less the reference, in each backbone's embedding."""
        groups = [self.vocabulary.concept_prompts(concept) for concept in self.concept_sources]
        reference, blocks = self.vocabulary.reference, []
        for part, selection in zip(parts, stored, strict=True):
            vectors = prompt_vectors(
                self.recipe.store, part, [reference, *(text for group in groups for text in group)]
            )
            means = unit(np.array([np.mean([vectors[text] for text in group], 0) for group in groups]))
            width = selection.load(["middle"], slice(1))["middle"].shape[1]
            blocks.append({"embedding": means - vectors[reference], "middle": np.zeros((len(groups), width))})
        return joined(blocks).T

    @cached_property
    def _fold_keys(self) -> dict[int, str]:
        keys, found = content_key(self.study.rows.key), {}
        for fold in self.study.folds:
            labels, rows = self._labels(fold), (self.study.scored(fold), *self.study.concept_rows(fold))
            parts = [content_key(pd.Series(array)) for array in (*vars(labels).values(), *rows)]
            found[fold.number] = digest(keys, parts, self.classes.to_dict())
        return found

    @cached_property
    def _concept_keys(self) -> dict[int, str]:
        return {fold.number: content_key(self.concept_labels(fold, training=True)) for fold in self.study.folds}


def content_key(values: pd.Series | pd.DataFrame) -> str:
    """Covers the values, their order and a table's column names."""
    names = list(values.columns) if isinstance(values, pd.DataFrame) else []
    return digest(names, hashlib.sha256(pd.util.hash_pandas_object(values).to_numpy().tobytes()).hexdigest())
