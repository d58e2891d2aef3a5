"""The rows of the speed benchmark that fit into minutes, beside timm's loops as they come: uncompiled."""

import tempfile
from pathlib import Path

import torch

from benchmarks.gpu_check.running import ON_GPU, command, fit
from benchmarks.speed.commands import training_speed
from benchmarks.speed.inputs import write_jpegs
from benchmarks.speed.plain_loops import WARM_UP_STEPS, Work, predict_with_timm, train_with_timm
from benchmarks.speed.training import steady_options

# Backbone, input size, batch, steps, number of files and their size.
GPU_WORK = [("resnet18", 32, 512, 200, 20_000, (32, 32)), ("resnet50", 224, 256, 75, 8000, (500, 375))]
TINY_WORK = [("test_resnet", 32, 8, 3 * WARM_UP_STEPS, 100, (32, 32))]
WAYS = {"": [], ", no cache": ["--data.cache=false"]}
GRAPH = {", CUDA graph": ["--trainer.compile=graph"]}


def row(work: Work, contender: str, speed: float) -> None:
    print(f"| {work.backbone}, {work.size} px, batch {work.batch} | {contender} | {speed:,.0f} |")


def train(work: Work, ways: dict[str, list[str]]) -> None:
    options = [f"--data.source={work.source}", *steady_options(work.backbone, work.size, work.batch, work.steps)]
    for way, more in ways.items():
        run_dir = fit(Path(work.source).with_name(f"run{way}"), *options, "--trainer.compile=false", *more)
        row(work, f"**fit**{way}", training_speed(run_dir))


def main() -> None:
    torch.multiprocessing.set_start_method("fork")  # Workers start fastest so.
    print("| Work | Who | Images/s |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        works = []
        for backbone, size, batch, steps, count, file_size in GPU_WORK if ON_GPU else TINY_WORK:
            (root := Path(directory, backbone)).mkdir()
            works.append(work := Work(str(write_jpegs(root, count, file_size)), backbone, size, batch, steps, False))
            row(work, "timm's training loop", train_with_timm(work))
            train(work, WAYS)
            row(work, "predicting with timm's loader", predict_with_timm(work))
            printed = command("predict", root / "run", work.source, "--output", root / "out.csv", "--devices=1")
            row(work, "**predict**", float(printed.split()[-2].strip("(").replace(",", "")))
        for work in works * ON_GPU:  # Last, as compiling is what may run out of time.
            train(work, GRAPH)


if __name__ == "__main__":
    main()
