"""What `fit` settles before the first step, once the ranks have met and the images are decoded."""

import math
from dataclasses import replace
from typing import Any

from lightning.pytorch import Callback, Trainer

from pu_lightning import ranks
from pu_lightning.errors import require
from pu_lightning.model.backbones import family_of
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.finetune.datamodule import PUDataModule
from pu_lightning.recipes.finetune.frozen_start import fit_frozen_start
from pu_lightning.recipes.frozen.judges import looks_closed
from pu_lightning.recipes.frozen.views import QUICK_STEPS
from pu_lightning.recipes.plan import Plan


class Start(Callback):
    """Whether there is garbage, and where the last layer and the head start."""

    def __init__(self, plan: Plan, data: PUDataModule, student: Classifier) -> None:
        self.plan, self.data, self.student = plan, data, student
        self.is_closed = not plan.garbage or bool(plan.teacher and plan.teacher.garbage_is_empty)
        self.teacher_fingerprint = plan.teacher.weights_fingerprint() if plan.teacher else None
        self.frozen_loss = math.inf  # The held-out loss to beat.
        self.frozen_piles: list[list[float]] = []

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.ckpt_path is None:
            if self.data.targets is not None:
                module.student.set_class_sizes(self.data.targets.class_sizes())
            elif self.plan.pretrained:
                self._start_from_a_frozen_fit(module)
            elif self.plan.may_be_closed and self.plan.max_steps >= QUICK_STEPS:
                self.is_closed = self._looks_closed(module)
            if self.is_closed and self.plan.may_be_closed and not self.plan.teacher:
                module.student.rule_out_garbage()
            for copy in (module.average, module.best.network):
                copy.load_state_dict(module.student.state_dict())
        module.consistency = self.plan.consistency_weight(self.is_closed)
        module.keeps_mix_ups = bool(self.plan.pretrained or self.plan.teacher)

    def on_save_checkpoint(self, _trainer: Trainer, _module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(is_closed=self.is_closed, teacher_run=self.teacher_fingerprint, frozen_loss=self.frozen_loss)
        checkpoint["frozen_piles"] = self.frozen_piles

    def on_load_checkpoint(self, _trainer: Trainer, _module: Any, checkpoint: dict[str, Any]) -> None:
        self.is_closed = checkpoint["is_closed"]
        self.frozen_loss = checkpoint.get("frozen_loss", math.inf)  # Before format 3, there was no such start.
        self.frozen_piles = checkpoint.get("frozen_piles", [])
        require(
            checkpoint.get("teacher_run") == self.teacher_fingerprint,
            "The run given as --model.teacher has changed since. Restore it, or choose another --run_dir.",
        )

    def _start_from_a_frozen_fit(self, module: Any) -> None:
        embedder = replace(self.student, network=module.average.eval())
        start = ranks.from_first(fit_frozen_start(embedder, self.data, self.plan))
        self.frozen_loss, self.is_closed = start.held_out_loss, self.is_closed or start.is_closed
        self.frozen_piles = start.piles
        module.student.head.load_state_dict(start.head)
        if family_of(module.student.backbone) != "batch_norm":  # Its features shift as soon as it sees a batch.
            module.student.linear.load_state_dict(start.linear)

    def _looks_closed(self, module: Any) -> bool:
        """The average's head stays at its start throughout."""
        embedder, loader = replace(self.student, network=module.average.eval()), self.data.loader
        settings = (embedder.features_fingerprint(), embedder.head.describe(), self.plan.seed)
        about = (str(settings), loader.store.keys, loader.split.labels)
        return any(
            self.data.cache.remembered(about, lambda: ranks.from_first([looks_closed(embedder, loader, self.plan)]))
        )
