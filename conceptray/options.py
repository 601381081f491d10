"""Which options each command takes, and how a command line or a call's keywords become a Config."""

import os
from argparse import SUPPRESS, ArgumentError
from collections.abc import Iterable, Mapping
from dataclasses import fields
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from jsonargparse import ArgumentParser

from conceptray.config import OPTIONS, Config
from conceptray.io.errors import UserError

DATA = ("dataset", "store", "columns", "concept_columns", "subgroup_columns")
STUDY = (*DATA, "splits", "positive", "external")
LATER = ("positive", "masks", "unit", "sensitivity", "scores", "max_failed", "output", "overwrite", "gallery")
RAY = ("device", "cpus", "gpus")
# Each command's purpose, and the fields of Config that it uses.
COMMANDS = {
    "benchmark": ("Embed, sweep, fit and report.", [*OPTIONS]),
    "embed": (
        "Fill the embedding store.",
        [*DATA, "backbones", "methods", "vocabulary", "masks", "precision", "max_failed", *RAY],
    ),
    "audit": ("Count images and look for leaks and shortcuts.", [*STUDY, "concepts_from", "masks", "max_failed"]),
    "train-segmenter": ("Fit a lesion segmenter on a dataset's masks.", [*STUDY, "train_workers", "cpus"]),
    "predict": ("Score a table or a folder with a run's model.", [*DATA, "masks", *RAY]),
    "evaluate": ("Test a run's models on later data.", [*DATA, *LATER, *RAY]),
    "explain": ("Diagnose new images with a finished run's model.", []),
    "report": ("Rebuild a run's report, with no Ray and no model.", ["gallery"]),
}
OTHER_HELP = {
    ("embed", "methods"): "make the views that these methods read; grounded adds the lesion's",
    ("evaluate", "unit"): "image, lesion or patient; default: the run's",
    ("evaluate", "positive"): "the positive classes; default: as in the run",
}
DATASET_OPTIONS = ("dataset", "external", "concepts_from")


def accepted(command: str) -> list[str]:
    """`audit` takes every option of `benchmark`, so that one command line or config file serves both."""
    return COMMANDS["benchmark" if command == "audit" else command][1]


def config_parser(command: str, exit_on_error: bool = True) -> ArgumentParser:
    description, used = COMMANDS[command]
    parser = ArgumentParser(
        prog=f"conceptray {command}", description=description, usage="%(prog)s [options]", exit_on_error=exit_on_error
    )
    if "dataset" in used:
        parser.add_argument("--config", action="config", help="a YAML file of options; later options override it")
    # The paper's view is all that `embed` makes unless it is told otherwise.
    defaults = Config(methods=["frozen"]) if command == "embed" else Config()
    for option in fields(Config):
        if option.name in accepted(command):
            text = option.metadata["help"] if option.name in used else SUPPRESS
            text = OTHER_HELP.get((command, option.name), text)
            if option.name == "dataset" and command in ("predict", "evaluate"):
                parser.add_argument("--dataset", type=str, required=True, help="the path or URI of a table or folder")
            else:
                add_option(parser, option.name, option.type, getattr(defaults, option.name), text)
    return parser


def add_option(parser: ArgumentParser, name: str, kind: Any, default: Any, text: str) -> None:
    flag = f"--{name.replace('_', '-')}"
    if get_origin(kind) is list:
        parser.add_argument(flag, type=get_args(kind)[0], nargs="*", default=default, help=text, metavar="X")
    elif kind is bool:
        parser.add_argument(flag, type=bool, nargs="?", const=True, default=default, help=text)
    else:
        parser.add_argument(flag, type=kind, default=default, help=text, metavar="X")


def from_keywords(command: str, dataset: Any, keywords: dict[str, Any]) -> Config:
    """The command's own parser checks the values. DataFrames and methods are set aside, each under a name."""
    keywords = {name: value for name, value in (keywords | {"dataset": dataset}).items() if value is not None}
    from_file = ["--config", os.fspath(keywords.pop("config"))] if "config" in keywords else []
    objects: dict[str, Any] = {}
    values: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in accepted(command):
            nearest = get_close_matches(name, accepted(command), 1)
            raise UserError(f"{command} has no option {name!r}." + "".join(f" Is it {own!r}?" for own in nearest))
        if get_origin(OPTIONS[name].type) is list:
            values[name] = [_plain_value(name, item, objects) for item in _items(value)]
        else:
            values[name] = _plain_value(name, value, objects)
    required = ["--dataset", values["dataset"]] if isinstance(values.get("dataset"), str) else []
    parser = config_parser(command, exit_on_error=False)
    try:
        parsed = parser.parse_object(values, parser.parse_args([*from_file, *required])).as_dict()
    except ArgumentError as error:
        raise UserError(str(error)) from None
    return Config(**{name: parsed[name] for name in accepted(command)}, objects=objects)


def _items(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    is_one = isinstance(value, str) or not isinstance(value, Iterable) or _is_frame(value) or hasattr(value, "fit")
    return [value] if is_one else list(value)


def _plain_value(option: str, value: Any, objects: dict[str, Any]) -> Any:
    if option == "methods" and not isinstance(value, str):
        name, method = value if isinstance(value, tuple) else (getattr(value, "name", type(value).__name__), value)
        if name in objects:
            raise UserError(f"Two methods are called {name!r}. Pass each as a pair: (name, method).")
        objects[name] = method
        return name
    if option in DATASET_OPTIONS and _is_frame(value):
        same = [name for name, given in objects.items() if given is value]
        name = same[0] if same else "DataFrame" if option == "dataset" else f"DataFrame {len(objects) + 2}"
        objects[name] = value
        return name
    if isinstance(value, tuple) and _is_frame(value[1]):
        objects[f"DataFrame of {value[0]}"] = value[1]
        return f"{value[0]}=DataFrame of {value[0]}"
    if isinstance(value, tuple):
        return "=".join(map(str, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    value = value.item() if hasattr(value, "item") else value  # NumPy's numbers.
    return str(value) if OPTIONS[option].type == list[str] else value


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")
