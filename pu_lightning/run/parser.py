"""The options of a run as flags, and jsonargparse's complaints as one line with a cause and a fix."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import fields
from inspect import signature
from typing import NoReturn

from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch import Trainer

from pu_lightning.data.simulation import Simulation
from pu_lightning.errors import UserError, one_line, suggest
from pu_lightning.heads import head_classes
from pu_lightning.run import config_files
from pu_lightning.run.settings import DataSettings, ModelSettings, TrainerSettings, WandbSettings
from pu_lightning.storage import FORMAT_VERSION

OWN_TRAINER_OPTIONS = {field.name for field in fields(TrainerSettings)}
_UNKNOWN_OPTION = re.compile(r"(?:Group '(.+?)' does not accept option|Option|unrecognized arguments:) '?-*([^\s'=]+)")


class Parser(ArgumentParser):
    @classmethod
    def for_command(cls, command: str) -> "Parser":
        parser = cls(prog=f"python -m pu_lightning {command}", dump_header=[f"format {FORMAT_VERSION}"])
        parser.add_argument("-c", "--config", action="config", help="A YAML file of options. Repeat to stack several.")
        parser.add_argument("--run_dir", type=str | None, help="Where the run goes. By default, a folder in runs/.")
        parser.add_argument("--seed_everything", type=int, default=0, help="Decides every random choice of the run.")
        parser.add_class_arguments(DataSettings, "data", skip={"objects"}, instantiate=False)
        parser.add_class_arguments(ModelSettings, "model", instantiate=False, sub_configs=True)
        parser.add_class_arguments(TrainerSettings, "trainer", skip={"lightning"}, instantiate=False)
        parser.add_class_arguments(Trainer, "trainer", skip={*OWN_TRAINER_OPTIONS}, instantiate=False, as_group=False)
        parser.add_class_arguments(WandbSettings, "wandb", instantiate=False)
        parser.set_defaults({"model.head": {"class_path": "pu_lightning.heads.ModifiedSoftmax"}})
        return parser

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise argparse.ArgumentError(None, message)

    def parse_or_explain(self, args: list[str]) -> Namespace:
        try:
            return self.parse_args(list(config_files.checked(args)))
        except UnicodeDecodeError as error:
            raise UserError("A config file is not UTF-8 text. Save it again with that encoding.") from error
        except argparse.ArgumentError as error:
            raise UserError(self._explain(one_line(error))) from error

    def _explain(self, message: str) -> str:
        if "arguments are required" in message:
            return "There is no data source. Pass --data.source with a folder of images, or try --data.source digits."
        keys = re.findall(r'Parser key "(.+?)"', message)
        if match := _UNKNOWN_OPTION.search(message):
            option = ".".join(filter(None, [*keys, *match.groups()]))
            return f"There is no option '{option}'. {suggest(option, self._option_names())}"
        if match := re.match(r'Parser key "model.head":.*(?:path but|import path string:) (\S+)', message):
            return f"There is no head '{match[1]}'. {suggest(match[1], head_classes())}"
        if match := re.match(r'Parser key "(.+?)":.*?(No module named \S+|module \S+ has no attribute \S+)', message):
            return f"Cannot import a class of {match[1]} ({match[2]}). Check its class_path, and PYTHONPATH."
        if match := re.match(r".*Expected type: (.+?)\. Got value: (.*?)(?: Subtype errors|$)", message):
            kinds = re.sub(r"Literal\[(.+?)\]", r"\1", match[1]).replace(" | ", " or ")
            return f"{'.'.join(keys)} cannot be {match[2]}. Give {kinds}."
        return f"Cannot read the config ({message.removeprefix('Parser key ')}). See --help for the options."

    def _option_names(self) -> Iterator[str]:
        yield from (name[2:] for name in self._option_string_actions if name.startswith("--") and name[-1] != "+")
        yield from (f"data.simulate.{field.name}" for field in fields(Simulation))
        for head in head_classes().values():
            yield from (f"model.head.{name}" for name in list(signature(head).parameters)[2:])
