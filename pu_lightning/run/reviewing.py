"""Chooses what to ask about a finished run, and writes the table and the page."""

import itertools
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pu_lightning.data.tickets import Ticket
from pu_lightning.errors import require
from pu_lightning.heads import OTHER
from pu_lightning.model.classifier import Classifier, best_device
from pu_lightning.recipes.correction.teacher import neighbourhoods, projected
from pu_lightning.recipes.frozen.judges import embed_rows
from pu_lightning.recipes.frozen.pseudo_labels import Mixture
from pu_lightning.results.audit import FEWEST_AUDITED, expected_widths
from pu_lightning.results.pages import picture_of
from pu_lightning.results.review.next_images import most_useful
from pu_lightning.results.review.page import PICTURE_SIDE, is_a_review_page, write_page
from pu_lightning.results.review.questions import (
    MAX_QUESTIONS,
    Question,
    draw_audit,
    holds_only_questions,
    lines_of,
    usual_audit_size,
    write_questions,
)
from pu_lightning.results.suspects import SUSPECT
from pu_lightning.run.finished import FinishedRun
from pu_lightning.terminal import shown

USUAL_NEXT, MOST_USUAL_SUSPECTS = 30, 50
_CANDIDATES, _KNOWN_ROWS = 2500, 1500  # Choosing costs the square of the first for each image chosen.
_LEAST_ERROR_RATE = 0.1  # A model that no audit has checked is too sure of itself.


@dataclass(frozen=True)
class Review:
    table: Path
    page: Path
    description: str  # What was asked, what the audit should gain, and the command that takes the answers.


def check_review(table: Path, sizes: list[int | None]) -> None:
    """What can be refused before any image is read."""
    require(table.suffix.lower() == ".csv", f"{table} is no CSV file. Give --output a name such as answers.csv.")
    require(min(size or 0 for size in sizes) >= 0, "--audit, --next and --suspects cannot be negative.")
    require(sum(filter(None, sizes)) <= MAX_QUESTIONS, f"A review holds up to {MAX_QUESTIONS:,} images. Ask for fewer.")
    for path, is_own in [(table, holds_only_questions), (table.with_suffix(".html"), is_a_review_page)]:
        is_free = not path.exists() or (path.is_file() and (path.stat().st_size == 0 or is_own(path)))
        require(is_free, f"{path} exists, and is not as `review` wrote it. Give --output another name.")


def review(run: FinishedRun, table: Path, audit: int | None, next: int | None, suspects: int | None) -> Review:
    """The audit comes first, as it is what a reviewer who stops early should have done."""
    classifier, pile, page = Classifier.load(run.run.path), run.pile, table.with_suffix(".html")
    unanswered = pile[~pile["is_answered"]]
    size = usual_audit_size(len(classifier.classes)) if audit is None else audit
    name = f"{run.run.record()['id']} {table.absolute()}"  # Asking again gives the same page, which keeps its progress.
    columns = (unanswered["row"], run.keys, unanswered["guess"], unanswered["confidence"])
    questions = draw_audit(*columns, size, int(run.split.in_pile.sum()), name)
    questions += _suspects(run, suspects)
    questions += _next(run, classifier, questions, USUAL_NEXT if next is None else next)
    require(questions, "There is nothing to ask: no unanswered image and no suspect. Try --suspects 20.")

    images, rows = run.split.images, [question.row for question in questions]
    lines = lines_of(questions, images.ids(rows))
    pictures = [picture_of(images, row, classifier.preprocessing, PICTURE_SIDE) for row in rows]
    write_page(page, table, lines, pictures, [*classifier.known_classes, OTHER])
    write_questions(table, lines)
    return Review(table, page, _describe(run, questions, table, page))


def _suspects(run: FinishedRun, count: int | None) -> list[Question]:
    answered = set(run.predictions["row"][run.predictions["is_answered"]].tolist())
    found = (
        Question(row, "suspect", Ticket(int(run.keys[row])), label)
        for row, label, p_wrong in run.suspects()
        if row not in answered and (count is not None or p_wrong >= SUSPECT)
    )
    return list(itertools.islice(found, MOST_USUAL_SUSPECTS if count is None else count))


def _next(run: FinishedRun, classifier: Classifier, asked: list[Question], count: int) -> list[Question]:
    rows, predictions = run.predictions["row"], run.predictions
    is_known = ~predictions["in_pile"] | predictions["is_answered"] | np.isin(rows, [each.row for each in asked])

    def features_at(places: np.ndarray) -> Tensor:
        sample, device = run.split.take(rows[places]), best_device()
        loader = run.cache.open_sample(sample, classifier.preprocessing, device, classifier.to(device))
        return embed_rows(classifier, loader, np.arange(len(places)))

    chosen = rows[choose_next(is_known, predictions["confidence"], features_at, count)]
    return [Question(row, "next", Ticket(int(run.keys[row]))) for row in chosen.tolist()]


def choose_next(
    is_known: np.ndarray, confidence: np.ndarray, features_at: Callable[[np.ndarray], Tensor], count: int
) -> np.ndarray:
    """The most useful places to label, among a sample of those whose class is not known."""
    if not count or is_known.all():
        return np.zeros(0, int)
    known, unknown = (np.random.default_rng(0).permutation(np.flatnonzero(kind)) for kind in (is_known, ~is_known))
    places = np.sort(np.concatenate([known[:_KNOWN_ROWS], unknown[: max(_CANDIDATES, count)]]))
    points = neighbourhoods(Mixture(projected(features_at(places)), num_labels=0).graph)
    doubt = torch.tensor(1 - confidence[places]).to(points)
    return places[most_useful(points, torch.tensor(is_known[places], device=points.device), doubt, count)]


def _describe(run: FinishedRun, questions: list[Question], table: Path, page: Path) -> str:
    audit, suspects, next = (sum(each.reason == kind for each in questions) for kind in ("audit", "suspect", "next"))
    return "\n".join(
        [
            f"Asking about {len(questions):,} images: {audit:,} in a random audit, {suspects:,} suspect labels, "
            f"and {next:,} that are the most useful to label next.",
            *_promise(run, audit),
            f"Open {page} in a browser and save {table.name} from it, or fill in the column 'label' of {table}. Then:",
            f"  {_next_round(run, table)}",
        ]
    )


def _next_round(run: FinishedRun, table: Path) -> str:
    data, run_dir = run.settings.data, shown(run.run.next_round())
    if data.objects:
        return f"pu_lightning.fit(..., run_dir={run_dir!r}, answers={[*data.answer_files, str(table)]})"
    options = ["--config", shown(run.run.config), "--data.answers+", str(table)]
    if OTHER not in run.summary["classes"] and not len(run.pile):  # A suspect may turn out to be of no class.
        options += ["--model.garbage", "auto"]
    return shlex.join(["python", "-m", "pu_lightning", "fit", *options, "--run_dir", run_dir])


def _promise(run: FinishedRun, asked: int) -> list[str]:
    counts, earlier = run.summary["unlabeled_counts"], run.summary.get("audit")
    audited = asked + (earlier["images"] if earlier else 0)
    if not (counts and asked and audited >= FEWEST_AUDITED):
        return []
    doubt = max(1 - run.pile["confidence"].mean(), _LEAST_ERROR_RATE)
    error_rate = max(1 - earlier["accuracy"]["estimate"], doubt / 2) if earlier else doubt
    estimates, low, high = np.array([list(count.values()) for count in counts.values()]).T
    now, then = (high - low).mean(), expected_widths(estimates, error_rate, audited).mean()
    if then >= now:
        return [f"The audit checks the counts, but should leave their intervals {now:,.0f} images wide on average."]
    return [f"The audit should narrow the intervals from {now:,.0f} images to about {then:,.0f}, on average."]
