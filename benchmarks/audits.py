"""Counts and accuracy with random and hand-picked labels, before and after an audit. Other arguments go to `fit`.

python -m benchmarks.audits PHOTOS

No run is told how its labels were picked. Audits are drawn as `review` draws them, and answered with the true classes.
A recipe never sees an answer about the pile, so each draw of labels is trained once and then corrected by each audit.
"""

import argparse
import contextlib
import copy
import io
import itertools
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from benchmarks.fitted import Problem
from benchmarks.photos import SETS, Photos
from pu_lightning.data.answers import with_answers
from pu_lightning.data.splits import Split
from pu_lightning.data.tickets import Ticket
from pu_lightning.heads import OTHER
from pu_lightning.recipes.correction.correct import correct
from pu_lightning.recipes.evidence import Evidence
from pu_lightning.recipes.frozen.judges import embed_rows
from pu_lightning.recipes.plan import NoLog
from pu_lightning.results.audit import Z_90
from pu_lightning.results.review.questions import Question, draw_audit, lines_of, usual_audit_size, write_questions
from pu_lightning.results.summary import summarise
from pu_lightning.run.building import build_recipe, quiet_libraries
from pu_lightning.run.directory import RunDirectory
from pu_lightning.run.planning import make_plan
from pu_lightning.run.reviewing import choose_next

PICKINGS = ["random", "clear", "one_sided"]
Figures = dict[str, float]


class Rounds(Problem):
    """One draw of labels, trained once."""

    def __init__(self, args: list[str], directory: Path, rare: bool) -> None:
        super().__init__([*args, "--data.random_labels=false"])
        if rare:
            in_pile = np.flatnonzero(self.train.in_pile & (self.truth == 0))
            kept = round((self.train.num_unlabeled - len(in_pile)) / 99)
            rows = np.delete(np.arange(len(self.truth)), np.random.default_rng(0).permutation(in_pile)[kept:])
            self.train, self.truth = self.train.take(rows), self.truth[rows]
        self.table, self.keys = directory / "answers.csv", self.cache.keys(self.train.images)
        self.settled, _ = make_plan(self.settings, self.train, self.cache)
        self.trained = build_recipe(self.settled, self.train, self.cache, RunDirectory(directory)).train(NoLog())
        self.uncorrected = self.accuracy(self.trained.evidence)
        self.vouched = summarise(self.trained.evidence, [], self.truth, [], random_labels=True)
        self.first, self.summary = self.corrected(self.train)

    def corrected(self, train: Split) -> tuple[Evidence, dict[str, Any]]:
        trained = self.trained
        classifier = replace(trained.classifier, network=copy.deepcopy(trained.classifier.network))
        evidence = copy.deepcopy(trained.evidence)
        evidence.answers = train.answers[evidence.rows]
        loader = replace(trained.loader, split=train)
        correct(replace(trained, classifier=classifier, evidence=evidence, loader=loader), self.settled)
        return evidence, summarise(evidence, [], self.truth, [], random_labels=False)

    def answered(self, questions: list[Question]) -> tuple[Evidence, dict[str, Any]]:
        rows, names = [question.row for question in questions], [*self.train.classes, OTHER]
        lines = lines_of(questions, self.train.images.ids(rows))
        for line, row in zip(lines, rows, strict=True):
            line[1] = names[self.truth[row]]
        write_questions(self.table, lines)
        return self.corrected(with_answers(self.train, [str(self.table)], self.cache)[0])

    def audit(self, size: int, name: str) -> list[Question]:
        pile, rows = self.first.table[self.first.in_pile], self.first.rows[self.first.in_pile]
        return draw_audit(rows, self.keys, pile["best_guess"], pile["best_guess_p"], size, len(rows), name)

    def without_audit(self) -> dict[str, list[Question]]:
        """Ways to choose which images get an answer."""
        pile = np.random.default_rng(self.settings.seed).permutation(self.first.rows[self.first.in_pile])
        is_garbage = self.truth[pile] == len(self.train.classes)
        return {
            "50 next": self.useful(50),
            "100 random": self.asking(pile[:100]),
            "50 of known classes": self.asking(pile[~is_garbage][:50]),
            "50 of garbage": self.asking(pile[is_garbage][:50]),
        }

    def useful(self, count: int) -> list[Question]:
        first, (classifier, loader) = self.first, (self.trained.classifier, self.trained.loader)
        places = choose_next(
            ~first.in_pile,
            first.table["best_guess_p"],
            lambda at: embed_rows(classifier, loader, first.rows[at]),
            count,
        )
        return self.asking(first.rows[places])

    def asking(self, rows: np.ndarray) -> list[Question]:
        return [Question(row, "next", Ticket(int(self.keys[row]))) for row in rows.tolist()]

    def accuracy(self, evidence: Evidence) -> float:
        """On the images of the pile that have no answer."""
        is_open = evidence.in_pile & (evidence.answers["class"] < 0)
        return 100 * (evidence.table["best_guess"] == self.truth[evidence.rows])[is_open].mean()


def score_counts(summary: dict[str, Any]) -> Figures:
    estimate, low, high = np.array([list(count.values()) for count in summary["unlabeled_counts"].values()]).T
    truth = np.array(list(summary["truth"]["unlabeled_counts"].values()))
    is_covered, known = (low <= truth) & (truth <= high), slice(len(summary["labels"]))
    figures = {"covered": 100 * is_covered.mean(), "error": 100 * np.abs(estimate[known] / truth[known] - 1).mean()}
    if (is_rare := truth < 0.015 * truth.sum()).any():
        figures["covered, classes under 1.5%"] = 100 * is_covered[is_rare].mean()
    if audit := summary["audit"]:
        figures["width, % of the audit's alone"] = 100 * (high - low).sum() / plain_widths(truth, audit["images"]).sum()
    return figures


def plain_widths(truth: np.ndarray, size: int) -> np.ndarray:
    """Of Wilson's intervals from a simple random sample, on average over such samples."""
    pile = truth.sum()
    shares = np.random.default_rng(0).multivariate_hypergeometric(truth, size, 1000) / size
    shrink = Z_90**2 / size * (1 - size / pile)
    return 2 * pile * (np.sqrt(shrink * shares * (1 - shares) + shrink**2 / 4) / (1 + shrink)).mean(axis=0)


def one_draw(args: list[str], cases: float, with_next: bool, rare: bool) -> list[Figures]:
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()), quiet_libraries():
        rounds = Rounds(args, Path(directory), rare)
        summary, classes = rounds.summary, len(rounds.summary["classes"])
        figures = {"accuracy, uncorrected": rounds.uncorrected, "accuracy": rounds.accuracy(rounds.first)}
        figures |= {"noticed": 100.0 * rounds.first.looks_picked, **score_counts(summary)}
        if rounds.settings.data.simulate.picking == "random":
            figures["covered, if vouched for"] = score_counts(rounds.vouched)["covered"]
        if with_next:
            for title, questions in rounds.without_audit().items():
                figures[f"accuracy, {title}"] = rounds.accuracy(rounds.answered(questions)[0])
        found = [figures]
        for index in range(math.ceil(cases / classes)):
            evidence, summary = rounds.answered(
                rounds.audit(usual_audit_size(classes), f"{rounds.settings.seed} {index}")
            )
            accuracy, said = rounds.accuracy(evidence), summary["audit"]["accuracy"]
            figures = {"accuracy": accuracy, "accuracy said": 100 * said["estimate"], **score_counts(summary)}
            figures["accuracy covered"] = 100.0 * (said["low"] <= accuracy / 100 <= said["high"])
            found.append({f"audited: {name}": value for name, value in figures.items()} | {"cases": classes})
        return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("photos", type=Path, help="the folder that holds the five sets")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--pickings", nargs="+", default=PICKINGS)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("--cases", type=int, default=500, help="classes × audits, for each set and way of picking")
    parser.add_argument("--known_share", type=float, default=0.6, help="of the classes. The rest are garbage")
    parser.add_argument("--labels_each", type=int, default=50)
    parser.add_argument("--next", action="store_true", help="also compare ways to choose answers outside an audit")
    parser.add_argument("--rare", action="store_true", help="thin the first class out to 1%% of the pile")
    options, extra = parser.parse_known_args()

    def job(name: str, picking: str, seed: int) -> Any:
        args = Photos(options.photos / name, options.known_share, options.labels_each, 0.25).arguments(Path(), seed)
        args += [f"--data.simulate.picking={picking}", "--data.workers=0", *extra]
        return joblib.delayed(one_draw)(args, options.cases / len(options.seeds), options.next, options.rare)

    cells = list(itertools.product(options.sets, options.pickings))
    jobs = (job(*cell, seed) for cell in cells for seed in options.seeds)
    draws = joblib.Parallel(n_jobs=-1, return_as="generator", batch_size=1)(jobs)
    for name, picking in cells:
        found = [figures for draw in itertools.islice(draws, len(options.seeds)) for figures in draw]
        print(f"{name}, {picking}")
        for title in dict.fromkeys(title for figures in found for title in figures):
            values = [figures[title] for figures in found if title in figures]
            print(f"  {title:<42} {sum(values) if title == 'cases' else np.mean(values):7.1f}", flush=True)


if __name__ == "__main__":
    main()
