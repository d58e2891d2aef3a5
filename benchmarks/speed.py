"""Training, the frozen fit, decoding and prediction, each beside what people write without this package.

    python -m benchmarks.speed

The work is sized for the GPU if there is one. Other arguments are passed on to the `fit` that fine-tunes.
"""

import argparse
import json
import statistics
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import Measured, distinct_copy, measure
from benchmarks.plain_loops import ON_GPU, WARM_UP_STEPS, Work
from pu_lightning.data.sources.reading import read_source
from pu_lightning.results.curves import read_metrics

CONFIG = Path(__file__).parents[1] / "configs/fashion_open.yaml"

# Backbone, input size, batch, steps, number of files and their size.
CPU_WORK = [
    ("resnet18", 32, 512, 30, 8000, (32, 32)),
    ("resnet50", 224, 16, 20, 300, (500, 375)),
    ("regnety_002", 128, 64, 60, 1500, (1024, 768)),
    ("mobilenetv3_small_100", 160, 48, 60, 1500, (640, 480)),  # Nothing was tuned on this one.
]
GPU_WORK = [
    ("resnet18", 32, 512, 400, 25_000, (32, 32)),
    ("resnet50", 224, 256, 150, 10_000, (500, 375)),
    ("vit_small_patch16_224", 224, 256, 150, 10_000, (500, 375)),
    ("regnety_016", 128, 256, 150, 10_000, (1024, 768)),
]


def write_jpegs(root: Path, count: int, size: tuple[int, int]) -> Path:
    """Ten classes and a pile of four fifths of the images, as copies of a hundred files."""
    rng = np.random.default_rng(0)
    for index in range(100):
        coarse = rng.integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8)
        Image.fromarray(coarse).resize(size).save(root / f"{index}.jpg", quality=85)
    for index in range(count):
        folder = root / "images" / ("unlabeled" if index % 5 else str(index // 5 % 10))
        folder.mkdir(parents=True, exist_ok=True)
        distinct_copy(root / f"{index % 100}.jpg", folder / f"{index}.jpg")
    return root / "images"


def training_speed(run_dir: Path) -> float:
    """Without the steps before the first log."""
    logged = [step.get("train/images_per_second") for step in read_metrics(run_dir / "metrics.csv").values()]
    return statistics.harmonic_mean(list(filter(None, logged))[1:])


def prediction_speed(printed: str) -> float:
    return float(printed.split()[-2].strip("(").replace(",", ""))


def row(task: str, contender: str, measured: Measured | None, speed: float | None = None) -> None:
    command = f"{measured.seconds:.1f} s | {measured.gigabytes:.1f} GB" if measured else " | "
    print(f"| {task} | {contender} | {f'{speed:,.0f}' if speed else ''} | {command} |", flush=True)


def compare(work: Work, root: Path, extra: list[str]) -> None:
    def plain(task: str, contender: str, function: str, is_command: bool = True) -> None:
        measured = measure("benchmarks.plain_loops", function, json.dumps(asdict(work)))
        row(task, contender, measured if is_command else None, float(measured.output.split()[-1]))

    def fit(name: str, *args: str) -> Measured:
        options = [f"--data.source={work.source}", f"--data.image_size={work.size}", f"--data.cache_dir={root}/cache"]
        options += [f"--model.backbone={work.backbone}", "--model.pretrained=false", "--wandb.mode=offline"]
        options.append("--trainer.devices=1")
        return measure("pu_lightning", "fit", f"--run_dir={root / name}", *options, *args)

    plain(f"Train {work.backbone}, {work.size} px, batch {work.batch}", "the model alone", "train_alone", False)
    plain("", "plain Lightning", "train_with_lightning")
    plain("", "timm's loop", "train_with_timm")
    steps = [f"--trainer.max_steps={work.steps}", f"--trainer.log_every_n_steps={50 if ON_GPU else WARM_UP_STEPS}"]
    runs = {"cold cache": [], "warm cache": [], "no cache": ["--data.cache=false"]}
    if ON_GPU:
        runs |= {f"`compile` {mode}": [f"--trainer.compile={mode}"] for mode in ("true", "graph")}
    for name, more in runs.items():
        measured = fit(name, f"--data.batch_size={work.batch}", "--model.garbage=true", *steps, *more, *extra)
        row("", f"**fit**, {name}", measured, training_speed(root / name))
    plain("Frozen", "timm and scikit-learn", "frozen_with_sklearn")
    for cache in ("cold", "warm"):
        row("", f"**fit**, {cache} cache", fit(f"frozen-{cache}", "--model.frozen=true"))
    plain("Decode", "timm's loader", "decode_with_timm", False)
    plain("", "**the cache**", "decode_into_cache", False)
    plain("Predict", "the model alone", "predict_alone", False)
    plain("", "timm's loader", "predict_with_timm")
    measured = measure("pu_lightning", "predict", root / "warm cache", work.source, "--output", root / "out.csv")
    row("", "**predict**", measured, prediction_speed(measured.output))
    plain("", "**Model.predict**", "predict_from_python")


def start_up(root: Path) -> None:
    for args in (["--help"], ["status", root]):
        print(f"| Start-up | `{args[0]}` | | {measure('pu_lightning', *args).seconds:.2f} s | |")
    with tempfile.TemporaryDirectory() as directory:
        source, started = write_jpegs(Path(directory), 50_000, (32, 32)), time.perf_counter()
        read_source(str(source))
        print(f"| Start-up | listing 50,000 files | | {time.perf_counter() - started:.1f} s | |")
    args = [f"--config={CONFIG}", f"--data.cache_dir={root}/cache", "--wandb.mode=offline"]
    for cache, seed in [("cold cache", 0), ("warm cache", 0), ("warm cache, new seed", 1)]:
        measured = measure(
            "benchmarks.timed_fit", "first", *args, f"--seed_everything={seed}", f"--run_dir={root / cache}"
        )
        print(f"| Start-up | imports to first step, {cache} | | {measured.reported_seconds:.1f} s | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--backbones", nargs="+", help="only the work on these")
    options, extra = parser.parse_known_args()
    print("| Work | Who | Images/s | Whole command | Peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for backbone, size, batch, steps, count, file_size in GPU_WORK if ON_GPU else CPU_WORK:
            if backbone in (options.backbones or [backbone]):
                (root := Path(directory, backbone)).mkdir()
                compare(Work(str(write_jpegs(root, count, file_size)), backbone, size, batch, steps), root, extra)
        if not options.backbones:
            start_up(root)


if __name__ == "__main__":
    main()
