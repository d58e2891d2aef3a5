"""The curves of a run, as `metrics.csv`."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from pu_lightning.storage import write_text

STEP = "trainer/global_step"  # The x axis in W&B, whose own step starts again with each offline attempt.


def read_metrics(path: Path) -> dict[int, dict[str, float]]:
    """The values of each step."""
    if not path.exists():
        return {}
    with path.open(newline="", encoding="utf-8") as file:
        rows = [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]
    return {int(row.pop("step")): row for row in rows}


def write_metrics(path: Path, steps: Mapping[int, Mapping[str, float]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, ["step", *dict.fromkeys(name for row in steps.values() for name in row)])
    writer.writeheader()
    writer.writerows({"step": step, **row} for step, row in steps.items())
    write_text(path, text.getvalue())
