"""The counts of several runs, side by side."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pu_lightning.terminal import table

_MOST_RUNS, _MOST_CLASSES = 6, 30  # More runs than fit across a screen are a sweep, which its metrics compare.


def compare_rounds(summaries: dict[str, dict[str, Any]]) -> Iterator[str]:
    """A table for each set of classes, with a column for each run that has counted them in a pile."""
    groups: dict[tuple[str, ...], dict[str, dict[str, Any]]] = defaultdict(dict)
    for name, summary in sorted(summaries.items(), key=lambda item: item[1].get("answers", 0)):
        if any(count["high"] for count in (summary["unlabeled_counts"] or {}).values()):
            groups[tuple(summary["classes"])][name] = summary
    for classes, runs in groups.items():
        if len(runs) <= _MOST_RUNS:
            titles = ["answers", "audited accuracy", "intervals rest on", *classes]
            rows = list(zip(titles, *map(_column, runs.values()), strict=True))
            yield f"\n{table(['in the pile', *runs], rows, 3 + _MOST_CLASSES)}"


def _column(summary: dict[str, Any]) -> list[str]:
    """Before format 4 there were no answers, and all intervals rested on random labels."""
    is_audited, counts = "audit/accuracy" in summary["metrics"], summary["unlabeled_counts"].values()
    return [
        f"{summary.get('answers', 0):,}",
        _with_interval(summary["audit"]["accuracy"], ".0%") if is_audited else "",
        summary.get("intervals_rest_on", "random labels"),
        *(_with_interval(count, ",.0f") for count in counts),
    ]


def _with_interval(figure: dict[str, float], style: str) -> str:
    return f"{figure['estimate']:{style}} ({figure['low']:{style}} to {figure['high']:{style}})"
