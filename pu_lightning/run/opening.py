"""What a run says before it trains."""

from collections.abc import Iterator

import torch

from pu_lightning.data.splits import Split
from pu_lightning.data.truth import Truth
from pu_lightning.heads import OTHER
from pu_lightning.model.own_weights import OVERLAY
from pu_lightning.recipes.plan import Plan
from pu_lightning.results.printout import MAX_PRINTED_CLASSES
from pu_lightning.run.config import Config
from pu_lightning.run.facts import Trial
from pu_lightning.run.resolution import settled_options
from pu_lightning.terminal import table


def describe_run(config: Config, plan: Plan, train: Split, truth: Truth, notes: list[str]) -> str:
    settings, automatic = config.settings, config.automatic()
    rows = [(name, f"{count:,}") for name, count in zip(train.classes, train.label_counts, strict=True)]
    negatives = int(train.answers["is_negative"].sum())
    rows += [(OTHER, f"{negatives:,}")] if negatives else []
    others = "".join(f", {len(split.labels):,} for {name}" for name, split in truth.splits.items() if split.classes)
    hardware = torch.cuda.get_device_name(plan.device) if plan.on_gpu else "CPU"
    how = "frozen" if plan.frozen else "fine-tuned" if plan.pretrained else "from scratch"
    how += f", taught by {settings.model.teacher}" if plan.teacher else ""
    chosen = ", ".join(f"{key}={value}" for key, value in settled_options(plan).items() if key in automatic)
    return "\n".join(
        [
            f"{settings.data.source}: {train.num_labeled + negatives:,} labeled images, "
            f"{train.num_unlabeled - negatives:,} unlabeled{others}",
            *notes,
            table(["class", "labels"], rows, MAX_PRINTED_CLASSES),
            f"Model: {describe_head(plan, train)} on {plan.backbone}, {how}",
            *_describe_input(plan),
            f"Device: {plan.processes} × {hardware}",
            *([f"auto: {chosen}"] if chosen else []),
        ]
    )


def _describe_input(plan: Plan) -> Iterator[str]:
    """What was decided on the user's behalf."""
    preprocessing = plan.preprocessing
    if file := plan.backbone_args.get(OVERLAY, {}).get("file"):
        yield f"Weights: {file}, for inputs of mean {preprocessing.mean} and deviation {preprocessing.std}"
    for kind, (black, white) in (preprocessing.value_ranges or {}).items():
        yield f"Contrast: in {kind} images, {black:g} is black and {white:g} is white"


def describe_trial(trial: Trial | None) -> list[str]:
    if trial is None:
        return []
    return [
        f"Trial on {trial.images:,} images: pretrained features gain {trial.pretrained:.2f} nats of held-out "
        f"likelihood per label, and raw pixels {trial.pixels:.2f}"
    ]


def describe_head(plan: Plan, train: Split) -> str:
    return plan.head(len(train.classes), bool(plan.garbage)).describe()
