"""The command line. Heavy modules are imported only by the command that needs them, so that help is instant."""

import os
import sys

from jsonargparse import ArgumentParser

import conceptray
from conceptray.config import Config
from conceptray.io.errors import UserError
from conceptray.options import COMMANDS, accepted, add_option, config_parser


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or arguments[0] not in COMMANDS:
        _overview(arguments)
    command = arguments[0]
    values = _parser(command).parse_args(arguments[1:]).as_dict()
    values.pop("config", None)
    try:
        from conceptray import commands

        config = Config(**{name: values.pop(name) for name in accepted(command)})
        getattr(commands, command.replace("-", "_"))(config, **values)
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


def _parser(command: str) -> ArgumentParser:
    parser = config_parser(command)
    if command in ("explain", "report", "predict", "evaluate"):
        parser.add_argument("run", type=str, help="the run's folder")
    if command == "audit":
        parser.add_argument("--json", dest="as_json", action="store_true", help="print the findings as JSON")
    if command == "train-segmenter":
        parser.add_argument("--output", dest="target", type=str, required=True, help="the file to write")
        parser.add_argument("--epochs", dest="passes", type=int, default=12, help="passes over the training images")
    if command in ("explain", "predict"):
        add_option(parser, "method", str | None, None, "which of the run's models; default: the report's concept model")
        add_option(parser, "backbone", str | None, None, "which of the run's backbones; default: the report's")
    if command == "predict":
        parser.add_argument("--output", dest="target", type=str, required=True, help="the CSV file to write")
    if command == "evaluate":
        add_option(parser, "recalibrate", bool, False, "refit thresholds and probabilities on half of the cases")
    if command == "explain":
        parser.add_argument("images", type=str, nargs="+", help="the images to diagnose")
        add_option(parser, "covariates", list[str], [], "NAME=VALUE, for a run with covariates")
        add_option(parser, "correct", list[str], [], "CONCEPT=VALUE, with a value from 0 (absent) to 1 (present)")
        add_option(parser, "mask", list[str], [], "one mask for each image, for a run that was masked by files")
        parser.add_argument("--output", dest="target", type=str, default="explanations", help="where the files go")
        parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON in place of the table")
    return parser
