"""Reads the files that `review` wrote and people filled in, and matches their rows to the images."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pu_lightning.data.cache import Cache
from pu_lightning.data.sources.exports import read_sheets
from pu_lightning.data.sources.labels import cell_text, find_column, label_name
from pu_lightning.data.splits import Split
from pu_lightning.data.tickets import Draw, Ticket
from pu_lightning.errors import UserError, require, suggest
from pu_lightning.heads import OTHER, UNLABELED

_CANNOT_TELL = re.compile(r"\?+|[-–—]|n/?a|skip(ped)?|unsure|unknown", re.IGNORECASE)  # noqa: RUF001


class _Line(NamedTuple):
    where: str
    row: int | None  # None if its image has gone.
    answer: int  # A class, or UNLABELED for a blank.
    draw: Draw | None


def with_answers(train: Split, paths: Sequence[str], cache: Cache) -> tuple[Split, str]:
    """Also a note on what was read. Of two files that answer for one image, the later counts."""
    keys, lines, by_key = cache.keys(train.images), list[_Line](), dict[int, int]()
    for path in paths:
        own = list(_read(Path(path), train, keys))
        answered = _without_contradictions(own, keys)
        require(answered, f"No row of {path} has an answer. Fill in its column 'label', or put the page's CSV there.")
        if changed := sum(by_key.get(key, answer) != answer for key, answer in answered.items()):
            cache.warnings.add(f"{path} changes {changed:,} answers of an earlier file. The later ones count.")
        lines, by_key = lines + own, by_key | answered
    if gone := sum(line.row is None and line.answer != UNLABELED for line in lines):
        cache.warnings.add(f"{gone:,} answers are about images that have since been changed or removed.")

    labels, answers = train.labels.copy(), train.answers.copy()
    rows = np.flatnonzero(np.isin(keys, np.array(list(by_key), np.uint64)))  # Copies get the same answer.
    answers["class"][rows] = classes = np.array([by_key[key] for key in keys[rows].tolist()])
    # An answer corrects a label. In the pile it does not become one, as it says nothing of how people pick.
    had_label, is_other = ~train.in_pile[rows], classes == len(train.classes)
    labels[rows] = np.where(had_label & ~is_other, classes, UNLABELED)
    answers["is_negative"][rows] = had_label & is_other
    _weigh_audits(lines, answers, train.in_pile)

    audited = np.count_nonzero((answers["audit_weight"] > 0) & (answers["class"] != UNLABELED))
    corrected = np.count_nonzero(had_label & (classes != train.labels_with_negatives[rows]))
    note = f"Answers: {len(by_key):,}, of which {audited:,} are a random audit and {corrected:,} correct a label"
    return replace(train, labels=labels, answers=answers), note


def without_audit_of(train: Split, seen: np.ndarray, cache: Cache) -> Split:
    """Images whose answer a teacher has `seen`, by their keys, can no longer test its student."""
    is_spent = (train.answers["audit_weight"] > 0) & np.isin(cache.keys(train.images), seen)
    if not is_spent.any():
        return train
    cache.warnings.add(
        f"The teacher has learned from {is_spent.sum():,} audited images, so they cannot check its student."
    )
    answers = train.answers.copy()
    answers["audit_weight"][is_spent] = 0
    return replace(train, answers=answers)


def _read(path: Path, train: Split, keys: np.ndarray) -> Iterator[_Line]:
    require(path.is_file(), f"There is no file {path}. Give --data.answers a file that `review` wrote.")
    sheets = [each for each in read_sheets(str(path), path.read_bytes()) if find_column(["id"], each.columns)]
    require(
        len(sheets) == 1 and find_column(["label"], sheets[0].columns),
        f"{path} must be one table, whose first row names the columns 'id' and 'label'. Put them back.",
    )
    sheet, blank = sheets[0], [None] * len(sheets[0].places)
    ids, labels, cells = (
        sheet.columns.get(find_column([name], sheet.columns) or "", blank) for name in ("id", "label", "ticket")
    )
    tickets = [Ticket.parse(cell, sheet.where(at)) if cell else None for at, cell in enumerate(cells)]
    with_ticket = np.flatnonzero(np.isin(keys, np.array([each.key for each in tickets if each], np.uint64)))
    require(
        len(with_ticket) or not any(tickets),
        f"{path} is about other images than these. Give --data.source as in the run that was reviewed.",
    )
    # Of an image's copies, the run keeps the first labeled one, or else the first.
    in_order = with_ticket[np.argsort(train.in_pile[with_ticket], kind="stable")][::-1]
    row_of_key = dict(zip(keys[in_order].tolist(), in_order.tolist(), strict=True))
    row_of_id = _Names([] if all(tickets) else train.images.ids(range(len(keys))))
    classes = _Names([*train.classes, OTHER])

    for at, (id, label, ticket) in enumerate(zip(ids, labels, tickets, strict=True)):
        answer, name = _class_named(label, classes, sheet.where(at)), cell_text(id) or ""
        if ticket:
            yield _Line(sheet.where(at), row_of_key.get(ticket.key), answer, ticket.draw)
        elif answer != UNLABELED:
            row = row_of_id.get(str(id), row_of_id.get(name))
            require(row is not None, f"{sheet.where(at)}: no image has the id '{name}'. Copy it from predictions.csv.")
            yield _Line(sheet.where(at), row, answer, None)


class _Names:
    """Finds a name as it comes back from a spreadsheet, which may capitalise it, or take 007 for a number."""

    def __init__(self, names: list[str]) -> None:
        self.names, self._exact = names, {name: place for place, name in enumerate(names)}
        self._alike = defaultdict(list)
        for place, name in enumerate(names):
            self._alike[_plain(name)].append(place)

    def get(self, name: str, default: int | None = None) -> int | None:
        alike = self._alike.get(_plain(name), [])
        return self._exact.get(name, alike[0] if len(alike) == 1 else default)


def _plain(name: str) -> str:
    plain = unicodedata.normalize("NFC", cell_text(name.removeprefix("'")) or "").casefold()
    return plain.lstrip("0") if plain.isdigit() and plain.strip("0") else plain


def _class_named(cell: object, classes: _Names, where: str) -> int:
    text = cell_text(cell) or ""
    found = classes.get(text, classes.get(f"({text})")) if text else UNLABELED
    if found is not None:
        return found
    if label_name(cell) is None or _CANNOT_TELL.fullmatch(text):
        return UNLABELED
    raise UserError(
        f"{where}: '{text}' is no class. {suggest(text, classes.names)} "
        f"Write a class or {OTHER}, or first give the source some labeled images of a new class."
    )


def _without_contradictions(lines: list[_Line], keys: np.ndarray) -> dict[int, int]:
    """The answers of one file, by their image's key."""
    first: dict[int, _Line] = {}
    for line in lines:
        if line.row is not None and line.answer != UNLABELED:
            earlier = first.setdefault(int(keys[line.row]), line)
            require(earlier.answer == line.answer, f"{earlier.where} and {line.where} disagree on one image. Keep one.")
    return {key: line.answer for key, line in first.items()}


def _weigh_audits(lines: list[_Line], answers: np.ndarray, in_pile: np.ndarray) -> None:
    """Each audit counts up to its last answer. Its weights have a mean of 1, so that larger audits count for more."""
    audits: dict[str, dict[Draw, int | None]] = defaultdict(dict)
    ends: dict[str, int] = defaultdict(int)
    for _, row, answer, draw in lines:
        if draw:
            audits[draw.audit][draw] = row = row if row is not None and in_pile[row] else None
            if row is not None and answer != UNLABELED:
                ends[draw.audit] = max(ends[draw.audit], draw.place)
    for audit, last in ends.items():
        rows = audits[audit]
        kept = {draw: row for draw, row in rows.items() if row is not None}
        weights = {draw: _weight(draw, last) for draw in rows if draw.place <= last}
        kept_weights = np.array([weight for draw, weight in weights.items() if draw in kept])
        audited = [kept[draw] for draw in weights if draw in kept]
        answers["audit_weight"][audited] = kept_weights / kept_weights.mean()
        # It does not speak for images added since, nor for those like the rows that were deleted from its file.
        still_there = next(iter(weights)).pile * kept_weights.sum() / sum(weights.values())
        answers["unaudited"][audited] = max(in_pile.sum() - still_there * len(weights) / last, 0)


def _weight(draw: Draw, drawn: int) -> float:
    """The odds against being among so many drawn: how many of the images left over this one stands for."""
    clock = -draw.pile * math.log1p(-min(drawn / draw.pile, 0.9))
    return 1 / math.expm1(clock / draw.one_in)
