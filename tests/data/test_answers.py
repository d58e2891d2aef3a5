"""Answers as people save them."""

import numpy as np
import openpyxl
import pytest

from pu_lightning import UserError
from pu_lightning.data.answers import with_answers
from pu_lightning.data.cache import Cache
from pu_lightning.data.images import ArrayImages, NamedImages
from pu_lightning.data.splits import Split
from pu_lightning.results.review.questions import draw_audit, lines_of, write_questions
from tests.helpers import read_csv, write_csv

CLASSES, SIZE = ["007", "=cat", "Éclair"], 200
NAMES = [*CLASSES, "(other)"]


def split(rows=range(SIZE)):
    """The first twenty images are labeled."""
    rows = np.array(rows)
    images = NamedImages(ArrayImages(np.column_stack([rows, rows]).astype(np.float32)), [f"{row:04}" for row in rows])
    return Split(images, np.where(rows < 20, rows % 3, -1), CLASSES)


def read(*paths, train=None):
    return with_answers(train or split(), list(map(str, paths)), Cache())[0]


@pytest.fixture
def asked(tmp_path):
    """The lines of an audit of 40, answered by their row's remainder."""
    train, rows, rng = split(), np.arange(20, SIZE), np.random.default_rng(0)
    questions = draw_audit(rows, Cache().keys(train.images), rows % 4, rng.random(len(rows)), 40, len(rows), "name")
    write_questions(tmp_path / "asked.csv", lines_of(questions, train.images.ids(each.row for each in questions)))
    return [line | {"label": NAMES[int(line["id"]) % 4]} for line in read_csv(tmp_path / "asked.csv")]


def as_excel_in_germany(path, lines):
    retyped = [line | {"id": int(line["id"]), "label": line["label"].lstrip("0").upper()} for line in lines]
    text = [";".join(map(str, cells)) for cells in [lines[0], *(line.values() for line in retyped)]]
    path.write_text("\r\n".join([*text, ";;;;"]), "utf-8-sig")
    return path


def as_workbook(path, lines):
    book = openpyxl.Workbook()
    for cells in [lines[0], *(line.values() for line in lines)]:
        book.active.append([f"'{cell}" if cell.startswith("=") else cell for cell in cells])
    book.create_sheet("notes").append(["done on Monday"])
    book.save(path.with_suffix(".xlsx"))
    return path.with_suffix(".xlsx")


def sorted_and_annotated(path, lines):
    changed = [{"Note": "", **line, "label": f" {line['label'].strip('()')} "} for line in lines]
    return write_csv(path, sorted(changed, key=lambda line: line["id"]))


@pytest.mark.parametrize("save", [as_excel_in_germany, as_workbook, sorted_and_annotated])
def test_a_spreadsheets_file_gives_the_clean_files_answers(tmp_path, asked, save):
    clean, saved = read(write_csv(tmp_path / "clean.csv", asked)).answers, read(save(tmp_path / "a.csv", asked)).answers
    rows = [int(line["id"]) for line in asked]
    assert clean["class"][rows].tolist() == [row % 4 for row in rows]
    assert np.flatnonzero(clean["audit_weight"]).tolist() == sorted(rows)
    assert np.array_equal(saved["class"], clean["class"])
    assert saved["audit_weight"] == pytest.approx(clean["audit_weight"])
    assert saved["unaudited"].max() < 0.01


def test_an_audit_ends_at_its_last_answer_and_keeps_what_was_skipped(tmp_path, asked):
    lines = [line | {"label": {3: "", 5: "?"}.get(at, line["label"] * (at < 25))} for at, line in enumerate(asked)]
    later = write_csv(tmp_path / "later.csv", [{"id": asked[35]["id"], "label": "007"}])  # That does not extend it.
    answers = read(write_csv(tmp_path / "a.csv", lines), later).answers[[int(line["id"]) for line in asked]]
    assert (answers["audit_weight"] > 0).tolist() == [True] * 25 + [False] * 15
    assert np.flatnonzero(answers["class"][:25] < 0).tolist() == [3, 5]


def test_two_people_may_share_an_audit_and_the_later_file_counts(tmp_path, asked):
    halves = [write_csv(tmp_path / f"{start}.csv", asked[start::2]) for start in (0, 1)]
    whole, shared = read(write_csv(tmp_path / "whole.csv", asked)).answers, read(*halves, halves[0]).answers
    assert shared["audit_weight"] == pytest.approx(whole["audit_weight"])
    assert read(halves[1]).answers["unaudited"].max() == pytest.approx(90)  # Half of its rows are gone.
    row = int(asked[0]["id"])
    later = write_csv(tmp_path / "later.csv", [{"id": row, "label": NAMES[(row + 1) % 4]}])
    assert read(*halves, later).answers["class"][row] == (row + 1) % 4


def test_answers_follow_their_images_and_an_audit_knows_that_the_pile_has_grown(tmp_path, asked):
    grown = split(range(SIZE + 50)[::-1])
    grown = Split(grown.images.images, grown.labels, CLASSES)  # Its ids are now row numbers.
    answers = read(write_csv(tmp_path / "a.csv", asked), train=grown).answers[::-1]
    assert all(answers["class"][int(line["id"])] == int(line["id"]) % 4 for line in asked)
    assert answers["unaudited"].max() == pytest.approx(50)


def test_answers_override_labels_but_add_none(tmp_path):
    lines = [{"id": id, "label": label} for id, label in [("0000", "=cat"), ("0001", "(other)"), ("0100", "007")]]
    train = read(write_csv(tmp_path / "a.csv", lines))
    assert train.labels[[0, 1, 100]].tolist() == [1, -1, -1]
    assert train.in_pile[[0, 1, 100]].tolist() == [False, False, True]
    assert not train.answers["audit_weight"].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: [lines[0] | {"label": "Eclairs"}], r"line 2: 'Eclairs' is no class\. The nearest are: Éclair"),
        (lambda lines: [line | {"label": ""} for line in lines], "has an answer"),
        (lambda lines: [{"id": "9999", "label": "007"}], "no image has the id '9999'"),
        (lambda lines: [{"file": "0100", "class": "007"}], "columns 'id' and 'label'"),
        (lambda lines: [lines[0] | {"ticket": "v1-12"}], "ticket 'v1-12' is damaged"),
        (lambda lines: [lines[0] | {"ticket": f"v1-{0:016}"}], "about other images"),
        (lambda lines: [lines[0] | {"label": name} for name in CLASSES], r"line 2 and .* line 3 disagree"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, asked, change, message):
    with pytest.raises(UserError, match=message):
        read(write_csv(tmp_path / "a.csv", change(asked)))
