"""The argument parser, built from the settings classes."""

import argparse
import re
from functools import cache
from typing import Any, NoReturn

from lifelong_dask._version import __version__
from lifelong_dask.app.commands.options import ScheduleOptions
from lifelong_dask.app.commands.registry import COMMANDS, Command
from lifelong_dask.core.errors import InputError
from lifelong_dask.core.options import Options

_SCHEDULED = ("run", "update")
_EXAMPLE = """\
examples:
  lifelong forecast sales.csv --task store,product --time week --target units --horizon 8 --out forecast.csv
  lifelong fit history.csv --task store --target sales --out prior.json
  lifelong predict prior.json --support first_days.csv --query next_days.csv --out predictions.csv

SOURCE is schools, landmine, animals, exam, hsb, contraception, synthetic, a store, or a table.
A method is ridge, pooled, arr, pl-g, pl-l, ella, pl-f, pretrained, gp, regimes, episodes, naive or auto, with
optional settings: pl-l:k=3:sigma=10.
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)
        # So that -5,5 is a value, as -5 is.
        self._negative_number_matcher = re.compile(r"^-[\d.]")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


@cache
def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="lifelong",
        description="Learn a prior from many small related data sets, so that a new one needs few rows.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"lifelong-dask {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        subparser = _add_command(commands, name, command)
        subparser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
        subparser.add_argument("--verbose", action="store_true", help="Also print how the result came about.")
        if command.flow:
            subparser.add_argument("--no-prefect", action="store_true", help="Run the same stages without Prefect.")
    summary = "Re-run `run` or `update` on a schedule"
    schedule = commands.add_parser("schedule", help=summary, description=f"{summary}, until Ctrl-C.")
    _add_options(schedule, ScheduleOptions, "")
    schedule.add_argument("--json", action="store_true", help="Print the deployment as one JSON object.")
    flows = schedule.add_subparsers(dest="flow", metavar="run|update", required=True)
    for name in _SCHEDULED:
        _add_command(flows, name, COMMANDS[name])
    return parser


def _add_command(commands: Any, name: str, command: Command) -> argparse.ArgumentParser:
    fields = command.settings.model_fields
    needed = [
        f"{'' if key in command.positional.split() else f'--{key} '}{field.title}"
        for key, field in sorted(fields.items(), key=lambda item: item[0] not in command.positional.split())
        if field.is_required()
    ]
    usage = " ".join(["%(prog)s", *needed, "[options]"])
    parser = commands.add_parser(name, help=command.summary, description=f"{command.summary}.", usage=usage)
    _add_options(parser, command.settings, command.positional)
    parser.add_argument("--config", metavar="FILE.toml", help="Read settings from a file; flags override it.")
    return parser


def _add_options(parser: argparse.ArgumentParser, settings: type[Options], positional: str) -> None:
    """A class with a docstring gives its own fields a heading."""
    left = dict(settings.model_fields)
    for owner in settings.__mro__[: settings.__mro__.index(Options)]:
        group = parser.add_argument_group(owner.__doc__) if owner.__doc__ else parser
        for name in (name for name in owner.__annotations__ if name in left):
            field, flag = left.pop(name), f"--{name.replace('_', '-')}"
            if name in positional.split():
                # Optional here, because a settings file can give it.
                parser.add_argument(
                    name, metavar=field.title, help=field.description, nargs="*" if name == "source" else "?"
                )
            elif field.annotation is bool:
                group.add_argument(flag, action="store_true", help=field.description)
            else:
                group.add_argument(flag, metavar=field.title, help=field.description)
