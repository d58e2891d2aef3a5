"""A run's options as they were written: what gets stored, compared when a run resumes, and turned into settings."""

import json
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any, Self

import yaml
from jsonargparse import Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pu_lightning.data.sources.reading import absolute_source
from pu_lightning.data.sources.source import FOLDERS
from pu_lightning.errors import UserError, one_line, require
from pu_lightning.run.directory import RunDirectory
from pu_lightning.run.parser import OWN_TRAINER_OPTIONS, Parser
from pu_lightning.run.settings import DataSettings, ModelSettings, Settings, TrainerSettings, WandbSettings
from pu_lightning.storage import digest

# What makes one experiment differ from another. All else is about the machine, and may change when a run resumes.
_EXPERIMENT = re.compile(
    r"seed_everything|model\.|data\.(?!workers|cache)"
    r"|trainer\.(max_steps|max_epochs|gradient_clip_|val_check_interval|check_val_every_n_epoch)"
)
# Where the data is and how it is read. A run knows its data by its fingerprints, so a folder may move.
_WHEREABOUTS = {
    f"data.{name}"
    for name in ("source", "labels", "unlabeled", "answers", "image_column", "label_column", "odd_labels")
}
_LIGHTNING_DEFAULTS = {
    name: parameter.default
    for name, parameter in signature(Trainer).parameters.items()
    if name not in OWN_TRAINER_OPTIONS
}


class Config:
    def __init__(self, parser: Parser, options: Namespace, objects: dict[str, Any] | None = None) -> None:
        """`objects` stand in for options of `data` that no file can hold."""
        require(0 <= options.seed_everything < 2**32, "--seed_everything must be an integer from 0 to 2**32 - 1.")
        self.parser, self.options, self.objects = parser, options, objects or {}
        for key in ("data.source", "data.labels", "data.unlabeled", "model.teacher", "model.weights"):
            if options[key] and options[key] != FOLDERS:
                options[key] = absolute_source(options[key])
        if answers := options.data.answers:
            paths = [answers] if isinstance(answers, str) else answers
            options.data.answers = [absolute_source(path) for path in paths]
        self.run = RunDirectory(options.run_dir or self.default_directory())
        options.run_dir = str(self.run.path)

    @classmethod
    def parse(cls, args: list[str], command: str = "fit", objects: dict[str, Any] | None = None) -> Self:
        parser = Parser.for_command(command)
        return cls(parser, parser.parse_or_explain(args), objects)

    def __reduce__(self) -> tuple[Any, ...]:
        """For other processes, which cannot import a class that the user's script or notebook defines."""
        text = json.dumps(self.as_dict())
        own = {name: getattr(sys.modules["__main__"], name, None) for name in re.findall(r'"__main__\.(\w+)', text)}
        return _unpickled, (text, self.objects, own)

    @cached_property
    def settings(self) -> Settings:
        try:
            made = self.parser.instantiate(self.options)
            made.model.head(2, True)  # A head checks its arguments only when it is made.
        except (ValueError, MisconfigurationException) as error:
            raise UserError(f"The config is not valid: {one_line(error)}") from error
        data, model, trainer, wandb = (vars(made[section]) for section in ("data", "model", "trainer", "wandb"))
        own = {name: value for name, value in trainer.items() if name in OWN_TRAINER_OPTIONS}
        lightning = {name: trainer[name] for name, default in _LIGHTNING_DEFAULTS.items() if trainer[name] != default}
        return Settings(
            DataSettings(**data, objects=self.objects),
            ModelSettings(**model),
            TrainerSettings(**own, lightning=lightning),
            WandbSettings(**wandb),
            made.seed_everything,
        )

    def automatic(self) -> list[str]:
        return [key for key, value in self.options.items() if value == "auto"]

    def filled_in(self, values: dict[str, Any]) -> Self:
        """A copy, with these values in place of `auto`."""
        options = self.options.clone()
        for key in values.keys() & self.automatic():
            options[key] = values[key]
        return type(self)(self.parser, options, self.objects)

    def default_directory(self) -> str:
        """The same for the same experiment, so that repeating a command resumes it, also after an option is added."""
        defaults = _experiment(self._plain(self.parser.parse_or_explain(["--data.source=", "--data.simulate={}"])))
        changed = {key: value for key, value in _experiment(self.as_dict()).items() if value != defaults.get(key)}
        changed.pop("data.simulate", None)
        name = re.sub(r"\W+", "_", Path(self.options.data.source).stem.strip("<>"))
        # The order of a simulation's classes matters, and that of options does not.
        ordered = sorted(changed.items(), key=lambda item: item[0].split(".")[:3])
        return f"runs/{name}-{digest(str(ordered))[:6]}"

    def continuing(self) -> Self:
        """Takes over what `auto` became when the run first started, and refuses any other experiment."""
        stored = self.parser.parse_or_explain(["--config", str(self.run.config)])
        old = _experiment(self._plain(stored))
        continued = self.filled_in(old)
        continued.options.data.id_column = self.options.data.id_column or stored.data.id_column
        new = _experiment(continued.as_dict())
        keys = [key for key in old | new if key not in _WHEREABOUTS and old.get(key) != new.get(key)]
        changes = [f"{key} was {old.get(key)}, is {new.get(key)}" for key in keys]
        require(
            not changes,
            f"{self.run.path} holds another experiment ({'; '.join(changes)}). Undo that, or choose another --run_dir.",
        )
        return continued

    def as_dict(self) -> dict[str, Any]:
        return self._plain(self.options)

    def as_yaml(self) -> str:
        return self._dump(self.options)

    def _plain(self, options: Namespace) -> dict[str, Any]:
        return yaml.safe_load(self._dump(options))

    def _dump(self, options: Namespace) -> str:
        """Without the options of Lightning that were left alone, which another of its versions may lack."""
        options = options.clone()
        for name, default in _LIGHTNING_DEFAULTS.items():
            if options.trainer[name] == default:
                del options.trainer[name]
        return self.parser.dump(options, skip_unset=False, skip_validation=True, format="yaml")


def _unpickled(text: str, objects: dict[str, Any], own_classes: dict[str, Any]) -> Config:
    vars(sys.modules["__main__"]).update(own_classes)
    return Config.parse([f"--config={text}"], objects=objects)


def _experiment(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in _flatten(config) if _EXPERIMENT.match(key)}


def _flatten(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
