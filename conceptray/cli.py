"""The command line. Heavy modules are imported only by the command that needs them, so that help is instant."""

import os
import sys
from argparse import SUPPRESS
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

from jsonargparse import ArgumentParser

import conceptray
from conceptray.config import Config
from conceptray.errors import UserError

DATA = ("dataset", "store", "columns", "concept_columns", "subgroup_columns")
STUDY = (*DATA, "splits", "positive", "external")
RAY = ("device", "cpus", "gpus")
COMMANDS = {
    "benchmark": ("Embed, sweep, fit and report.", [option.name for option in fields(Config)]),
    "embed": ("Fill the embedding store.", [*DATA, "backbones", "masks", "precision", "max_failed", *RAY]),
    "audit": ("Count images and look for leaks and shortcuts.", [*STUDY, "concepts_from", "masks", "max_failed"]),
    "train-segmenter": ("Fit a lesion segmenter on a dataset's masks.", [*STUDY, "train_workers", "cpus"]),
    "explain": ("Diagnose new images with a finished run's model.", []),
    "report": ("Rebuild a run's report, with no Ray and no model.", ["gallery"]),
}


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or arguments[0] not in COMMANDS:
        _overview(arguments)
    command = arguments[0]
    values = _parser(command).parse_args(arguments[1:]).as_dict()
    values.pop("config", None)
    try:
        from conceptray import commands

        settings = Config(**{name: values.pop(name) for name in _accepted(command)})
        getattr(commands, command.replace("-", "_"))(settings, **values)
    except (UserError, PermissionError) as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:  # The reader has seen enough, as with `| head`.
        os._exit(141)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        sys.exit(130)


def _overview(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(conceptray.__version__)
        sys.exit()
    listing = "\n".join(f"  {name:<17}{text}" for name, (text, _) in COMMANDS.items())
    usage = f"usage: conceptray COMMAND [--help]\n\n{conceptray.__doc__}\n\n{listing}"
    if arguments in ([], ["-h"], ["--help"]):
        print(usage)
        sys.exit()
    sys.exit(f"{usage}\n\nError: unknown command {arguments[0]!r}.")


def _accepted(command: str) -> list[str]:
    """`audit` takes every option of `benchmark`, so that one command line or config file serves both."""
    return COMMANDS["benchmark" if command == "audit" else command][1]


def _parser(command: str) -> ArgumentParser:
    description, names = COMMANDS[command]
    parser = ArgumentParser(prog=f"conceptray {command}", description=description, usage="%(prog)s [options]")
    if "dataset" in names:
        parser.add_argument("--config", action="config", help="a YAML file of options; later options override it")
    defaults = Config()
    for option in fields(Config):
        if option.name in _accepted(command):
            text = option.metadata["help"] if option.name in names else SUPPRESS
            _add(parser, option.name, option.type, getattr(defaults, option.name), text)
    if command in ("explain", "report"):
        parser.add_argument("run", type=str, help="the run's folder")
    if command == "audit":
        parser.add_argument("--json", dest="as_json", action="store_true", help="print the findings as JSON")
    if command == "train-segmenter":
        parser.add_argument("--output", dest="target", type=str, required=True, help="the file to write")
        parser.add_argument("--epochs", dest="passes", type=int, default=12, help="passes over the training images")
    if command == "explain":
        parser.add_argument("images", type=str, nargs="+", help="the images to diagnose")
        _add(parser, "method", Literal["grounded", "projection"], "grounded", "projection draws the paper's version")
        _add(parser, "backbone", str | None, None, "which of the run's backbones; default: the best on validation")
        _add(parser, "correct", list[str], [], "CONCEPT=VALUE, with a value from 0 (absent) to 1 (present)")
        _add(parser, "mask", list[str], [], "one mask for each image, for a run that was masked by files")
        parser.add_argument("--output", dest="target", type=str, default="explanations", help="where the files go")
        parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON in place of the table")
    return parser


def _add(parser: ArgumentParser, name: str, kind: Any, default: Any, text: str) -> None:
    flag = f"--{name.replace('_', '-')}"
    if get_origin(kind) is list:
        parser.add_argument(flag, type=get_args(kind)[0], nargs="*", default=default, help=text, metavar="X")
    elif kind is bool:
        parser.add_argument(flag, type=bool, nargs="?", const=True, default=default, help=text)
    else:
        parser.add_argument(flag, type=kind, default=default, help=text, metavar="X")
