"""What a finished run logs to W&B, and the workspace that shows it."""

from typing import Any

import wandb

from pu_lightning.recipes.evidence import MAX_CHARTED_CLASSES
from pu_lightning.results.curves import STEP
from pu_lightning.results.gallery import Gallery

_RELIABILITY = ("wandb/line/v0", {"x": "confidence", "y": "accuracy"})
_CONFUSION = ("wandb/confusion_matrix/v1", {"Actual": "Actual", "Predicted": "Predicted", "nPredictions": "Images"})
_CHARTS = {"reliability": _RELIABILITY, "confusion": _CONFUSION}


def final_panels(summary: dict[str, Any], gallery: Gallery, with_images: bool) -> dict[str, Any]:
    """Tables rather than a metric per class, so that a thousand classes stay readable."""
    frequencies, checked = summary["label_frequency"] or {}, summary["diagnostics"]
    confused, counts = checked["confusion"]["classes"], checked["confusion"]["counts"]
    tables = {
        "reliability": wandb.Table(
            ["confidence", "accuracy", "images"], [list(point.values()) for point in checked["reliability"]]
        ),
        "confusion": wandb.Table(
            ["Actual", "Predicted", "Images"],
            [[confused[i], confused[j], count] for i, row in enumerate(counts) for j, count in enumerate(row)],
        ),
    }
    panels: dict[str, Any] = {
        name: wandb.plot_table(spec, tables[name], fields, {"title": name.capitalize()})
        for name, (spec, fields) in _CHARTS.items()
    }
    panels["counts"] = wandb.Table(
        ["class", "labels", "label frequency", "in the pile", "low", "high"],
        [
            [name, summary["labels"].get(name), frequencies.get(name), *count.values()]
            for name, count in (summary["unlabeled_counts"] or {}).items()
        ],
    )
    panels["answers"] = summary["answers"]
    if counted := summary["unlabeled_counts"]:
        panels["interval_width"] = sum(each["high"] - each["low"] for each in counted.values()) / len(counted)
        panels |= {f"in_the_pile/{name}": counted[name]["estimate"] for name in list(counted)[-MAX_CHARTED_CLASSES:]}
    panels["mix_ups"] = wandb.Table(["class", "label", "images"], [list(row.values()) for row in summary["mix_ups"]])
    panels["suspects"] = suspects = wandb.Table(
        ["id", "given label", "suggested label", "p wrong"],
        [[picture.id, given, suggested, picture.probability] for picture, given, suggested in gallery.suspects],
    )
    if with_images and gallery.views:
        suspects.add_column("image", [wandb.Image(suspect.picture.image) for suspect in gallery.suspects])
        panels["augmented_batch"] = [wandb.Image(view) for view in gallery.views]
    return panels


def workspace(entity: str, project: str) -> Any:
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces

    def lines(title: str, *metrics: str, pattern: str | None = None) -> Any:
        return panels.LinePlot(title=title, x=STEP, y=list(metrics), metric_regex=pattern)

    def by_head(title: str, metric: str) -> Any:
        return panels.BarPlot(title=title, metrics=[metric], groupby=panels.Config("head"), groupby_aggfunc="mean")

    def chart(name: str) -> Any:
        spec, fields = _CHARTS[name]
        query, title = {"summaryTable": {"tableKey": f"{name}_table"}}, {"title": name.capitalize()}
        return panels.CustomChart(query=query, chart_name=spec, chart_fields=fields, chart_strings=title)

    sections: dict[str, list[Any]] = {
        "Findings": [panels.WeavePanelSummaryTable(table_name=name) for name in ("counts", "suspects", "mix_ups")],
        "Rounds compared": [
            panels.BarPlot(title="Accuracy in the pile, by the audit", metrics=["audit/accuracy"]),
            panels.BarPlot(title="Answers", metrics=["answers"]),
            panels.BarPlot(title="Mean width of the intervals", metrics=["interval_width"]),
        ],
        "Quality": [chart(name) for name in _CHARTS],
        "Heads compared": [
            by_head("Test accuracy", "test/accuracy"),
            by_head("Test calibration error", "test/ece"),
            by_head("Test log loss", "test/log_loss"),
            by_head("Accuracy on held-out labels", "held_out/label_accuracy"),
        ],
        "Training": [
            lines("Loss", "train/loss"),
            lines("Held-out loss", "held_out/loss"),
            lines("Teacher fixed", "teacher/is_fixed"),
            lines("Label frequency by class", pattern="^head_label_frequency/"),
            lines("Floor by class", pattern="^floor/"),
            lines("Logit size", "train/logit_size"),
            lines("Pseudo-labels kept", "train/pseudo_labels_kept"),
            lines("Images per second", "train/images_per_second"),
        ],
    }
    shown = [workspaces.Section(name=name, panels=content, is_open=True) for name, content in sections.items()]
    return workspaces.Workspace(entity=entity, project=project, name="pu_lightning", sections=shown)
