"""A run from start to end: trains, or goes on training, and writes the run directory."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from pu_lightning import interruptions, ranks
from pu_lightning.data.cache import Cache
from pu_lightning.data.splits import TEST, VALIDATION, Split
from pu_lightning.data.truth import Truth, without_copies
from pu_lightning.distributed.launcher import on_every_rank
from pu_lightning.distributed.placement import is_first_rank
from pu_lightning.errors import UserError, one_line, require
from pu_lightning.heads import UNLABELED
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.correction.correct import correct
from pu_lightning.recipes.evidence import MAX_CHARTED_CLASSES
from pu_lightning.recipes.plan import Plan, Trained
from pu_lightning.results.gallery import collect_gallery
from pu_lightning.results.learning import learned_nothing
from pu_lightning.results.predictions import write_predictions
from pu_lightning.results.printout import describe_summary
from pu_lightning.results.report import write_report
from pu_lightning.results.scores import Scores, score_split
from pu_lightning.results.summary import summarise
from pu_lightning.results.suspects import write_suspects
from pu_lightning.results.tables import write_table
from pu_lightning.run.advice import advise_on_fine_tuning, next_step
from pu_lightning.run.building import build_recipe, quiet_libraries
from pu_lightning.run.config import Config
from pu_lightning.run.directory import RunDirectory
from pu_lightning.run.fingerprints import fingerprints, require_the_same_data
from pu_lightning.run.log import RunLog
from pu_lightning.run.opening import describe_head, describe_run, describe_trial
from pu_lightning.run.planning import make_plan
from pu_lightning.run.resolution import settled_options
from pu_lightning.run.wandb_log import WandbLog
from pu_lightning.storage import atomic_write, read_json, write_json, write_text
from pu_lightning.terminal import say


def fit(config: Config) -> dict[str, Any]:
    """Returns the run's summary."""
    config.run.check_is_ours()
    if config.run.summary.exists():
        return _fit(config)
    trainer = config.options.trainer
    return on_every_rank(partial(_fit, config), trainer.accelerator, trainer.devices, trainer.num_nodes)


@quiet_libraries()
def _fit(config: Config) -> dict[str, Any]:
    run = config.run
    if resuming := run.has_progress():
        config = config.continuing()
    settings = config.settings
    cache = settings.open_cache()
    train, truth, notes = settings.read_data(cache)
    if resuming:
        require_the_same_data(run, train, truth, cache)
    if run.summary.exists():
        summary = read_json(run.summary)
        say(f"{describe_summary(summary)}\nThis run has already finished, in {run.path}. For a new one, set --run_dir.")
        return summary

    data = fingerprints(train, truth, cache)
    train, truth = without_copies(train, truth, cache)
    plan, facts = make_plan(settings, train, cache)
    recipe = build_recipe(plan, train, cache, run)

    with ExitStack() as stack:
        wandb = None
        if is_first_rank():
            stack.enter_context(run.locked())
            require(run.has_progress() == resuming, f"Another process has just used {run.path}. Run this again.")
            run.note(**data, outcome=None)
        ranks.wait_for_all()  # Only now may any of them write there.
        stack.enter_context(_noting_the_outcome(run))
        cache.parts_dir = run.parts
        if is_first_rank():
            stack.callback(_write_skipped, run, cache)  # Also if the run is refused for having too many.
            resolved = config.filled_in(settled_options(plan))
            write_text(run.config, resolved.as_yaml())
            say(describe_run(config, plan, train, truth, [*notes, *describe_trial(facts.trial)]))
            logged_config = resolved.as_dict() | {"head": describe_head(plan, train)}
            wandb = stack.enter_context(WandbLog(settings.wandb, run, logged_config))
            say(f"W&B: {wandb.describe()}\n{'Resuming' if resuming else 'Starting'} in {run.path}\n")
        log = RunLog(run.metrics, resuming, wandb)

        trained = recipe.train(log)
        correct(trained, plan)
        if is_first_rank():
            trained.classifier.learned_nothing = learned_nothing(trained.evidence)
            trained.classifier.save(run.model)
        scores = _score(trained.classifier, truth, cache, reuse_features=trained.is_frozen)
        summary = {}
        if is_first_rank():
            summary = summarise(trained.evidence, scores, truth.training_classes, cache.warnings, plan.random_labels)
            summary["images_per_second"] = trained.images_per_second
            _publish(run, summary, trained, plan, train, cache, log)
        summary = ranks.from_first(summary)
    advice = advise_on_fine_tuning(settings, plan, facts, summary, trained.classifier) if is_first_rank() else ""
    say(f"\n{describe_summary(summary)}{advice}\nThe model, its predictions and report.html are in {run.path}")
    say(next_step(run, summary, in_memory=bool(settings.data.objects)))
    return summary


def _score(classifier: Classifier, truth: Truth, cache: Cache, reuse_features: bool) -> list[Scores]:
    scores = []
    for name in (name for name in (VALIDATION, TEST) if name in truth.splits):
        if truth.splits[name].num_labeled:
            scores.append(score_split(classifier, cache, name, truth.splits[name], reuse_features))
        else:
            cache.warnings.append(f"The {name} split has no labels to score, so it is not used.")
    return scores


def _publish(
    run: RunDirectory, summary: dict[str, Any], trained: Trained, plan: Plan, train: Split, cache: Cache, log: RunLog
) -> None:
    write_predictions(run.predictions, trained.evidence, train.images)
    write_suspects(run.suspects, trained.evidence, train.images)
    _write_skipped(run, cache)
    with atomic_write(run.labeled_keys) as file:
        np.save(file, cache.keys(train.images)[(train.labels != UNLABELED) | (train.answers["class"] != UNLABELED)])
    charted = list((summary["label_frequency"] or {}).items())[:MAX_CHARTED_CLASSES]
    log.log_closing(summary["metrics"] | {f"label_frequency/{name}": c for name, c in charted}, trained.steps)
    gallery = collect_gallery(trained.evidence, train.images, plan)
    write_report(run.report, summary, gallery, log.steps)
    if log.wandb:
        log.wandb.log_results(summary, gallery, run.model, trained.steps)
    write_json(run.summary, summary)
    shutil.rmtree(run.parts, ignore_errors=True)


def _write_skipped(run: RunDirectory, cache: Cache) -> None:
    if cache.skipped:
        write_table(run.skipped, ["split", "id", "reason"], [(*image, why) for image, why in cache.skipped.items()])
    else:
        run.skipped.unlink(missing_ok=True)  # That of an earlier attempt.


@contextmanager
def _noting_the_outcome(run: RunDirectory) -> Iterator[None]:
    """For `status`. The rank that fails first has the cause."""
    try:
        yield
    except BaseException as error:
        is_interrupted = isinstance(error, interruptions.Interrupted | KeyboardInterrupt)
        with suppress(UserError):  # The disk may be what failed.
            if not run.record().get("outcome"):
                run.note(outcome="interrupted" if is_interrupted else f"failed: {one_line(error)}")
        if is_interrupted:
            say("Interrupted. The same command resumes the run.")
        raise
