"""Scores a finished run on the test split of its own source, or on another source."""

from pu_lightning.data.copies import unseen_rows
from pu_lightning.data.splits import TEST
from pu_lightning.errors import require
from pu_lightning.model.classifier import NOTHING_LEARNED, Classifier, best_device
from pu_lightning.results.printout import describe_scores
from pu_lightning.results.scores import score_split
from pu_lightning.run.config import Config
from pu_lightning.run.directory import RunDirectory
from pu_lightning.terminal import say


def main(args: list[str], command: str = "test", split: str = TEST) -> None:
    if args and not args[0].startswith("-"):
        run = RunDirectory(args[0])
        require(run.config.is_file(), f"{run.path} holds no run. Give the directory that `fit` wrote.")
        args = ["--config", str(run.config), "--run_dir", str(run.path), *args[1:]]
    require(args, f"Name a run: python -m pu_lightning {command} RUN_DIR")
    config = Config.parse(args, f"{command} RUN_DIR")
    run, settings = config.run, config.settings
    classifier = Classifier.load(run.path).to(best_device())
    cache = settings.open_cache()
    train, truth, _ = settings.read_data(cache, with_its_answers=False)
    has_split = split in truth.splits and truth.splits[split].classes
    is_own_source = settings.data.source == Config.parse(["--config", str(run.config)]).options.data.source
    require(
        has_split or not is_own_source,
        f"{settings.data.source} has no {split} split. Add one, or name other images with --data.source.",
    )
    if classifier.learned_nothing:
        say(NOTHING_LEARNED)
    # Other images may well be from the pile, checked since. Then only those whose label the run saw are unfair.
    labeled = run.seen_keys()
    scored = truth.splits[split] if has_split else train.with_negatives_as_a_class()
    scored = scored.take(unseen_rows(split, scored, cache.keys(train.images) if is_own_source else labeled, cache))
    require(scored.num_labeled, "The run was trained on every one of these labeled images. Give it others.")
    say("\n".join(describe_scores(score_split(classifier, cache, split, scored, reuse_features=False).metrics)))
