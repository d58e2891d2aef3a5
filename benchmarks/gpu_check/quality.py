"""The same problem on the CPU, and in each of the GPU's ways to compute. Usage: [PHOTOS]"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu_check.running import DIGITS, ON_GPU, fit, side_by_side
from benchmarks.photos import Photos

REFERENCE = "digits, CPU"
MOST_LOST_ACCURACY = 0.03  # Against the reference. Rounding sends training another way, much as a new seed would.
COLUMNS = {"test/accuracy": "Accuracy", "test/ece": "ECE", "count_error": "Count error"}


def runs_on(photos: list[str]) -> dict[str, list[str]]:
    runs = {REFERENCE: [*DIGITS, "--trainer.accelerator=cpu", *([] if ON_GPU else ["--trainer.max_steps=20"])]}
    if ON_GPU:
        runs["digits, GPU"] = DIGITS
        runs["digits, fp16"] = [*DIGITS, "--trainer.precision=16-mixed"]
        runs["digits, CUDA graph"] = [*DIGITS, "--trainer.compile=graph"]
    for source in map(Path, photos):
        problem = Photos(source, known_share=0.6, labels_each=50, largest_share=0.25).arguments(source, seed=0)
        runs[f"{source.name}, defaults"] = problem
        runs[f"{source.name}, fine-tuned"] = [*problem, "--model.frozen=false"]
    return runs


def metrics_of(run_dir: Path, args: list[str]) -> dict[str, float]:
    return json.loads((fit(run_dir, *args) / "summary.json").read_text())["metrics"]


def main() -> None:
    print(f"| Run | {' | '.join(COLUMNS.values())} |\n{'|---' * (len(COLUMNS) + 1)}|")
    accuracies = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, metrics in side_by_side(metrics_of, runs_on(sys.argv[1:]), Path(directory)):
            accuracies[name] = metrics and metrics["test/accuracy"]
            print(f"| {name} | {' | '.join(f'{metrics[key]:.1%}' if metrics else 'FAILED' for key in COLUMNS)} |")
    if None in accuracies.values():
        sys.exit("A run has failed.")
    if (
        min(accuracies[name] for name in accuracies if name[:7] == "digits,")
        < accuracies[REFERENCE] - MOST_LOST_ACCURACY
    ):
        sys.exit("A run on the GPU is less accurate than the one on the CPU.")


if __name__ == "__main__":
    main()
