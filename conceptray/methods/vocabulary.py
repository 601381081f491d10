"""The words of a task: its classes, its concepts and their prompts."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

from conceptray.data.readers.sheet import read_sheet, refuse_rows
from conceptray.io import files
from conceptray.io.errors import UserError, some
from conceptray.io.limits import MAX_CONCEPTS
from conceptray.io.naming import plain

DEFAULT = Path(__file__).with_name("melanoma.toml")
MEASURED = " (measured)"
KEYS = (
    "template",
    "reference",
    "positive_term",
    "negative_term",
    "outlines",
    "placeless",
    "classes",
    "concept",
    "priors",
)


@dataclass(frozen=True)
class Concept:
    name: str
    prompt: str
    descriptions: tuple[str, ...]
    coefficient: float | None
    checked_against: tuple[str, ...] = ()  # Other names under which a dataset may label it.


@dataclass(frozen=True)
class Vocabulary:
    template: str
    reference: str
    concepts: tuple[Concept, ...]
    class_prompts: dict[str, str] = field(default_factory=dict)
    priors: dict[str, float] = field(default_factory=dict)
    positive_term: str = ""
    negative_term: str = ""
    outlines: bool = False  # Its images show pigmented lesions, which can be outlined and measured.
    placeless: tuple[str, ...] = ()  # Concepts of the lesion as a whole, which get no map.

    @property
    def weighted(self) -> list[Concept]:
        """The concepts of the paper's `cbm` strategies."""
        return [concept for concept in self.concepts if concept.coefficient is not None]

    def class_prompt(self, label: str, positive: bool) -> str:
        if plain(label) in self.class_prompts:
            return self.class_prompts[plain(label)]
        wordless = plain(label).replace(" ", "").isdigit() or plain(label) in ("true", "false", "yes", "no")
        term = (self.positive_term if positive else self.negative_term) if wordless else ""
        return self.template.replace("{}", term or label.replace("_", " ").lower())

    def concept_prompts(self, name: str) -> list[str]:
        for concept in self.concepts:
            if plain(concept.name) == plain(name):
                return [concept.prompt, *concept.descriptions]
        return [self.template.replace("{}", name.removesuffix(MEASURED).lower())]

    def aliases(self) -> dict[str, list[str]]:
        """For each concept, the names of the labels that can check it: given ones first, and then measured ones."""
        names = {concept.name: [concept.name, *concept.checked_against] for concept in self.concepts}
        return {concept: [*own, *(name + MEASURED for name in own)] for concept, own in names.items()}

    def has_place(self, name: str) -> bool:
        return plain(name.removesuffix(MEASURED)) not in self.placeless

    def prior(self, name: str) -> float:
        return self.priors.get(plain(name.removesuffix(MEASURED)), 0.0)


def load_vocabulary(source: str | None = None) -> Vocabulary:
    uri = files.absolute(source or str(DEFAULT))
    if not files.is_file(uri):
        raise UserError(f"The vocabulary {uri} does not exist.")
    vocabulary = _from_toml(uri) if uri.lower().endswith(".toml") else _from_table(uri)
    names = [plain(concept.name) for concept in vocabulary.concepts]
    if not 0 < len(names) <= MAX_CONCEPTS or len({*names}) < len(names):
        raise UserError(f"{uri} must have from 1 to {MAX_CONCEPTS} concepts, each with its own name.")
    return vocabulary


def _from_toml(uri: str) -> Vocabulary:
    try:
        data = tomllib.loads(files.read(uri, 10_000_000).decode("utf-8-sig"))
        _known(uri, data, *KEYS)
        template = data["template"]
        if "{}" not in template:
            raise ValueError("the template needs {} where the term goes")
        concepts = []
        for entry in data["concept"]:
            _known(uri, entry, "name", "term", "coefficient", "descriptions", "checked_against")
            if not all(isinstance(entry.get(name, []), list) for name in ("descriptions", "checked_against")):
                raise ValueError(f"descriptions and checked_against of {entry['name']!r} must be lists")
            prompt = template.replace("{}", entry.get("term", entry["name"].lower()))
            descriptions = tuple(template.replace("{}", text) for text in entry.get("descriptions", []))
            coefficient = float(entry["coefficient"]) if "coefficient" in entry else None
            others = tuple(entry.get("checked_against", []))
            concepts.append(Concept(entry["name"], prompt, descriptions or (prompt,), coefficient, others))
        classes = {plain(name): template.replace("{}", term) for name, term in data.get("classes", {}).items()}
        priors = {plain(name): float(weight) for name, weight in data.get("priors", {}).items()}
        terms = data.get("positive_term", ""), data.get("negative_term", "")
        outlines = data.get("outlines", plain(terms[0]) == "melanoma")
        if not isinstance(outlines, bool) or not isinstance(data.get("placeless", []), list):
            raise ValueError("outlines must be true or false, and placeless a list")
        placeless = tuple(map(plain, data.get("placeless", [])))
        return Vocabulary(template, data["reference"], tuple(concepts), classes, priors, *terms, outlines, placeless)
    except KeyError as error:
        raise UserError(f"The vocabulary {uri} lacks {error}.") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"The vocabulary {uri} can't be read: {error}") from None


def _known(uri: str, table: dict, *names: str) -> None:
    if unknown := table.keys() - {*names}:
        raise UserError(f"The vocabulary {uri} has the unknown key {some(unknown)}. Known keys: {', '.join(names)}.")


def _from_table(uri: str) -> Vocabulary:
    """Rows of kind, name and prompt replace the default's wording, and keep its coefficients."""
    sheet = read_sheet(uri, lambda cells: {"kind", "name", "prompt"} <= {*cells}, "kind, name and prompt")
    sheet = sheet.rename(columns=plain)[["kind", "name", "prompt"]]
    sheet = sheet[~sheet.assign(kind=sheet.kind.map(plain), name=sheet["name"].map(plain)).duplicated()]
    kinds, names, default = sheet.kind.map(plain), sheet["name"].map(plain), load_vocabulary()
    defaults = {plain(concept.name): concept for concept in default.weighted}
    worded, classes = names[kinds == "concept"], kinds.str.endswith("class")
    subjects = kinds.mask(classes, "class") + " " + names.mask(kinds == "reference", "")
    for bad, problem in (
        (~kinds.isin(("class", "isic class", "reference", "concept", "descriptor")), "has an unknown kind"),
        (sheet.prompt == "", "has no prompt"),
        (classes & (names == ""), "names no class"),
        (
            (kinds != "descriptor") & (sheet.prompt != sheet.prompt.groupby(subjects).transform("first")),
            "gives a second prompt for what an earlier row has worded. Keep one",
        ),
        ((kinds == "descriptor") & ~names.isin(worded), "describes a concept that has no row of its own"),
        ((kinds == "concept") & ~names.isin(defaults), "is none of the paper's concepts. New ones need a TOML file"),
    ):
        refuse_rows(uri, sheet["name"], bad, problem)
    concepts = tuple(
        replace(
            defaults[name],
            prompt=sheet.prompt[row],
            descriptions=tuple(sheet.prompt[(kinds == "descriptor") & (names == name)]) or (sheet.prompt[row],),
        )
        for row, name in worded.items()
    )
    return replace(
        default,
        reference=next(iter(sheet.prompt[kinds == "reference"]), default.reference),
        concepts=concepts,
        class_prompts=default.class_prompts | dict(zip(names[classes], sheet.prompt[classes], strict=True)),
    )
