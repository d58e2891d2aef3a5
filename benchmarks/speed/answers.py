"""How long users wait for a frozen fit, and for predictions."""

import csv
import sys
from pathlib import Path

import numpy as np

from benchmarks.speed.commands import (
    Timed,
    command,
    fit,
    fit_from_python,
    from_python,
    plain,
    row,
    with_test_accuracy,
)
from benchmarks.speed.inputs import class_of, write_jpegs, write_pairs, write_pile
from benchmarks.speed.plain_loops import HAS_BF16
from pu_lightning.recipes.defaults import DEFAULT_BACKBONE
from pu_lightning.results.review.questions import write_questions

LARGE = 5000
HALVES = [False, True][: 1 + HAS_BF16]  # The rival runs as people write it, and again with autocast to bf16.


def _with_accuracy(run: Timed, table: Path) -> Timed:
    with table.open(newline="") as file:
        pile = [line for line in csv.DictReader(file) if "unlabeled" in line["id"]]
    return run._replace(accuracy=np.mean([line["prediction"] == class_of(line["id"]) for line in pile]))


def folder_to_predictions(photos: Path, root: Path) -> None:
    """With 25 labels a class and no garbage, which is all that the rival can do."""
    for name, count in [("flowers5", 500), ("bloodcells", LARGE)]:
        source, run_dir = write_pile(photos / name, root / name, count, labels_each=25), root / f"cold {name}"
        work = {"source": source, "backbone": DEFAULT_BACKBONE, "size": 224, "output": root / "rival.csv"}
        rivals = [_with_accuracy(plain("frozen_with_sklearn", half=half, **work), work["output"]) for half in HALVES]
        ours = _with_accuracy(fit(source, run_dir, root / "cache"), run_dir / "predictions.csv")
        in_python = fit_from_python(source, root / f"python {name}", root / "other cache") if count < LARGE else ""
        row(f"A folder of {count:,} ({name}) to predictions", rivals, ours, in_python)


def second_round(photos: Path, root: Path) -> None:
    for kind, known_share in [("with", 0.6), ("without", 1)]:
        source = write_pile(photos / "bloodcells", root / f"{kind} garbage", LARGE, 50, known_share)
        first, table = root / f"first {kind}", root / f"{kind}.csv"
        fit(source, first, root / "cache")
        row(f"`review` of {LARGE:,} images, {kind} garbage", [], command("review", first, "--output", table))
        with table.open(newline="", encoding="utf-8-sig") as file:
            lines = list(csv.reader(file))[1:]
        write_questions(table, [[id, class_of(id), *rest] for id, _, *rest in lines])
        ours = fit(source, root / f"second {kind}", root / "cache", f"--data.answers={table}")
        in_python = fit_from_python(source, root / f"python {kind}", root / "cache", answers=str(table))
        row(f"The second round, {kind} garbage", [], ours, in_python)


def predicting(photos: Path, root: Path) -> None:
    labeled = write_pile(photos / "flowers5", root / "few", 50, labels_each=10)
    for size, count, file_size in [(112, 1000, (500, 375)), (112, 200, (4000, 3000)), (224, 200, (4000, 3000))]:
        source, run_dir = write_jpegs(root / f"{size} {count}", count, file_size, looks=10), root / f"{size} px"
        fit(labeled, run_dir, root / "cache", f"--data.image_size={size}")
        rivals = [
            plain("predict_with_timm", source=source, backbone=DEFAULT_BACKBONE, size=size, half=half)
            for half in HALVES
        ]
        ours = command("predict", run_dir, source, "--output", source.with_name("new.csv"))
        in_python = from_python(f"pu_lightning.load({str(run_dir)!r}).predict({str(source)!r})")
        work = f"`predict` at {size} px, on {count:,} JPEGs of {file_size[0]} × {file_size[1]}"
        row(work, rivals, ours, in_python)


def many_classes(photos: Path, root: Path, earlier: str | None) -> None:
    def fit_stored(source: Path, python: str) -> Timed:
        """Pixels are their own features, so there is next to nothing to embed."""
        options = ["--model.backbone=pixels", "--model.frozen=true", "--data.image_size=16"]
        run_dir = root / f"{source.name} {python == sys.executable}"
        return with_test_accuracy(fit(source, run_dir, root / "pairs", *options, python=python), run_dir)

    for name, classes in [("eurosat", 100), ("caltech101", 1000)]:
        source = write_pairs(photos / name, photos / "cifar10n", root / f"{classes} classes", classes)
        rivals = [fit_stored(source, earlier)] if earlier else []
        row(f"A frozen fit on 20,000 rows of {classes:,} classes", rivals, fit_stored(source, sys.executable))
