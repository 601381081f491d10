"""Every setting of a benchmark. The command line and the YAML files are derived from this class."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from conceptray.io.errors import UserError, some
from conceptray.io.limits import MAX_FOLDS
from conceptray.io.naming import plain

COLUMN_ROLES = ("image", "label", "split", "lesion", "patient", "mask")
# These say where and how the work runs, and change no result.
OPERATIONAL = ("store", "output", "overwrite", "gallery", "device", "cpus", "gpus", "train_workers", "max_failed")


def option(default: Any, text: str) -> Any:
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata={"help": text})
    return field(default=default, metadata={"help": text})


@dataclass
class Config:
    dataset: str = option("demo", "demo, isic2018 (downloads), or the path or s3:// URI of a dataset or a table")
    backbones: list[str] = option(["ViT-B-32"], "names, hub ids or folders; A+B gives probe and grounded both at once")
    methods: list[str] = option(["frozen", "projection", "probe", "grounded"], "also plain-probe, or your MODULE:NAME")
    protocol: Literal["paper", "authors"] = option("paper", "follow the paper's text, or its authors' released code")
    learning_rates: list[float] = option([1e-5, 1e-3], "rates for projection; validation picks one")
    train_sizes: list[int | Literal["all"]] = option([20, 60, 200, "all"], "numbers of training labels, or all")
    seeds: list[int] = option([0, 42], "each gives its own draw of labels and its own random start")
    epochs: int = option(100, "the most epochs of a projection fit")
    strict_budget: bool = option(False, "choose thresholds and rates inside each training draw, not on validation")
    differential: bool = option(False, "also tell all the classes apart")
    folds: int | None = option(None, "cross-validate in so many folds, and fit a final model on all cases")
    sensitivity: float | None = option(None, "fix the threshold for this sensitivity on new cases, such as 0.95")
    unit: Literal["image", "lesion", "patient"] | None = option(None, "what is scored and counted; default: image")
    covariates: list[str] = option([], "columns, such as age, that are inputs beside the concepts")
    scores: list[str] = option([], "NAME=TABLE: another model's or a reader's scores, with columns id and score")
    splits: str | None = option(None, "a folder of split files that list image ids, or an earlier run's folder")
    masks: str = option("none", "what blacks out the background: none, dataset, a folder, or a segmenter's file")
    vocabulary: str | None = option(None, "a concept file, TOML or CSV; the default is for melanoma")
    positive: list[str] = option([], "the class or classes to detect; the default is melanoma, and asks if in doubt")
    concepts_from: list[str] = option([], "datasets whose concept labels also train the detectors")
    external: list[str] = option([], "datasets to test on with model and threshold frozen")
    columns: list[str] = option([], f"ROLE=NAME for your table's columns; roles: {', '.join(COLUMN_ROLES)}")
    concept_columns: list[str] = option([], "your table's concept columns, beside those named concept_*")
    subgroup_columns: list[str] = option([], "your table's subgroup columns, beside sex, age, site and subgroup_*")
    precision: Literal["auto", "half", "fp32"] = option("auto", "auto allows int8; fp32 is the reference")
    max_failed: float = option(0.05, "the share of a split's images that may be unusable before the run stops")
    store: str | None = option(None, "the embedding store, a path or s3://; default: $CONCEPTRAY_STORE or the cache")
    output: str | None = option(None, "the run's folder, a path or s3://; default: a folder under runs/")
    overwrite: bool = option(False, "replace a run with other settings or data in --output")
    gallery: bool = option(True, "embed some of the dataset's images in the report")
    device: Literal["auto", "cpu", "gpu"] = option("auto", "auto embeds on GPUs if the cluster has or can grow them")
    cpus: int | None = option(None, "the cores for a local Ray, or that KubeRay may grow to; default: all there are")
    gpus: int | None = option(None, "the GPUs to ask for, each with four cores; default: all that the cluster can have")
    train_workers: int = option(1, "the workers of each Ray Train run")
    # The DataFrames and methods that a call to the library gave, by the names that stand for them above.
    objects: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    inherited: tuple[str, ...] = ()  # Options that come from an earlier run, whose columns a new table may lack.

    def __post_init__(self) -> None:
        for name in ("backbones", "methods", "learning_rates", "train_sizes", "seeds"):
            setattr(self, name, list(dict.fromkeys(getattr(self, name))))
            _require(bool(getattr(self, name)), name, "at least one value")
        _require(all(0 < rate <= 1 for rate in self.learning_rates), "learning_rates", "above 0 and at most 1")
        _require(all(size == "all" or size >= 4 for size in self.train_sizes), "train_sizes", "4 or more, or all")
        _require(all(0 <= seed < 2**32 for seed in self.seeds), "seeds", "from 0 to 2^32 - 1")
        _require(0 <= self.max_failed <= 1, "max_failed", "a fraction from 0 to 1")
        for name in ("epochs", "train_workers", "cpus", "gpus"):
            _require(getattr(self, name) is None or getattr(self, name) >= 1, name, "1 or more")
        _require(self.folds is None or 2 <= self.folds <= MAX_FOLDS, "folds", f"from 2 to {MAX_FOLDS}")
        _require(self.sensitivity is None or 0 < self.sensitivity < 1, "sensitivity", "between 0 and 1, such as 0.95")
        tables = self.score_tables()
        _require(
            len(tables) == len(self.scores) and all(tables.values()), "scores", "NAME=TABLE, each with its own name"
        )
        _require(len({*map(plain, self.covariates)}) == len(self.covariates), "covariates", "different columns")
        known = all(role in COLUMN_ROLES and name for role, name in self.column_roles().items())
        _require(known, "columns", f"ROLE=NAME, with a role from {some(COLUMN_ROLES)}")

    def column_roles(self) -> dict[str, str]:
        return {pair.partition("=")[0]: pair.partition("=")[2] for pair in self.columns}

    def score_tables(self) -> dict[str, str]:
        return {pair.partition("=")[0]: pair.partition("=")[2] for pair in self.scores}

    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPTIONS}

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.options().items() if name not in OPERATIONAL}


OPTIONS = {own.name: own for own in fields(Config) if "help" in own.metadata}


def _require(holds: bool, name: str, what: str) -> None:
    if not holds:
        raise UserError(f"--{name.replace('_', '-')} must be {what}.")
