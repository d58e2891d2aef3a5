"""Scores a finished run on the test split of its own source, or on another source."""

from pu_lightning.classifier import Classifier, best_device
from pu_lightning.data.splits import TEST, TRAIN
from pu_lightning.errors import require
from pu_lightning.results.printout import describe_scores
from pu_lightning.results.scores import score_split
from pu_lightning.run_directory import RunDirectory
from pu_lightning.terminal import say
from pu_lightning.training.config import Config


def main(args: list[str], command: str = "test", split: str = TEST) -> None:
    if args and not args[0].startswith("-"):
        run = RunDirectory(args[0])
        require(run.config.is_file(), f"{run.path} holds no run. Give the directory that `fit` wrote.")
        args = ["--config", str(run.config), "--run_dir", str(run.path), *args[1:]]
    require(args, f"Name a run: python -m pu_lightning {command} RUN_DIR")
    config = Config(args, f"{command} RUN_DIR")
    classifier = Classifier.load(config.run.path).to(best_device())
    data = config.build_data()
    is_own_source = config.config.data.source == Config(["--config", str(config.run.config)]).config.data.source
    require(
        split in data.splits or not is_own_source,
        f"{config.config.data.source} has no {split} split. Add one, or name other images with --data.source.",
    )
    scored = split if split in data.splits else TRAIN
    data.decode(classifier.preprocessing, [scored])
    scores = describe_scores(score_split(classifier, data, scored, prefix=split)[0])
    say("\n".join(scores + [f"Warning: {warning}" for warning in data.warnings]))
