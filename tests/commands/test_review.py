import re
import shlex
import shutil

import pytest

import pu_lightning
from pu_lightning import cli
from tests.helpers import (
    HOSTILE,
    ROOT,
    error_of,
    fill_in,
    fit_args,
    pet_in,
    read_csv,
    run_fit,
    weights,
    write_images,
    write_pets,
)

PIXELS = ["--model.frozen", "true", "--model.backbone", "pixels"]


def fit(run_dir, source, *args):
    return run_fit(run_dir, *args, source=source, model=PIXELS, steps=60)


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """With one dog among the cats."""
    root = tmp_path_factory.mktemp("review")
    source = write_pets(root / "pets", labeled=15, unlabeled=20)
    (source / "dog/0.png").rename(source / "cat/stray.png")
    fit(root / "day1", source)
    return root


def answer_for(id):
    return "dog" if "stray" in id else pet_in(id)


def open_page(browser, path):
    page, problems = browser.new_page(), []
    page.on("request", lambda request: re.match("data:|blob:", request.url) or problems.append(request.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.goto(path.as_uri())
    return page, problems


def save(page, path):
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == path.name
    download.value.save_as(path)


def test_the_loop_in_a_browser(browser, pets, tmp_path, capsys):
    table, before = tmp_path / "answers.csv", {path: path.read_bytes() for path in pets.rglob("*.png")}
    assert cli.main(["review", str(pets / "day1"), "--output", str(table), "--audit", "20", "--next", "3"]) == 0
    printed, asked = capsys.readouterr().out, read_csv(table)
    assert "The audit should narrow the intervals" in printed
    assert [line["reason"] for line in asked] == ["audit"] * 20 + ["suspect"] + ["next"] * 3
    assert len({line["id"] for line in asked}) == 24
    assert {line["label"] for line in asked} == {""}

    page, problems = open_page(browser, table.with_suffix(".html"))
    assert page.evaluate("document.images[0].naturalWidth") == 16
    assert page.locator(".chosen").count() == 0  # An audit shows no guess.
    keys = {"cat": "1", "dog": "2", "(other)": "0"}
    for at, line in enumerate(asked):
        assert page.inner_text("#name") == line["id"]
        if at == 3:  # A slip.
            page.keyboard.press(keys[next(name for name in keys if name != answer_for(line["id"]))])
            page.keyboard.press("Backspace")
        page.keyboard.press("Space" if at == 23 else keys[answer_for(line["id"])])
        if at == 10:
            page.reload()
            assert page.inner_text("#count") == "11 of 24 answered"
    save(page, table)
    assert set(problems) == {page.url}
    assert read_csv(table) == [line | {"label": answer_for(line["id"])} for line in asked[:23]] + asked[23:]

    command = shlex.split(printed.splitlines()[-1])[3:]
    assert command[-1] == str(pets / "day2")
    assert cli.main([*command[:-1], str(tmp_path / "day2")]) == 0
    assert "Answers: 23, of which 20 are a random audit and 1 correct a label" in capsys.readouterr().out
    predicted = {line["id"]: line for line in read_csv(tmp_path / "day2/predictions.csv")}
    assert all(line["best_guess"] == answer_for(id) for id, line in predicted.items())
    assert (predicted["cat/stray.png"]["given_label"], predicted["cat/stray.png"]["answer"]) == ("dog", "dog")
    assert {path: path.read_bytes() for path in pets.rglob("*.png")} == before

    rounds = pu_lightning.status(pets / "day1", tmp_path / "day2")
    assert re.search(
        r"audited accuracy +100% \(\d+% to 100%\)\n +intervals rest on +nothing +audit\n +cat +\d+ \(", rounds
    )

    again = pu_lightning.review(tmp_path / "day2", tmp_path / "more.csv", audit=100, suspects=100)
    assert not {line["id"] for line in read_csv(again.table)} & {line["id"] for line in asked[:23]}
    fill_in(again.table, answer_for)
    assert cli.main([*shlex.split(again.description.splitlines()[-1])[3:]]) == 0
    counts = fit(tmp_path / "day3", pets / "pets", f"--data.answers=[{table}, {again.table}]")["unlabeled_counts"]
    assert list(counts.values()) == [{"estimate": 20, "low": 20, "high": 20}] * 3  # Every image has been answered.


def test_many_classes_are_searched_and_names_stay_text(browser, tmp_path):
    names = [f"kind {index}" for index in range(40)] + [HOSTILE, '=SUM(1,"2")', "<!--"]
    paths = [f"{name}/{index}.png" for name in names for index in range(2)] + [
        f"unlabeled/{name}.png" for name in names[-4:]
    ]
    fit(tmp_path / "run", source := write_images(tmp_path / "images", *paths))
    review = pu_lightning.review(tmp_path / "run", tmp_path / "answers.csv", suspects=0)
    (page, problems), given = open_page(browser, review.page), {}
    for typed, name in [("kind 3", "kind 3"), ("onerror", HOSTILE), ("sum", names[-2]), ("oth", "(other)")]:
        given[page.inner_text("#name")] = name
        page.keyboard.type(typed)
        assert page.inner_text(".chosen").endswith(name)
        page.keyboard.press("Enter")
    assert (page.title(), page.locator("script").count(), page.locator("[onerror]").count()) == (
        "answers.csv · pu_lightning",
        1,
        0,
    )
    save(page, review.table)
    assert set(problems) == {page.url}
    assert not any(cell.startswith("=") for line in read_csv(review.table) for cell in line.values())
    fit(tmp_path / "next", source, "--data.answers", review.table)
    answered = {line["id"]: line["answer"].lstrip("'") for line in read_csv(tmp_path / "next/predictions.csv")}
    assert {id: name for id, name in answered.items() if name} == given


def test_no_ones_work_is_replaced_or_ignored(pets, tmp_path, capsys):
    table, command = tmp_path / "a.csv", ["review", pets / "day1", "--output", tmp_path / "a.csv"]
    first = read_csv(pu_lightning.review(pets / "day1", table).table)
    assert read_csv(pu_lightning.review(pets / "day1", table).table) == first  # So the page keeps its progress.
    fill_in(table, answer_for)
    assert "not as `review` wrote it" in error_of(command, capsys)
    fit(tmp_path / "run", pets / "pets", "--data.answers", table)
    fill_in(table, lambda _: "cat")
    again = fit_args(tmp_path / "run", "--data.answers", table, source=pets / "pets", model=PIXELS, steps=60)
    assert "The answers or labels have changed" in error_of(again, capsys)
    table.unlink()
    table.with_suffix(".html").write_text("mine")
    assert "a.html exists" in error_of(command, capsys)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--output", "a.xlsx"], "no CSV file"),
        (["--audit", "-1"], "cannot be negative"),
        (["--next", "5001"], "up to 5,000"),
        (["--audit", "0", "--next", "0", "--suspects", "0"], "nothing to ask"),
    ],
)
def test_bad_options(pets, tmp_path, capsys, args, message):
    assert message in error_of(["review", pets / "day1", "--output", tmp_path / "a.csv", *args], capsys)
    assert not any(tmp_path.iterdir())


def test_a_run_knows_its_images_when_they_move_and_when_they_change(pets, tmp_path, capsys):
    moved = shutil.copytree(pets / "pets", tmp_path / "moved")
    table = pu_lightning.review(pets / "day1", moved / "labels.csv", source=moved).table
    assert fit(tmp_path / "run", moved)["labels"] == {"cat": 16, "dog": 14}  # It was not taken for a table of labels.
    shutil.copy(moved / "cat/1.png", moved / "unlabeled/dog1.png")
    assert "images have changed" in error_of(["review", pets / "day1", "--output", table, "--source", moved], capsys)


def test_a_suspect_may_be_of_no_class_where_there_was_no_pile(tmp_path):
    source = write_images(write_pets(tmp_path / "pets", unlabeled=0), "cat/x.png", "cat/y.png")
    fit(tmp_path / "day1", source)
    review = pu_lightning.review(tmp_path / "day1", tmp_path / "a.csv", suspects=14)
    fill_in(review.table, lambda id: "(other)" if id[4] in "xy" else pet_in(id))
    assert cli.main(shlex.split(review.description.splitlines()[-1])[3:]) == 0
    assert pu_lightning.load(tmp_path / "day2").classes == ["cat", "dog", "(other)"]


def test_other_is_a_label_in_folders(tmp_path, capsys):
    source = write_images(write_pets(tmp_path / "pets"), *(f"(other)/leaf{index}.png" for index in range(5)))
    summary = fit(tmp_path / "run", source)
    assert (summary["classes"], summary["negatives"]) == (["cat", "dog", "(other)"], 5)
    assert summary["unlabeled_counts"]["(other)"]["estimate"] == pytest.approx(8, abs=1.5)
    assert {line["given_label"] for line in read_csv(tmp_path / "run/predictions.csv")} == {*summary["classes"], ""}
    closed = fit_args(tmp_path / "closed", "--model.garbage", "false", source=source, model=PIXELS)
    assert "known to be (other)" in error_of(closed, capsys)


def test_the_walk_through(tmp_path, monkeypatch):
    """As written, but for the backbone, which would need a download."""
    monkeypatch.chdir(tmp_path)
    write_pets(tmp_path / "photos", labeled=15, unlabeled=50)
    write_images(tmp_path / "new_photos", "cat.png")
    commands = re.findall(r"^python -m pu_lightning (.*)", (ROOT / "docs/walkthrough.md").read_text(), re.MULTILINE)
    for name, *args in (shlex.split(command, comments=True) for command in commands):
        assert cli.main([name, *args, *(PIXELS if name == "fit" else [])]) == 0
        if name == "review":
            fill_in(tmp_path / "answers.csv", pet_in)
    assert len(list(tmp_path.glob("sorted/cat/cat*.png"))) == 50


def test_an_audit_that_taught_the_teacher_does_not_check_its_student(pets, tmp_path):
    table = fill_in(pu_lightning.review(pets / "day1", tmp_path / "a.csv", audit=20, next=0, suspects=0).table, pet_in)
    assert fit(tmp_path / "teacher", pets / "pets", "--data.answers", table)["audit"]["images"] == 20
    options = ["--data.answers", table, "--model.teacher", tmp_path / "teacher/model"]
    student = run_fit(tmp_path / "student", *options, source=pets / "pets")
    assert (student["audit"], student["answers"]) == (None, 20)
    assert any("cannot check its student" in warning for warning in student["warnings"])


def test_past_the_limit_of_classes_an_audit_still_counts(pets, tmp_path, monkeypatch):
    monkeypatch.setattr("pu_lightning.recipes.correction.correct.MAX_CLASSES", 1)
    table = fill_in(pu_lightning.review(pets / "day1", tmp_path / "a.csv", audit=30, next=0, suspects=0).table, pet_in)
    summary = fit(tmp_path / "run", pets / "pets", "--data.answers", table)
    assert weights(tmp_path / "run") == weights(pets / "day1")
    assert summary["intervals_rest_on"] == "audit"
    assert all(15 < count["low"] <= 20 <= count["high"] < 25 for count in summary["unlabeled_counts"].values())
