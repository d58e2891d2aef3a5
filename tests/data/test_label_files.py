import csv
import io
import random
import re

import openpyxl
import pandas as pd
import pytest

from pu_lightning.data.sources.reading import read_for_training, read_source
from pu_lightning.data.sources.source import Choices
from pu_lightning.errors import UserError
from tests.helpers import labels_by_id, read_csv, run_fit, write_images, write_pets

FILES = ["img/a.jpg", "img/b.jpg", "img/é.jpg", "img/omitted.jpg"]
CLEAN = "image,label\nimg/a.jpg,cat\nimg/b.jpg,\nimg/é.jpg,dog\n"
EXPECTED = {"train": {"img/a.jpg": "cat", "img/b.jpg": None, "img/é.jpg": "dog", "img/omitted.jpg": None}}


def read(root, text, files=FILES, **choices):
    write_images(root / "photos", *files)
    (root / "photos/labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return labels_by_id(root / "photos", **choices)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace("image,label", " File Name ,LABEL"),
        CLEAN.replace("image,label", "img,fine_label"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("img/", ""),
        CLEAN.replace("img/", "C:\\Users\\me\\Photos\\img\\"),
        CLEAN.replace("é", "e\u0301").replace("a.jpg", "A.JPG"),
        CLEAN.replace("b.jpg,", "b.jpg,-1"),
        CLEAN + "./img/a.jpg,cat\n",
        "My labels\n" + CLEAN,
        CLEAN.replace(".jpg", ""),
        "My labels\n" + CLEAN.replace(".jpg", "").replace("img/", "").replace("image", "id"),
        CLEAN.replace("a.jpg", "a"),
        CLEAN.replace("cat", "['cat']"),
        CLEAN.replace("img/", "https://example.org/some%20bucket/").replace(".jpg", ".jpg?signature=1"),
        "image,cat,dog\nimg/a.jpg,1,0\nimg/b.jpg,0,0\nimg/é.jpg,0.0,1.0\n",
        "image,cat,dog\nimg/a.jpg,TRUE,FALSE\nimg/b.jpg,,\nimg/é.jpg,False,True\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "".join(f"{index - 1 if index else ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


@pytest.mark.parametrize("seed", range(15))
def test_any_names_survive_any_dialect(tmp_path, seed):
    rng, text = random.Random(seed), io.StringIO()
    names = [f"{index}{''.join(rng.choices('ab,;= ü' + chr(34), k=6))}x" for index in range(len(FILES))]
    csv.writer(text, delimiter=rng.choice(",;\t"), quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])).writerows(
        [("image", "label"), *zip(FILES, names, strict=True)]
    )
    assert read(tmp_path, text.getvalue()) == {"train": dict(zip(FILES, names, strict=True))}


def test_an_accent_in_either_form_is_one_class(tmp_path):
    assert len(set(read(tmp_path, "image,label\na.jpg,ché\nb.jpg,che\u0301\n", FILES[:2])["train"].values())) == 1


def test_numbers_keep_their_names(tmp_path):
    read(tmp_path, "image,label\na.jpg,1.00E+01\nb.jpg,2.0\né.jpg,0\n")
    assert read_source(str(tmp_path / "photos/labels.csv"))["train"].classes == ["0", "2", "10"]


def test_splits_come_from_a_column_or_from_folders(tmp_path):
    by_column = read(tmp_path / "a", "image,label,Split\na.jpg,cat,train\nb.jpg,dog,Test\n", FILES[:2])
    assert by_column == {"train": {"img/a.jpg": "cat"}, "test": {"img/b.jpg": "dog"}}
    by_folder = read(tmp_path / "b", "image,label\na.jpg,cat\nb.jpg,dog\n", ["train/a.jpg", "val/b.jpg", "val/c.jpg"])
    assert by_folder == {"train": {"train/a.jpg": "cat"}, "validation": {"val/b.jpg": "dog", "val/c.jpg": None}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "img/omitted.jpg,Cat\n", "'Cat' and 'cat' look like one class"),
        (CLEAN + "img/omitted.jpg,cat.\n", "'cat' and 'cat.' look like one class"),
        ("image,cat,dog,note\na.jpg,1,0,fine\n", "joined by commas, as in cat,dog"),
        (CLEAN + "img/gone.jpg,cat\n", "line 5: there is no image 'img/gone.jpg'"),
        (CLEAN + "elsewhere/img/b.jpg,cat\n", "line 5: there is no image"),
        (CLEAN + "img/a.jpg,dog\n", "line 5: img/a.jpg is 'dog', but 'cat' on line 2"),
        (CLEAN + "img/omitted.jpg,cat,black\n", "line 5 has more cells"),
        (CLEAN + 'img/omitted.jpg,"cat\n', "Check its quotes"),
        (CLEAN.replace(".jpg", ".doc"), "names none of the images"),
        (CLEAN.partition("\n")[2], "no single header"),
        (CLEAN.replace(".jpg", "").partition("\n")[2], "no single header"),
        ("image,kind,colour\nimg/a.jpg,cat,red\n", "any of kind, colour"),
        ("image\nimg/a.jpg\n", "no column of labels"),
    ],
)
def test_an_unclear_table_gets_a_message(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"could be x/a\.jpg, y/a\.jpg"):
        read(tmp_path, "image,label\na.jpg,cat\n", ["x/a.jpg", "y/a.jpg"])


def test_a_table_elsewhere_and_a_separate_pile_train(tmp_path):
    source, pile = write_images(tmp_path / "few", "a.png", "b.png", "c.png"), write_pets(tmp_path / "pile")
    (tmp_path / "mine.csv").write_text("file,class\na.png,3\nb.png,3\nc.png,26\n")
    summary = run_fit(tmp_path / "run", "--data.labels", tmp_path / "mine.csv", "--data.unlabeled", pile, source=source)
    assert summary["labels"] == {"3": 2, "26": 1}
    rows = read_csv(tmp_path / "run/predictions.csv")
    assert (len(rows), rows[3]["id"], rows[3]["given_label"]) == (39, "unlabeled:cat/0.png", "")
    with pytest.raises(UserError, match="overlap"):
        read_for_training(pile, Choices(), pile / "unlabeled")


def test_too_many_classes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("pu_lightning.data.sources.reading.MAX_CLASSES", 1)
    with pytest.raises(UserError, match="2 classes, over the limit"):
        read_for_training(write_pets(tmp_path), Choices())


@pytest.mark.parametrize(
    "value", ["NA", "?", "N/A", "#N/A", "nan", "NULL", "-", "None", "cat|dog", "cat dog", "cat|fox"]
)
def test_a_label_that_may_mean_none_or_several_is_asked_about(tmp_path, value):
    text = CLEAN.replace("b.jpg,", f"b.jpg,{value}")
    with pytest.raises(UserError, match=f"'{re.escape(value)}'.*--data.odd_labels"):
        read(tmp_path, text)
    assert read(tmp_path, text, odd_labels="unlabeled") == EXPECTED
    assert read(tmp_path, text, odd_labels="classes")["train"]["img/b.jpg"] == value


def test_a_row_with_two_ticks_is_asked_about_and_ticks_can_be_named(tmp_path):
    with pytest.raises(UserError, match=r"'cat\|dog'"):
        read(tmp_path, "image,cat,dog\na.jpg,1,1\n")
    text = "image,cat,dog,camera\na.jpg,1,0,x\né.jpg,0,1,y\n"
    assert read(tmp_path, text, label_column="cat,dog") == EXPECTED


def test_numbers_as_ids_are_not_confused_with_numbers_as_labels(tmp_path):
    found = read(tmp_path, "target,id\n1,0\n0,1\n1,2.0\n", ["000.png", "001.png", "002.png"])
    assert found == {"train": {"000.png": "1", "001.png": "0", "002.png": "1"}}


def write_table(path, rows):
    frame = pd.DataFrame(rows)
    writers = {
        ".csv": lambda: frame.to_csv(path),
        ".xlsx": lambda: frame.to_excel(path, startrow=2, startcol=1, index=False),
        ".jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        ".json": lambda: frame.to_json(path, orient="records"),
        ".parquet": lambda: frame.to_parquet(path),
    }
    writers[path.suffix]()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".json", ".parquet"])
@pytest.mark.parametrize("seed", range(8))
def test_any_table_in_any_format_gives_its_labels(tmp_path, seed, suffix):
    rng = random.Random(seed)
    files = [f"{rng.choice(['', 'a/', 'b c/d/'])}x{index}é.{rng.choice(['png', 'JPG'])}" for index in range(12)]
    classes = rng.choice([["cat", "big dog", "@1"], [0, 1, 10]])
    labels = {file: rng.choice([*classes, None]) for file in rng.sample(files, 10)} | {files[0]: classes[0]}
    spell = rng.choice([str, lambda file: file.rpartition("/")[2], lambda file: file.rpartition(".")[0]])
    image, label = rng.choice(["image", "file_name", "Photo"]), rng.choice(["label", "class", "Animal"])
    is_one_hot = rng.random() < 0.3
    rows = [
        {image: spell(file), **({str(name): int(name == own) for name in classes} if is_one_hot else {label: own})}
        for file, own in labels.items()
    ]
    write_table(write_images(tmp_path, *files) / f"labels{suffix}", rows)
    expected = {file: None if labels.get(file) is None else str(labels[file]) for file in files}
    assert labels_by_id(tmp_path) == {"train": expected}


def test_a_merged_cell_labels_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Pets"], ["image", "label"], [], ["a.png", "cat"], ["b.png"], ["c.png"], ["d.png", "dog"]]:
        book.active.append(row)
    for cells in ["A1:B1", "A2:A3", "B2:B3", "B4:B5", "F6:G9"]:
        book.active.merge_cells(cells)
    book.save(write_images(tmp_path, "a.png", "b.png", "c.png", "d.png") / "labels.xlsx")
    assert labels_by_id(tmp_path) == {"train": {"a.png": "cat", "b.png": "cat", "c.png": None, "d.png": "dog"}}


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.jsonl", "labels.json", "labels.parquet", "annotations.xml"])
@pytest.mark.parametrize("content", [b"", b"\x00\xff junk", b"[1, 2]", b'{"a": {"b": []}}'])
def test_a_damaged_table_gets_a_message(tmp_path, name, content):
    (write_images(tmp_path, *FILES) / name).write_bytes(content)
    with pytest.raises(UserError, match=name):
        labels_by_id(tmp_path, labels=str(tmp_path / name))


def test_a_table_beside_class_folders_that_may_be_about_something_else(tmp_path):
    write_images(tmp_path, "cat/a.png", "dog/b.png", "unlabeled/c.png")
    (tmp_path / "metadata.csv").write_text("file_name,camera\ncat/a.png,canon\ndog/b.png,canon\nunlabeled/c.png,fuji\n")
    with pytest.raises(UserError, match=r"folders cat, dog, or the column camera of metadata\.csv"):
        labels_by_id(tmp_path)
    assert list(labels_by_id(tmp_path, labels="folders")["train"].values()) == ["cat", "dog", None]
    assert list(labels_by_id(tmp_path, label_column="camera")["train"].values()) == ["canon", "canon", "fuji"]


def test_predictions_that_lie_in_the_source_are_no_labels(tmp_path):
    write_images(tmp_path, "pos/a.png", "unlabeled/c.png")
    for name in ("out.csv", "test.csv"):
        (tmp_path / name).write_text("id,prediction,confidence,p_pos\nunlabeled/c.png,pos,0.9,0.9\n")
    assert labels_by_id(tmp_path) == {"train": {"pos/a.png": "pos", "unlabeled/c.png": None}}
    assert read_source(tmp_path).notes == [
        "Labels: the names of the folders",
        "Ignored 2 other files: out.csv, test.csv",
    ]
