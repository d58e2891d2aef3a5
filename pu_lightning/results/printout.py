"""The results of a run, in words."""

from typing import Any

from pu_lightning.heads import OTHER
from pu_lightning.terminal import table

MAX_PRINTED_CLASSES = 30


def describe_scores(metrics: dict[str, float]) -> list[str]:
    lines = [
        f"{split.capitalize()}: accuracy {metrics[f'{split}/accuracy']:.1%}, "
        f"calibration error (ECE) {100 * metrics[f'{split}/ece']:.1f} points, "
        f"log loss {metrics[f'{split}/log_loss']:.3f}"
        for split in ("validation", "test")
        if f"{split}/accuracy" in metrics
    ]
    if "held_out/loss" in metrics:
        lines.append(
            f"Held out: accuracy on labeled images {metrics['held_out/label_accuracy']:.1%}, "
            f"calibration error (ECE) of the outcomes {100 * metrics['held_out/outcome_ece']:.1f} points"
        )
    return lines


def headline(summary: dict[str, Any]) -> list[str]:
    """For someone who knows nothing of how it was found. Before format 4, all intervals rested on random labels."""
    lines, counts, audit = [], summary["unlabeled_counts"] or {}, summary.get("audit")
    basis, pile = summary.get("intervals_rest_on", "random labels"), sum(each["estimate"] for each in counts.values())
    if pile:
        other = counts.get(OTHER, {"estimate": 0, "low": 0, "high": 0})
        likely, least, most = (f"{max(pile - other[name], 0):,.0f}" for name in ("estimate", "high", "low"))
        belong = f"of the {pile:,.0f} unlabeled images belong to your classes"
        if basis == "nothing":
            lines.append(f"At least {least} {belong}. The best guess is {likely}, and only an audit can check it.")
        else:
            why = (
                f"going by an audit of {audit['images']:,}"
                if audit and basis == "audit"
                else "if the labels are random"
            )
            lines.append(f"About {likely} {belong}: from {least} to {most}, {why}.")
    if audit and "audit/accuracy" in summary["metrics"]:
        right, low, high = audit["accuracy"].values()
        lines.append(f"By the audit, {right:.0%} of the pile is sorted correctly: from {low:.0%} to {high:.0%}.")
    return lines


def describe_summary(summary: dict[str, Any]) -> str:
    lines, warnings = describe_scores(summary["metrics"]), list(summary["warnings"])
    if summary.get("learned_nothing"):
        lines.insert(0, warnings.pop(0))
    lines += ["", *headline(summary)]
    if summary["unlabeled_counts"]:
        lines += [_counts_table(summary), ""]
    if "count_error" in summary["metrics"]:
        lines.append(f"Label frequencies are off by {summary['metrics']['count_error']:.1%} on average.")
    return "\n".join(lines + [f"Warning: {warning}" for warning in warnings])


def _counts_table(summary: dict[str, Any]) -> str:
    counts, truth = summary["unlabeled_counts"], summary.get("truth")

    def frequencies(source: dict[str, Any]) -> list[str]:
        known = [f"{c:.3g}" for c in source["label_frequency"].values()]
        return known + [""] * (len(counts) - len(known))

    columns = {
        "class": list(counts),
        "label frequency": frequencies(summary),
        **({"(true)": frequencies(truth)} if truth else {}),
        "in the pile": [f"{count['estimate']:,.0f}" for count in counts.values()],
        "90% interval": [f"{count['low']:,.0f} to {count['high']:,.0f}" for count in counts.values()],
        **({"(truly)": [f"{truth['unlabeled_counts'][name]:,}" for name in counts]} if truth else {}),
    }
    return table(list(columns), list(zip(*columns.values(), strict=True)), MAX_PRINTED_CLASSES)
