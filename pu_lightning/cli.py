"""The command line. Only the chosen command is imported, so that help comes at once."""

import functools
import importlib
import os
import sys
from types import ModuleType

from pu_lightning import startup
from pu_lightning.errors import UserError, print_error, require, suggest

COMMANDS = {
    "fit": "train on labeled and unlabeled images, or resume a run",
    "review": "ask about a run's images: a random audit, suspect labels and what to label next",
    "sort": "lay a run's pile out in a folder per class",
    "validate": "score a run on a validation split",
    "test": "score a run on a test split",
    "predict": "write a run's predictions for new images to a CSV file",
    "submit": "queue a run or a sweep on Slurm",
    "status": "compare runs by their state, metrics and counts",
    "export": "write a run's model as ONNX",
    "dashboard": "create a W&B workspace for the runs of a project",
}


def main(args: list[str]) -> int:
    """Returns the exit status."""
    if not args or args[0] in ("-h", "--help"):
        print("usage: python -m pu_lightning COMMAND [--help]\n")
        print("\n".join(f"  {name:<10} {purpose}" for name, purpose in COMMANDS.items()))
        return 0
    command = args[0]
    try:
        require(command in COMMANDS, f"There is no command '{command}'. {suggest(command, COMMANDS)}")
        _import(command).main(args[1:])
    except BrokenPipeError:  # As from `| head`. Python would complain again as it flushes on leaving.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UserError, OSError) as error:
        print_error(error)
        return 1
    return 0


@functools.cache
def _import(command: str) -> ModuleType:
    with startup.importing():
        return importlib.import_module(f"pu_lightning.commands.{command}")
