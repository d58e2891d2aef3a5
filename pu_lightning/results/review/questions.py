"""The rows of a review's CSV file."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from pu_lightning.data.tickets import Draw, Ticket
from pu_lightning.results.tables import write_table
from pu_lightning.storage import digest

HEADER = ["id", "label", "reason", "given_label", "ticket"]
MAX_QUESTIONS = 5000  # The page holds all of their images.
_EVEN_SHARE = 0.5  # Of an audit's chances. A model's doubt is no guide to what it is confidently wrong about.
_LEAST_DOUBT = 0.05


class Question(NamedTuple):
    row: int
    reason: Literal["audit", "suspect", "next"]
    ticket: Ticket
    given_label: str = ""  # A suspect's. No other question may hint at an answer.


def usual_audit_size(num_classes: int) -> int:
    return min(max(100, 10 * num_classes), 1000)


def draw_audit(
    rows: np.ndarray, keys: np.ndarray, guesses: np.ndarray, confidence: np.ndarray, size: int, pile: int, name: str
) -> list[Question]:
    """Doubtful images and small classes are drawn more often, and in an order in which any beginning is a sample too.

    `rows` are the images without an answer, of a `pile` that counts copies too. The `name` seeds the draw.
    """
    interest = np.sqrt((1 - confidence + _LEAST_DOUBT) / np.sqrt(np.bincount(guesses)[guesses]))
    one_in = np.ceil(1 / (_EVEN_SHARE / max(len(rows), 1) + (1 - _EVEN_SHARE) * interest / interest.sum())).astype(int)
    audit = digest(name)[:8]
    drawn = np.argsort(np.random.default_rng(int(audit, 16)).exponential(one_in))[:size]
    return [
        Question(int(rows[at]), "audit", Ticket(int(keys[rows[at]]), Draw(audit, place, int(one_in[at]), pile)))
        for place, at in enumerate(drawn, start=1)
    ]


def lines_of(questions: Sequence[Question], ids: Sequence[str]) -> list[list[str]]:
    return [[id, "", each.reason, each.given_label, str(each.ticket)] for each, id in zip(questions, ids, strict=True)]


def write_questions(path: Path, lines: list[list[str]]) -> None:
    write_table(path, HEADER, lines)


def holds_only_questions(path: Path) -> bool:
    """Whether a file is as `review` left it, with none of anyone's work in it."""
    try:
        with path.open(newline="", encoding="utf-8") as file:
            header, *lines = csv.reader(file)
    except (UnicodeDecodeError, csv.Error, ValueError):
        return False
    return header == HEADER and all(len(line) == len(HEADER) and not line[1] for line in lines)
