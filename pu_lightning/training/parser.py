"""Turns jsonargparse's complaints into one line with a cause and a fix."""

import argparse
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import fields
from inspect import signature
from pathlib import Path
from typing import NoReturn

from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from pu_lightning.data.simulation import Simulation
from pu_lightning.errors import UserError, one_line, require, suggest
from pu_lightning.heads import head_classes

MAX_CONFIG_BYTES, MAX_ALIASES = 1_000_000, 25
_UNKNOWN_OPTION = re.compile(r"(?:Group '(.+?)' does not accept option|Option|unrecognized arguments:) '?-*([^\s'=]+)")


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise argparse.ArgumentError(None, message)

    def parse_or_explain(self, args: list[str]) -> Namespace:
        try:
            for flag, value in itertools.pairwise(part for arg in args for part in arg.split("=", 1)):
                if flag in ("-c", "--config", "--slurm") and os.path.isfile(value):  # noqa: PTH113 (takes any string)
                    _check_size(Path(value))
            return self.parse_args(args)
        except UnicodeDecodeError as error:
            raise UserError("A config file is not UTF-8 text. Save it again with that encoding.") from error
        except argparse.ArgumentError as error:
            raise UserError(self._explain(one_line(error))) from error

    def _explain(self, message: str) -> str:
        if "arguments are required" in message:
            return "There is no data source. Pass --data.source with a folder of images, or try --data.source digits."
        if match := _UNKNOWN_OPTION.search(message):
            option = ".".join(filter(None, match.groups()))
            return f"There is no option '{option}'. {suggest(option, self._option_names())}"
        if match := re.match(r'Parser key "model.head":.*(?:path but|import path string:) (\S+)', message):
            return f"There is no head '{match[1]}'. {suggest(match[1], head_classes())}"
        if match := re.match(r'Parser key "(.+?)": (.*?Expected a .*) (?:Given|Got) value: (.*)', message):
            kinds = re.findall(r"Expected a (?:<class '|typing.Literal\[)(.+?)(?:'>|\])", match[2])
            return f"{match[1]} cannot be {match[3]}. Give {' or '.join(dict.fromkeys(kinds)) or 'another value'}."
        return f"Cannot read the config ({message.removeprefix('Parser key ')}). See --help for the options."

    def _option_names(self) -> Iterator[str]:
        yield from (name[2:] for name in self._option_string_actions if name.startswith("--") and name[-1] != "+")
        yield from (f"data.simulate.{field.name}" for field in fields(Simulation))
        for head in head_classes().values():
            yield from (f"model.head.{name}" for name in list(signature(head).parameters)[2:])


def _check_size(path: Path) -> None:
    require(path.stat().st_size <= MAX_CONFIG_BYTES, f"{path} is over the 1 MB limit for a config. Check the path.")
    # A few nested aliases expand to billions of values.
    aliases = re.findall(r"(?:^|[\s,\[{:])\*[\w-]", path.read_text(encoding="utf-8"))
    require(len(aliases) <= MAX_ALIASES, f"{path} has over {MAX_ALIASES} YAML aliases. Write the values out.")
