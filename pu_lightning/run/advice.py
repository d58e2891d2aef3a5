"""What else is worth trying after a run, and what it would cost."""

import itertools
import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.plan import Plan
from pu_lightning.run.directory import RunDirectory
from pu_lightning.run.facts import Facts, Hardware
from pu_lightning.run.resolution import resolve
from pu_lightning.run.settings import Settings
from pu_lightning.terminal import shown

_ENOUGH_LABELS, _ENOUGH_PER_CLASS = 500, 50
_ROOM_TO_GAIN = 0.05  # The share of the held-out labels that the frozen fit misses, beyond those that look wrong.
_COST_OF_A_STEP = 3.5  # Against embedding the same images.


def next_step(run: RunDirectory, summary: dict[str, Any], in_memory: bool) -> str:
    """A review, into a file that no earlier round has used."""
    names = (f"answers{f'-{number}' * (number > 1)}.csv" for number in itertools.count(1))
    table = next(name for name in names if not Path(name).exists())

    def command(name: str, output: str) -> str:
        typed = shlex.join(["python", "-m", "pu_lightning", name, shown(run.path), "--output", output])
        return f'\n  pu_lightning.{name}(run, "{output}")' if in_memory else f"\n  {typed}"

    if summary["intervals_rest_on"] == "audit":
        return f"Next, sort the pile:{command('sort', 'sorted')}\nOr narrow the intervals:{command('review', table)}"
    has_pile = any(count["estimate"] for count in (summary["unlabeled_counts"] or {}).values())
    return f"Next, check {'the counts on a few images' if has_pile else 'the suspects'}:{command('review', table)}"


def advise_on_fine_tuning(
    settings: Settings, plan: Plan, facts: Facts, summary: dict[str, Any], classifier: Classifier
) -> str:
    """On a CPU, `auto` does not fine-tune, as that takes long. Says nothing if it is unlikely to gain."""
    was_declined = settings.model.frozen == "auto" and plan.frozen and plan.pretrained and not plan.on_gpu
    has_labels = facts.num_labeled >= max(_ENOUGH_LABELS, _ENOUGH_PER_CLASS * len(facts.classes))
    missed = 1 - summary["metrics"]["held_out/label_accuracy"] - summary["wrong_labels"] / facts.num_labeled
    if not (was_declined and has_labels and missed > _ROOM_TO_GAIN):
        return ""
    model = replace(settings.model, backbone=plan.backbone, frozen=False)
    tuning = resolve(replace(settings, model=model), facts, replace(Hardware.detect("cpu"), processes=1))
    passes = tuning.max_steps * tuning.batch_size * _COST_OF_A_STEP + 2 * facts.num_images
    minutes = max(passes * _seconds_per_image(classifier) / 60, 1)
    return (
        f"\nFine-tuning is likely to gain: there are {facts.num_labeled:,} labels, and the frozen backbone misses "
        f"{missed:.0%} of them. It would take about {minutes:,.0f} min here. "
        "To try it, add --model.frozen false and a new --run_dir."
    )


def _seconds_per_image(classifier: Classifier) -> float:
    preprocessing = classifier.preprocessing
    images = torch.zeros(preprocessing.rows_per_cpu_chunk, *preprocessing.stored_shape, dtype=torch.uint8)
    started = time.perf_counter()
    classifier.embed(images)
    return (time.perf_counter() - started) / len(images)
