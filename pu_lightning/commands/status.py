"""Shows runs side by side: their state, their metrics and what each has counted."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import yaml

from pu_lightning.cluster import queue
from pu_lightning.errors import require, some_of
from pu_lightning.results.curves import read_metrics
from pu_lightning.results.rounds import compare_rounds
from pu_lightning.run.directory import RunDirectory
from pu_lightning.storage import read_json
from pu_lightning.terminal import say, table

_COLUMNS = {
    "train/loss": ("loss", "{:.4f}"),
    "held_out/loss": ("held-out loss", "{:.4f}"),
    "validation/accuracy": ("val accuracy", "{:.1%}"),
    "test/accuracy": ("test accuracy", "{:.1%}"),
    "test/ece": ("test ECE", "{:.1%}"),
    "audit/accuracy": ("audited accuracy", "{:.0%}"),
    "count_error": ("count error", "{:.1%}"),
    "train/images_per_second": ("images/s", "{:,.0f}"),
    "train/minutes_left": ("minutes left", "{:,.0f}"),
}


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m pu_lightning status", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[Path("runs")], help="runs, sweeps or folders of them")
    say(describe(parser.parse_args(args).paths))


def describe(paths: list[Path]) -> str:
    found = [RunDirectory(run) for path in paths for run in _find_runs(path)]
    require(found, f"There are no runs in {', '.join(map(str, paths))}. Name a run directory or a folder of them.")
    parent = os.path.commonpath([run.path.parent for run in found])
    runs = {str(run.path.relative_to(parent)): run for run in found}
    job_states = queue.job_states() if any(run.job.exists() for run in runs.values()) else {}

    rows, notes = [], []
    summaries = {name: read_json(run.summary) for name, run in runs.items() if run.summary.exists()}
    empty = [name for name, summary in summaries.items() if summary.get("learned_nothing")]
    first = [f"Nothing was learned in {some_of(empty, 20)}."] if empty else []
    for name, run in runs.items():
        job = read_json(run.job) if run.job.exists() else {}
        state, _, reason = _state(run, job_states.get(job.get("id", ""))).partition(": ")
        rows.append({"run": name, "state": state, "job": job.get("id", ""), **_progress(run)})
        if reason or (job and state not in ("finished", "pending")):
            notes.append(f"{name}: {reason or 'see ' + job['log']}")
    wanted = ["run", "state", "job", "step", *(title for title, _ in _COLUMNS.values())]
    header = [title for title in wanted if any(row.get(title) for row in rows)]
    states = table(header, [[row.get(title, "") for title in header] for row in rows])
    return "\n".join([*first, states, *notes, *compare_rounds(summaries)])


def _find_runs(path: Path, depth: int = 2) -> Iterator[Path]:
    if RunDirectory(path).marker.exists():
        yield path
    elif depth and path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _find_runs(child, depth - 1)


def _state(run: RunDirectory, job_state: str | None) -> str:
    if run.summary.exists():
        return "finished"
    if job_state and job_state not in queue.ENDED:
        return job_state.lower()
    if run.is_in_use():
        return "running"
    if job_state == "CANCELLED":
        return "cancelled"
    return run.record().get("outcome") or (job_state or "stopped").lower()


def _progress(run: RunDirectory) -> dict[str, str]:
    steps = read_metrics(run.metrics)
    if not steps:
        return {}
    latest = {name: value for row in steps.values() for name, value in row.items()}
    if run.summary.exists():
        latest |= read_json(run.summary)["metrics"]
        latest.pop("train/minutes_left", None)
    cells = {title: style.format(latest[key]) for key, (title, style) in _COLUMNS.items() if key in latest}
    return {"step": f"{max(steps)}/{yaml.safe_load(run.config.read_bytes())['trainer']['max_steps']}", **cells}
