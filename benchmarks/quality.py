"""Accuracy, calibration, counts and suspects against the rivals. Other arguments are passed on to `fit`.

python -m benchmarks.quality PHOTOS
"""

import argparse
import contextlib
import csv
import io
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import joblib
import numpy as np
import yaml

from benchmarks import rivals
from benchmarks.fitted import Problem
from benchmarks.library_rivals import libraries
from benchmarks.photos import Photos, photo_scenarios
from benchmarks.rivals import Answer
from benchmarks.scenarios import FROZEN, SCENARIOS, Scenario
from pu_lightning.data.splits import TEST
from pu_lightning.heads import OTHER, UNLABELED
from pu_lightning.model.classifier import Classifier
from pu_lightning.results.scores import guesses_from, score_guesses
from pu_lightning.run.config import Config
from pu_lightning.run.fitting import fit

OURS, CALLED_WRONG, FOUND_GARBAGE = "**pu_lightning**", "Called wrong, %", "Found garbage, %"
COVERED = "In the 90% interval, %"
COLUMNS = ["Accuracy", "ECE", "Count error, %", "Count bias, %", COVERED, FOUND_GARBAGE]
COLUMNS += ["Truly wrong, %", CALLED_WRONG, "F1"]
Scores = dict[str, dict[str, float]]  # By method, and by column.
Method = Callable[[list[str], Path], dict[str, Answer] | Scores]


def ours(args: list[str], directory: Path) -> Scores:
    """Through `fit` itself, and scored from the files that it writes."""
    config = Config.parse([*args, f"--run_dir={directory / 'run'}", "--wandb.mode=disabled"])
    summary, data, classifier = fit(config), Problem(args), Classifier.load(config.run.path)
    with config.run.suspects.open() as file:
        by_id = {line["id"]: float(line["p_wrong"]) for line in csv.DictReader(file)}
    p_wrong = np.array([by_id.get(id, 0) for id in data.train.images.ids(range(len(data.train.labels)))])
    pile = np.array([count["estimate"] for count in summary["unlabeled_counts"].values()])
    test = classifier.infer(data.features(classifier, TEST)).softmax(dim=1).cpu().numpy()
    scores = score(Answer(test, pile, p_wrong), data)
    if data.train.num_unlabeled:
        counts, truth = summary["unlabeled_counts"], summary["truth"]["unlabeled_counts"]
        covered = np.mean([counts[name]["low"] <= truth[name] <= counts[name]["high"] for name in counts])
        scores |= {COVERED: 100 * covered, FOUND_GARBAGE: 100 * (not classifier.garbage_is_empty)}
    return {OURS: scores}


def rivals_for(data: Problem) -> list[Method]:
    if data.has_garbage:
        own = [rivals.elkan_noto, rivals.nnpu, rivals.without_pseudo_labels]
    else:
        own = [
            rivals.standard_head,
            rivals.without_pseudo_labels if data.train.num_unlabeled else rivals.without_mix_ups,
        ]
    return [libraries, *own, rivals.all_labels]


def compare(methods: list[Method], args: list[str]) -> Scores:
    """The scores of each method's answers to one problem. Those after `ours` get the features that it chose."""
    data, answers = Problem(args), {}
    with tempfile.TemporaryDirectory() as directory:
        for method in methods:
            answers |= method(args, Path(directory))
            if method is ours:
                chosen = yaml.safe_load(Path(directory, "run/config.yaml").read_text())
                args = [*args, f"--data.image_size={chosen['data']['image_size']}"]
                args += [f"--model.{name}={chosen['model'][name]}" for name in ("backbone", "frozen")]
    return {title: score(answer, data) if isinstance(answer, Answer) else answer for title, answer in answers.items()}


def score(answer: Answer, data: Problem) -> dict[str, float]:
    labels, known = data.train.labels, len(data.train.classes)
    scores = in_points(metrics_on_test(answer.test, data))
    if answer.pile is not None and data.train.num_unlabeled:
        sizes, true_pile = (
            np.bincount(truth, minlength=known)[:known] for truth in (data.truth, data.truth[labels < 0])
        )
        estimates = sizes - true_pile + answer.pile[:known]
        scores["Count error, %"] = 100 * np.abs(sizes / estimates - 1).mean()  # Of the label frequency.
        scores["Count bias, %"] = 100 * (estimates.sum() / sizes.sum() - 1)
    if answer.p_wrong is not None:
        is_wrong, p_wrong = (labels != data.truth)[labels != UNLABELED], answer.p_wrong[labels != UNLABELED]
        scores |= {"Truly wrong, %": 100 * is_wrong.mean(), CALLED_WRONG: 100 * p_wrong.mean()}
        if is_wrong.any():
            scores["F1"] = 200 * (is_wrong & (p_wrong > 0.5)).sum() / (is_wrong.sum() + (p_wrong > 0.5).sum())
    return scores


def metrics_on_test(probabilities: np.ndarray, data: Problem) -> dict[str, float]:
    truth = data.test.labels
    return score_guesses(TEST, guesses_from(probabilities, truth), truth, [*data.train.classes, OTHER]).metrics


def in_points(metrics: dict[str, float]) -> dict[str, float]:
    return {"Accuracy": 100 * metrics["test/accuracy"], "ECE": 100 * metrics["test/ece"]}


def one_draw(scenario: Scenario | Photos, seed: int, extra: list[str], only_ours: bool) -> Scores:
    quiet = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.redirect_stdout(quiet),
        contextlib.redirect_stderr(quiet),
    ):
        args = [*scenario.arguments(Path(directory), seed), *(FROZEN if isinstance(scenario, Scenario) else []), *extra]
        args.append("--data.workers=0")  # Each core has a draw of its own.
        return compare([ours, *([] if only_ours else rivals_for(Problem(args)))], args)


def _cell(runs: list[dict[str, float]], column: str) -> str:
    values = [run[column] for run in runs if column in run]
    spread = f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 and column == "Accuracy" else ""
    return f"{np.mean(values):.1f}{spread}" if values else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("photos", type=Path, help="the folder that holds the five sets")
    parser.add_argument("--scenarios", nargs="+", default=[""], help="only those whose name contains one of these")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only_ours", action="store_true")
    options, extra = parser.parse_known_args()
    scenarios = photo_scenarios(options.photos) | {f"fashion {name}": each for name, each in SCENARIOS.items()}
    names = [name for name in scenarios if any(part in name for part in options.scenarios)]

    started = time.monotonic()
    print(f"| Scenario | Method | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 2)}|")
    draws = joblib.Parallel(n_jobs=-1, return_as="generator", batch_size=1)(
        joblib.delayed(one_draw)(scenarios[name], seed, extra, options.only_ours)
        for name, seed in itertools.product(names, options.seeds)
    )
    for name in names:
        results = list(itertools.islice(draws, len(options.seeds)))
        for place, title in enumerate(results[0]):
            cells = [_cell([draw[title] for draw in results], column) for column in COLUMNS]
            print(f"| {' | '.join(['' if place else name, title, *cells])} |", flush=True)
    print(f"\n{(time.monotonic() - started) / 60:.0f} minutes")


if __name__ == "__main__":
    main()
