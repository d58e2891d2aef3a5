"""Creates a W&B workspace with panels for this package's runs."""

import argparse
import os

from pu_lightning.errors import UserError, one_line, require
from pu_lightning.results.panels import workspace
from pu_lightning.run.wandb_log import DEFAULT_PROJECT, resolve_mode
from pu_lightning.terminal import say


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m pu_lightning dashboard", description=__doc__)
    parser.add_argument("--entity", default=os.environ.get("WANDB_ENTITY"), help="your W&B team or user name")
    parser.add_argument("--project", default=os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT))
    options = parser.parse_args(args)
    require(options.entity, "Say whose project it is, with --entity.")
    require(
        resolve_mode() == "online",
        "A workspace lives on W&B's server. Run `wandb login` and unset WANDB_MODE, or open the run's report.html.",
    )
    try:
        say(workspace(options.entity, options.project).save().url)
    except Exception as error:  # From the network, the API or its schema.
        raise UserError(f"W&B refused the workspace ({one_line(error)}). Check --entity and --project.") from error
