"""`report.html`: one page that needs nothing but a browser."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pu_lightning.results.gallery import Gallery
from pu_lightning.results.pages import render
from pu_lightning.results.printout import MAX_PRINTED_CLASSES, describe_scores, headline
from pu_lightning.storage import write_text

_CURVES = {
    "train/loss": "Training loss",
    "held_out/loss": "Held-out loss",
    "train/logit_size": "Logit size",
    "train/pseudo_labels_kept": "Share of pseudo-labels kept",
}


def write_report(path: Path, summary: dict[str, Any], gallery: Gallery, steps: dict[int, dict[str, float]]) -> None:
    """`steps` holds what was logged at each."""
    teacher = next((row["teacher/step"] for row in steps.values() if "teacher/step" in row), None)
    series = {title: [(step, row[key]) for step, row in steps.items() if key in row] for key, title in _CURVES.items()}
    counts = sorted((summary["unlabeled_counts"] or {}).items(), key=lambda item: -item[1]["estimate"])
    page = render(
        "report.html",
        name=path.parent.name,
        summary=summary,
        headline=headline(summary),
        scores=describe_scores(summary["metrics"]),
        counts=counts[:MAX_PRINTED_CLASSES],
        pile=sum(count["estimate"] for _, count in counts),
        charts=[_chart(title, points, teacher) for title, points in series.items() if len(points) > 1],
        gallery=gallery,
    )
    write_text(path, page)


def _chart(title: str, points: Sequence[tuple[int, float]], mark: float | None) -> dict[str, Any]:
    """A line in the unit square, with y pointing down."""
    x, y = np.array(points).T
    line = np.column_stack([x / x.max(), (y.max() - y) / max(np.ptp(y), 1e-9)])
    return {
        "title": title,
        "line": line.round(4).tolist(),
        "range": (y.min(), y.max()),
        "steps": x.max(),
        "mark": mark and mark / x.max(),
    }
