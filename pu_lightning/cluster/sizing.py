"""What a job will do with its resources, in plain words, and whether it can use them at all."""

import math
import re
from dataclasses import dataclass

from pu_lightning.cluster.profile import Profile
from pu_lightning.errors import require
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.defaults import choose_warm_up
from pu_lightning.recipes.evidence import num_likeliest
from pu_lightning.recipes.plan import Plan
from pu_lightning.run.facts import Facts
from pu_lightning.run.resolution import is_open_to_trial
from pu_lightning.run.settings import Settings

_ON_EACH_NODE = re.compile(r"/tmp/|/dev/shm/|.*\$\{?\w*(TMP|LOCAL)")
_COPIES_IN_A_CHECKPOINT = 5  # The student, its average, the best, and Adam's two moments.
_BYTES_PER_LINE, _BYTES_PER_CLASS = 80, 10  # Of predictions.csv, roughly.


def require_a_use_for_the_gpus(profile: Profile, settings: Settings, facts: Facts, plan: Plan) -> None:
    if not (gpus := profile.nodes * profile.gpus_on_each_node):
        return
    asked, devices = f"The profile asks for {gpus} GPU{'s' * (gpus > 1)}, but", settings.trainer.devices
    require(plan.on_gpu, f"{asked} trainer.accelerator is cpu. Remove that, or choose a profile without GPUs.")
    require(
        devices in ("auto", -1) or (devices if isinstance(devices, int) else len(devices)) == profile.gpus_on_each_node,
        f"{asked} trainer.devices is {devices} on each node. Remove that: the profile decides.",
    )
    require(
        profile.tasks_per_node == profile.gpus_on_each_node or profile.nodes == profile.tasks_per_node == 1,
        f"{asked} for {profile.nodes * profile.tasks_per_node} tasks. Remove ntasks-per-node: each GPU needs one.",
    )
    batches = math.ceil(facts.num_images / plan.preprocessing.rows_per_batch)
    useful = 1 if facts.images.embedding_width else batches if plan.frozen else gpus
    work = "a fit on embeddings" if facts.images.embedding_width else f"embedding {facts.num_images:,} images"
    require(gpus <= useful, f"{asked} {work} has work for {useful}. Ask for fewer.")


@dataclass(frozen=True)
class Sizing:
    profile: Profile
    settings: Settings
    facts: Facts
    plan: Plan
    classifier: Classifier

    def describe(self) -> list[str]:
        facts, classes = self.facts, len(self.facts.classes)
        return [
            f"Images: {facts.num_labeled:,} labeled in {classes:,} classes, and {facts.num_unlabeled:,} unlabeled",
            f"Recipe: {self._recipe()}",
            f"Processes: {self.plan.processes} on {self.profile.nodes} node{'s' * (self.profile.nodes > 1)}, "
            f"each with {'a GPU' if self.plan.on_gpu else 'no GPU'}",
            *(self._frozen_work() if self.plan.frozen else self._training_work()),
            *self._disk(),
        ]

    @property
    def _device(self) -> str:
        return "GPU" if self.plan.on_gpu else "process"

    def _recipe(self) -> str:
        plan = self.plan
        if plan.preprocessing.embedding_width:
            return "fits the head on the given embeddings"
        how = "keeps frozen" if plan.frozen else "fine-tunes" if plan.pretrained else "trains from scratch"
        trial = ", unless a short trial finds it of no use" * is_open_to_trial(self.settings, plan)
        return f"{how} {plan.backbone} at {plan.image_size} px{trial}"

    def _frozen_work(self) -> list[str]:
        plan = self.plan
        return [
            f"Steps: {plan.max_steps:,}, on stored features",
            f"Batch per {self._device}: {plan.preprocessing.rows_per_batch:,}, "
            f"and each works through about {self.facts.num_images // plan.processes:,} images",
        ]

    def _training_work(self) -> list[str]:
        plan = self.plan
        warm_up = math.ceil(choose_warm_up(plan.batch_size) * plan.max_steps)
        return [
            f"Steps: {plan.max_steps:,} of {plan.batch_size:,} images, "
            f"or {plan.max_steps * plan.batch_size / self.facts.num_images:,.1f} times as many as there are",
            f"Rate: rises to {plan.lr:g} in {warm_up:,} steps, and then falls",
            f"Batch per {self._device}: {plan.images_per_pass:,}"
            + ". Any batch norm pools its statistics over all of them" * plan.shares_batch_norm,
        ]

    def _disk(self) -> list[str]:
        plan, data, images = self.plan, self.settings.data, self.facts.num_images
        weights = sum(tensor.nbytes for tensor in self.classifier.network.state_dict().values())
        line = _BYTES_PER_LINE + _BYTES_PER_CLASS * num_likeliest(len(self.classifier.classes))
        own = weights * (1 if plan.frozen else 1 + 2 * _COPIES_IN_A_CHECKPOINT) + 2 * images * line
        kind = "features" if plan.frozen else "decoded images"
        stored = images * (
            4 * self.classifier.feature_width if plan.frozen else math.prod(plan.preprocessing.stored_shape)
        )
        per_node, shared = "none", f"up to about {_size(own)} in the run directory"
        if not data.cache or plan.preprocessing.embedding_width:
            per_node += ", as images are read from the source each time"
        elif _ON_EACH_NODE.match(f"{data.cache_dir}/"):
            per_node = f"{_size(stored / (self.profile.nodes if plan.frozen else 1))} of {kind} in {data.cache_dir}"
        else:
            shared += f", and {_size(stored)} of {kind} in {data.cache_dir}"
        return [f"Disk per node: {per_node}", f"Shared disk: {shared}"]


def _size(num_bytes: float) -> str:
    return f"{num_bytes / 1e9:,.1f} GB" if num_bytes >= 1e9 else f"{math.ceil(num_bytes / 1e6)} MB"
