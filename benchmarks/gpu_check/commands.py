"""Each recipe through each command."""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.gpu_check.running import DIGITS, ON_GPU, command, fit, side_by_side
from benchmarks.speed.inputs import write_jpegs

UNTRAINED = ["--model.pretrained=false", "--model.backbone"]
SHORT = f"--trainer.max_steps={200 if ON_GPU else 5}"
LARGEST_DIFFERENCE = 0.05 if ON_GPU else 1e-4  # In a probability. Half precision rounds by the shape of a batch.
WITH_EVERY_COMMAND = ("from scratch", "frozen") if ON_GPU else ("frozen",)


def runs_on(photos: Path) -> dict[str, list[str]]:
    on_photos = [f"--data.source={photos}", "--data.image_size=64", SHORT, *UNTRAINED]
    runs = {
        "from scratch": [*DIGITS, SHORT],
        "frozen": [*DIGITS, SHORT, "--model.frozen=true", *UNTRAINED, "small_convnet"],
        "no cache": [*on_photos, "resnet18" if ON_GPU else "small_convnet", "--data.cache=false"],
    }
    if ON_GPU:
        runs["standard head"] = [*runs["from scratch"], "--model.head=StandardSoftmax"]
        runs["linear probe"] = [*DIGITS, "--model.frozen=linear", "--model.backbone=pixels"]
        runs["frozen transformer"] = [*on_photos, "vit_tiny_patch16_224", "--model.frozen=true"]
        runs["NCCL on one card"] = [*on_photos, "resnet18", "--trainer.strategy=ddp"]
    if torch.cuda.device_count() > 1:
        runs["NCCL on two cards"] = [*on_photos, "resnet18", "--trainer.devices=2", "--data.batch_size=16"]
        runs["frozen on two cards"] = [*runs["frozen transformer"], "--trainer.devices=2"]
    return runs


def read_probabilities(path: Path) -> dict[str, np.ndarray]:
    with path.open(newline="", encoding="utf-8") as file:
        rows = csv.DictReader(file)
        return {row["id"]: np.array([float(row[name]) for name in row if name[:2] == "p_"]) for row in rows}


def try_commands(run_dir: Path, args: list[str]) -> float:
    """Returns how far `predict` is from the run's own predictions."""
    fit(run_dir, *args)
    source = "digits" if args[0] in DIGITS else args[0].removeprefix("--data.source=")
    devices = 2 if "--trainer.devices=2" in args else 1
    command("predict", run_dir, source, "--output", run_dir / "again.csv", f"--devices={devices}")
    if run_dir.name in WITH_EVERY_COMMAND:
        answers = run_dir / "answers.csv"
        for name in ("status", "test", "export"):
            command(name, run_dir)
        command("sort", run_dir, "--output", run_dir / "sorted")
        command("review", run_dir, "--output", answers)
        answers.write_text(answers.read_text().replace(",,audit", ",(other),audit"))  # Any will do to run the code.
        fit(Path(f"{run_dir} with answers"), *args, f"--data.answers={answers}")
        fit(Path(f"{run_dir} as a teacher"), *DIGITS, SHORT, f"--model.teacher={run_dir}")
    own, again = (read_probabilities(run_dir / file) for file in ("predictions.csv", "again.csv"))
    return max(np.abs(own[id] - again[id]).max() for id in own.keys() & again.keys())


def main() -> None:
    print("| Run | Commands | `predict` differs by |\n|---|---|---|")
    has_failed = False
    with tempfile.TemporaryDirectory() as directory:
        runs = runs_on(write_jpegs(Path(directory), 1000 if ON_GPU else 100, (160, 120)))
        for name, difference in side_by_side(try_commands, runs, Path(directory)):
            has_failed |= difference is None or difference > LARGEST_DIFFERENCE
            more = ", status, test, export, sort, review, a second round, a student" * (name in WITH_EVERY_COMMAND)
            print(f"| {name} | fit, predict{more} | {'FAILED' if difference is None else f'{difference:.1g}'} |")
    sys.exit(bool(has_failed))


if __name__ == "__main__":
    main()
