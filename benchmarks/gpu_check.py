"""Everything that needs a GPU, in parts that can run alone. The results go to one Markdown file.

    python -m benchmarks.gpu_check [tests] [commands] [speed] [--output FILE]

Other arguments are passed on to the speed benchmark. Without a GPU, the commands run on the CPU.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed import write_jpegs

ROOT = Path(__file__).parents[1]
PARTS = ("tests", "commands", "speed")
DIGITS = ["--config", ROOT / "configs/quickstart.yaml"]
UNTRAINED = ["--model.pretrained", "false", "--model.backbone"]
SHORT = ["--trainer.max_steps", "200"]


def run(*args: object) -> tuple[bool, str]:
    done = subprocess.run([sys.executable, "-m", *map(str, args)], cwd=ROOT, text=True, capture_output=True)
    return not done.returncode, done.stdout + (done.stderr[-3000:] if done.returncode else "")


def read_probabilities(path: Path) -> dict[str, np.ndarray]:
    with path.open(newline="", encoding="utf-8") as file:
        rows = csv.DictReader(file)
        return {row["id"]: np.array([float(row[name]) for name in row if name[:2] == "p_"]) for row in rows}


def fits(photos: Path) -> dict[str, list[object]]:
    on_photos = ["--data.source", photos, "--data.image_size", "64", *UNTRAINED]
    return {
        "from scratch": DIGITS,
        "fp16": [*DIGITS, *SHORT, "--trainer.precision", "16-mixed"],
        "CUDA graph": [*DIGITS, "--trainer.compile", "graph"],
        "standard head": [*DIGITS, *SHORT, "--model.head", "StandardSoftmax"],
        "frozen": [*DIGITS, "--model.frozen", "true", *UNTRAINED, "small_convnet"],
        "linear probe": [*DIGITS, "--model.frozen", "linear", *UNTRAINED, "pixels"],
        "frozen transformer": [*on_photos, "vit_tiny_patch16_224", "--model.frozen", "true"],
        "no cache": [*on_photos, "resnet18", *SHORT, "--data.cache", "false"],
        "DDP": [*on_photos, "resnet18", *SHORT, "--trainer.strategy", "ddp"],  # Over NCCL, on every card there is.
    }


def try_commands(name: str, options: list[object], root: Path) -> tuple[bool, str]:
    """A fit, and each command that takes one. `predict` must repeat the run's own predictions."""
    run_dir, started = root / name, time.perf_counter()
    source = options[1] if options[0] == "--data.source" else "digits"
    commands = [["fit", *options, "--run_dir", run_dir, "--data.cache_dir", root / "cache", "--wandb.mode", "offline"]]
    commands += [["predict", run_dir, source, "--output", run_dir / "again.csv"], ["status", run_dir]]
    if name in ("from scratch", "frozen"):
        student = [*DIGITS, *SHORT, "--model.teacher", run_dir, "--run_dir", root / f"{name} student"]
        commands += [["test", run_dir], ["export", run_dir], ["fit", *student, "--wandb.mode", "disabled"]]
        answers = root / f"{name}.csv"
        commands += [["review", run_dir, "--output", answers], ["sort", run_dir, "--output", root / f"{name} sorted"]]
        commands += [
            ["fit", "--config", run_dir / "config.yaml", "--data.answers", answers, "--run_dir", root / f"{name} 2"]
        ]
    for command in commands:
        if "--data.answers" in command:  # Any answers will do to run the code.
            answers.write_text(answers.read_text().replace(",,audit", ",(other),audit"))
        passed, output = run("pu_lightning", *command)
        if not passed:
            return False, f"| {name} | `{command[0]}` FAILED | |\n```\n{output}\n```"
    own, again = (read_probabilities(run_dir / file) for file in ("predictions.csv", "again.csv"))
    difference = max(np.abs(own[id] - again[id]).max() for id in own.keys() & again.keys())
    names = ", ".join(dict.fromkeys(command[0] for command in commands))
    return True, f"| {name} | {names}, in {time.perf_counter() - started:.0f} s | {difference:.1g} |"


def check_commands() -> Iterator[tuple[bool, str]]:
    yield True, "| Run | Passed | `predict` differs by |\n|---|---|---|"
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(max(torch.get_num_threads() // 2, 1)) as pool:
        root = Path(directory)
        runs = fits(write_jpegs(root, 1000, (160, 120)))
        yield from pool.map(lambda name: try_commands(name, runs[name], root), runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.md"))
    options, extra = parser.parse_known_args()
    checks = {
        "tests": lambda: [run("pytest", "-q", "--tb=short", "tests/recipes/test_gpu.py")],
        "commands": check_commands,
        "speed": lambda: [run("benchmarks.speed", *extra)],
    }
    cards = torch.cuda.device_count()
    hardware = f"{cards} × {torch.cuda.get_device_name()}" if cards else "No GPU"
    all_passed = True
    with options.output.open("w", buffering=1) as results:
        print(f"# {hardware}, torch {torch.__version__}", file=results)
        for part in options.parts or PARTS:
            print(f"\n## {part}\n", file=results)
            for passed, text in checks[part]():
                all_passed &= passed
                print(text, file=results)
                print(text, flush=True)
    sys.exit(not all_passed)


if __name__ == "__main__":
    main()
