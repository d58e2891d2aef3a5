"""Times whole processes, imports included."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from pu_lightning.results.curves import read_metrics


class Timed(NamedTuple):
    seconds: float
    output: str = ""
    accuracy: float | None = None

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s" + ("" if self.accuracy is None else f", {self.accuracy:.1%}")

    @property
    def figure(self) -> float:
        """The last thing that it printed."""
        return float(self.output.split()[-1])


def timed(*command: object, folder: Path | None = None) -> Timed:
    started = time.perf_counter()
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, cwd=folder)
    if done.returncode:
        sys.exit(done.stderr)
    return Timed(time.perf_counter() - started, done.stdout)


def plain(function: str, **work: Any) -> Timed:
    return timed(sys.executable, "-m", "benchmarks.speed.plain_loops", function, json.dumps(work, default=str))


def from_python(code: str) -> Timed:
    return timed(sys.executable, "-c", f"import pu_lightning; {code}")


def command(*args: object) -> Timed:
    return timed(sys.executable, "-m", "pu_lightning", *args)


def fit(source: Path, run_dir: Path, cache: Path, *options: str, python: str = sys.executable) -> Timed:
    """It starts outside the checkout, so that another `python` finds its own release."""
    places = [f"--data.source={source}", f"--run_dir={run_dir}", f"--data.cache_dir={cache}"]
    return timed(python, "-m", "pu_lightning", "fit", *places, "--wandb.mode=offline", *options, folder=run_dir.parent)


def fit_from_python(source: Path, run_dir: Path, cache: Path, **options: Any) -> Timed:
    options |= {"data": {"cache_dir": str(cache)}, "wandb": {"mode": "offline"}}
    return from_python(f"pu_lightning.fit({str(source)!r}, {str(run_dir)!r}, **{options!r})")


def with_test_accuracy(run: Timed, run_dir: Path) -> Timed:
    return run._replace(accuracy=json.loads((run_dir / "summary.json").read_text())["metrics"]["test/accuracy"])


def training_speed(run_dir: Path) -> float:
    """In images a second, without the steps before the first log."""
    logged = [step.get("train/images_per_second") for step in read_metrics(run_dir / "metrics.csv").values()]
    return statistics.harmonic_mean(list(filter(None, logged))[1:])


def row(work: str, rivals: list[Timed], ours: Timed, in_python: Timed | str = "") -> None:
    ratios = "; ".join(f"{rival.seconds / ours.seconds:.1f}×" for rival in rivals)
    print_cells(work, "; ".join(map(str, rivals)), ours, in_python, ratios)


def print_cells(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
