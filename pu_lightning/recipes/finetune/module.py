"""The LightningModule: one training step for every head and backbone, and the guard against collapse."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from pu_lightning import ranks
from pu_lightning.errors import UserError, require
from pu_lightning.heads import UNLABELED, HeadFactory, ModifiedSoftmax, head_from_dict
from pu_lightning.model.backbones import backbone_config, create_backbone, family_of, with_own_weights
from pu_lightning.model.network import Network
from pu_lightning.recipes.defaults import WEIGHT_DECAY, Auto, choose_lr, choose_warm_up
from pu_lightning.recipes.evidence import head_curves
from pu_lightning.recipes.finetune import optimization
from pu_lightning.recipes.finetune.batch_norm import SharedBatchNorm
from pu_lightning.recipes.finetune.batches import Batch, as_batch
from pu_lightning.recipes.finetune.best import MIN_PATIENCE, BestSoFar, upgrade_format_1
from pu_lightning.recipes.finetune.calibration import calibrate
from pu_lightning.recipes.finetune.compilation import CompiledLoss
from pu_lightning.recipes.finetune.held_out import HeldOutScores
from pu_lightning.recipes.finetune.running_means import RunningMeans
from pu_lightning.recipes.finetune.survey import survey
from pu_lightning.recipes.plan import OptimizerFactory
from pu_lightning.storage import FORMAT_VERSION, check_version
from pu_lightning.terminal import say

_LARGE_BACKBONE = 1_000_000  # Weights. Few train a larger module from scratch on a handful of labels.


class PUModule(LightningModule):
    """A head on any backbone, for batches of (images, labels) with -1 for unlabeled.

    The `student` learns. Its moving `average` is scored on the held-out loader, and the `best` average is kept. Once
    that has stopped improving, it teaches the student for the rest of the run.
    """

    def __init__(
        self,
        classes: Sequence[str],
        backbone: str | nn.Module,
        *,
        pretrained: bool | Auto = "auto",
        backbone_args: dict[str, Any] | None = None,
        head: HeadFactory | dict[str, Any] = ModifiedSoftmax,
        garbage: bool = True,
        lr: float | Auto = "auto",
        weight_decay: float = WEIGHT_DECAY,
        optimizer: OptimizerFactory | None = None,
        consistency: float = 0.0,
        guard: bool = True,
    ) -> None:
        """
        Args:
            classes: The names of the labels 0, 1 and so on.
            backbone: A timm name, or a module that turns a batch of images into features.
            pretrained: Fetch a timm backbone's weights, and learn gently. `auto` does if it has any, and takes a
                module of your own to be pretrained if it has over a million weights.
            backbone_args: Passed on to `timm.create_model`.
            head: A class from `pu_lightning.heads`, or a `partial` of one.
            garbage: Add a last class, for images of none of the others.
            lr: The backbone's peak learning rate. `auto` suits its kind, for batches of about 64.
            weight_decay: For the backbone's weight matrices.
            optimizer: Makes an optimizer from groups of parameters, in place of AdamW.
            consistency: The weight of FixMatch's loss.
            guard: Protect against collapse. Without it, the latest average is the result.
        """
        super().__init__()
        classes = [str(name) for name in classes]
        require(len(classes) + garbage > 1, "There must be two classes, or one and garbage.")
        require(isinstance(backbone, str) or not backbone_args, "backbone_args is for a timm name. Remove it.")
        if optimizer:
            optimization.require_no_rates_of_its_own(optimizer)
        if isinstance(backbone, str):
            backbone, backbone_args = with_own_weights(backbone, backbone_args or {})
        if pretrained == "auto":
            pretrained = _has_weights(backbone, backbone_args)
        self.classes, self.pretrained, self.make_optimizer = classes, pretrained, optimizer
        self.timm_name, self.backbone_args = backbone if isinstance(backbone, str) else None, backbone_args or {}
        self.consistency, self.guard = consistency, guard
        self.keeps_mix_ups = False  # Those that the head came with. If not, it learns them from the held-out labels.
        self.warm_up_share, self.shares_batch_norm = choose_warm_up(), False

        self.student = Network(
            create_backbone(backbone, self.backbone_args, pretrained) if isinstance(backbone, str) else backbone,
            (head_from_dict(head) if isinstance(head, dict) else head)(len(classes), garbage),
        )
        self.lr = choose_lr(family_of(self.student.backbone) if pretrained else None) if lr == "auto" else lr
        self.weight_decay = weight_decay
        self.copy_student()
        self.num_labeled = self.num_unlabeled = 0.0
        self.held_out = HeldOutScores()
        self._unlogged = RunningMeans()
        self._step_loss: Callable[[Batch], tuple[Tensor, dict[str, Tensor]]] | None = None
        head = self.student.head.as_dict()  # A checkpoint holds plain values only, so that loading it runs no code.
        self.save_hyperparameters(ignore=["optimizer", *([] if self.timm_name else ["backbone"])])

    @property
    def teacher(self) -> Network | None:
        return None if self.best.teaches_since is None else self.best.network

    @property
    def result(self) -> Network:
        """The network to use: the best so far or, once that teaches, what has been learned from it."""
        return self.best.network if self.best.step and self.teacher is None else self.average

    def forward(self, images: Tensor) -> Tensor:
        """The result's logits of p(y | x), with garbage last."""
        return self.result.eval()(images)

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and what to log. Shapes are fixed and nothing is read back, so a graph can capture it."""
        views, head, targets = batch.views(), self.student.head, batch.beliefs()
        with SharedBatchNorm() if self.shares_batch_norm else nullcontext():
            logits = self.student(views)
        logged = {"train/logit_size": (logits.amax(dim=1) - logits.mean(dim=1)).mean().detach()}
        # The likelihood of each row's outcome.
        loss = (batch.weights * head(logits, batch.labels)).sum()
        if targets is None and self.teacher is not None:
            targets = self.teacher.head.beliefs(self.teacher(views), batch.labels)
        if targets is not None:
            # Imitation takes its place, so the head stays the teacher's. DDP still waits for the head's gradient.
            loss = 0 * loss - (batch.weights * (targets * logits.log_softmax(dim=1)).sum(dim=1)).sum()
        elif self.consistency and self.num_unlabeled:
            # Agreement with the average's confident guesses. The pile as a whole weighs as much as the labels do.
            weights = batch.weights * (batch.labels == UNLABELED) * (self.num_labeled / self.num_unlabeled)
            penalty, kept = head.consistency(logits, self.average(batch.views(weak=True)), weights)
            loss = loss + self.consistency * penalty
            logged |= {"kept": kept.detach(), "pile": weights.sum()}
        return loss, logged | {"train/loss": loss.detach()}

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss, logged = (self._step_loss or self.loss)(as_batch(batch))
        self._unlogged.add(logged)
        return loss

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        batch = as_batch(batch, is_held_out=True)
        self.held_out.update(self._scored.head, self._scored(batch.views()), batch)

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        """p(y | x), for images with or without their labels."""
        images = batch[0] if isinstance(batch, tuple | list) else batch
        return self(images.views() if isinstance(images, Batch) else images).softmax(dim=1)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        groups = optimization.parameter_groups(self.student, self.lr, self.weight_decay, self.pretrained)
        # Lightning refuses to clip the gradients of a fused optimizer.
        adamw = partial(torch.optim.AdamW, fused=not self.trainer.gradient_clip_val)
        optimizer = (self.make_optimizer or adamw)(groups)
        self._known_steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: optimization.warm_up_then_cosine(step, self._planned_steps(step), self.warm_up_share),
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        """Also moves the average, ahead of any callback that saves a checkpoint."""
        super().optimizer_step(*args, **kwargs)
        self._last_lr = self.trainer.optimizers[0].param_groups[0]["lr"]
        step = self.global_step + 1  # Lightning counts this step only afterwards.
        horizon = 1 + min(step / 5, self._planned_steps(step) / 40)
        get_ema_multi_avg_fn(decay=1 - 1 / horizon)(*self._averaged_tensors, None)

    def start_from(self, label_counts: np.ndarray, num_unlabeled: float) -> None:
        """Takes a first guess from the mix of outcomes."""
        self.num_labeled, self.num_unlabeled = float(label_counts.sum()), float(num_unlabeled)
        self.student.start_from(label_counts, num_unlabeled)
        self.copy_student()

    def copy_student(self) -> None:
        """For after the student has been changed by other means than training."""
        self.average, self.best = self.student.frozen_copy(), BestSoFar(self.student)

    def compile_loss(self, cache_dir: Path, warn: Callable[[str], None]) -> None:
        """Compiles augmentation, backbone and loss as one graph, or warns that it cannot."""
        self._step_loss = CompiledLoss(self.loss, cache_dir, warn)

    def setup(self, stage: str) -> None:
        """A new module has seen no image yet, so it takes a look at the loader."""
        if stage == "fit" and not self.student.linear.width:
            label_counts, num_unlabeled, example = survey(self.trainer, len(self.classes))
            self.student.to(example.device).try_on(example)
            self.start_from(label_counts, num_unlabeled)

    def on_fit_start(self) -> None:
        require(
            self.trainer.enable_validation or not self._may_collapse,
            "Without held-out images, a run this long would call the whole pile garbage. "
            "Pass `fit` a second loader, with a random tenth of the labeled images and of the pile.",
        )

    def on_train_start(self) -> None:
        self._averaged_tensors = self.average.learned_tensors(), self.student.learned_tensors()
        self._reported_step = self.global_step

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self.average.training or self.best.network.training:  # Their batch norms must not learn from a forward pass.
            self.average.eval()
            self.best.eval()

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Logs means, and only when a logger or a callback will look: reading them makes the host wait."""
        trainer, step = self.trainer, self.global_step
        is_due = step % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]
        is_last = trainer.is_last_batch or step == trainer.max_steps or trainer.should_stop
        if step == self._reported_step or not (is_due or is_last):
            return
        means, self._reported_step = self._unlogged.means(), step
        if is_due:
            self._unlogged.reset()
        if not math.isfinite(means["train/loss"]):
            raise self.diverged()
        if pile := means.pop("pile", 0):
            means["train/pseudo_labels_kept"] = means["kept"] / pile
        means.pop("kept", None)
        self.log_dict(means | {"train/lr": self._last_lr, "teacher/is_fixed": float(self.teacher is not None)})

    def on_validation_start(self) -> None:
        ranks.share_buffers(self._scored)

    def on_validation_epoch_end(self) -> None:
        loss, label_accuracy, pile_share, rows = self.held_out.take()
        labeled, sampled = self.held_out.take_rows("labeled"), self.held_out.take_rows("sampled")
        self.log("held_out/loss", loss, prog_bar=True, sync_dist=True)
        curves = head_curves(self._scored.head, self.classes)
        self.log_dict({"held_out/label_accuracy": label_accuracy, **curves}, sync_dist=True)
        if self.trainer.state.fn != "fit" or self.trainer.sanity_checking or self.teacher is not None:
            return
        if not math.isfinite(loss):
            raise self.diverged()
        require(
            0 < pile_share < 1 or not self._may_collapse,
            "The held-out loader needs labeled and unlabeled images, mixed as in training. "
            "On labels alone, the best score goes to a network that calls the whole pile garbage.",
        )
        step = self.global_step
        self.best.consider(self.average, loss, rows, step, always=not self.guard)
        if sampled and self.best.step == step and self._may_collapse:
            calibrate(self.best.network, *sampled)
        if self.guard and self.student.head.models_labeling and self.best.is_overdue(step, self._planned_steps(step)):
            self._let_the_best_teach(step)
        elif labeled and not self.keeps_mix_ups and step >= self._planned_steps(step) / 5:  # Sooner, it errs anywhere.
            for network in (self.student, self.average):
                network.head.learn_mix_ups(*labeled)

    def on_train_end(self) -> None:
        ranks.share_buffers(self.result)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(format_version=FORMAT_VERSION, outcomes=[self.num_labeled, self.num_unlabeled])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_version(checkpoint, "The checkpoint")
        if checkpoint["format_version"] == 1:  # Only `fit` wrote those, and it has counted the outcomes itself.
            checkpoint["state_dict"] = upgrade_format_1(checkpoint["state_dict"])
        else:
            self.num_labeled, self.num_unlabeled = checkpoint["outcomes"]

    def diverged(self) -> UserError:
        return UserError(
            f"Training diverged (NaN or infinity) near step {self.global_step}. Any earlier checkpoint is kept. "
            "Lower --model.lr, or try --trainer.precision 32-true."
        )

    @property
    def _scored(self) -> Network:
        return self.average if self.trainer.state.fn == "fit" else self.result

    @property
    def _may_collapse(self) -> bool:
        """Whether there is a pile to speak of, and time enough for the guard to matter."""
        has_pile = self.num_unlabeled >= max(20, 0.05 * self.num_labeled)
        is_long = self._planned_steps(0) >= 2 * MIN_PATIENCE
        return self.guard and self.student.head.models_labeling and has_pile and is_long

    def _planned_steps(self, step: int) -> int:
        """A run with no set end is taken to be halfway through."""
        return int(self._known_steps) if 0 < self._known_steps < math.inf else max(2 * step, 2000)

    def _let_the_best_teach(self, step: int) -> None:
        """Rewinds to the best network, to forget what was memorised since."""
        self.best.teaches_since = step
        for network in (self.student, self.average):
            network.load_state_dict(self.best.network.state_dict())
        optimization.forget_momentum(self.trainer.optimizers[0])  # Or it would move the head on.
        self.log("teacher/step", float(self.best.step), sync_dist=True)
        say(f"Step {step}: the held-out loss has stopped falling. Step {self.best.step} now teaches.")


def _has_weights(backbone: str | nn.Module, arguments: dict[str, Any] | None) -> bool:
    if isinstance(backbone, str):
        return bool(backbone_config(backbone, arguments).has_weights)
    sized = (parameter for parameter in backbone.parameters() if not nn.parameter.is_lazy(parameter))
    return sum(parameter.numel() for parameter in sized) > _LARGE_BACKBONE
