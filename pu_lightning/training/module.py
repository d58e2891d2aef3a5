"""The training recipe, for every head and backbone."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.classifier import Classifier
from pu_lightning.data.augmentation import Strength, augment
from pu_lightning.data.batches import TrainingBatch
from pu_lightning.data.datamodule import Auto, PUDataModule
from pu_lightning.data.sampling import Sampler, hold_out
from pu_lightning.data.splits import TRAIN
from pu_lightning.errors import UserError, require
from pu_lightning.frozen.fit import QUICK_STEPS, looks_closed
from pu_lightning.frozen.members import NEVER
from pu_lightning.heads import UNLABELED, HeadFactory, ModifiedSoftmax
from pu_lightning.results.scores import describe_head, score_held_out
from pu_lightning.storage import digest
from pu_lightning.terminal import say
from pu_lightning.training.choices import Consistency, Garbage, choose_backbone, choose_consistency, choose_garbage
from pu_lightning.training.teacher import Targets, Teacher, frozen_copy

if TYPE_CHECKING:
    from pu_lightning.training.trainer import PUTrainer

HEAD_LR = 0.02
WARM_UP_SHARE = 0.05


class PUModule(LightningModule):
    trainer: "PUTrainer"  # type: ignore[override]

    def __init__(
        self,
        data: PUDataModule,
        backbone: str = "auto",
        pretrained: bool | Auto = "auto",
        frozen: bool | Auto = "auto",
        backbone_args: dict[str, Any] | None = None,
        head: HeadFactory = ModifiedSoftmax,
        garbage: Garbage | Auto = "auto",
        lr: float | Auto = "auto",
        weight_decay: float = 0.05,
        augmentation: Strength = "strong",
        flip: bool = False,
        consistency: Consistency | Auto = "auto",
    ) -> None:
        """A head on a timm backbone.

        Args:
            backbone: A timm name. `auto` is convnext_atto.d2_in1k, or small_convnet for small images with many labels.
            pretrained: Start from the backbone's published weights. `auto` does if it has any.
            frozen: Keep the backbone as it is and fit only the head, in seconds. `auto` does for a pretrained
                backbone, unless there is a GPU and 1,000 labels, or you set `lr` or `trainer.max_steps`.
            backbone_args: Passed on to `timm.create_model`.
            head: ModifiedSoftmax, StandardSoftmax, SmoothedSoftmax or the path of your own class.
            garbage: Add a class for images of none of the known classes. `if_seen` leaves it empty unless the
                labels show that there are such images. `auto` is that, if any image is unlabeled.
            lr: The backbone's peak learning rate.
            weight_decay: AdamW's, for the weight matrices.
            augmentation: `weak` shifts the images. `strong` also warps, recolours and cuts holes in them.
            flip: Mirror half of the images. Good for photos, wrong for text.
            consistency: The weight of FixMatch's loss. `if_closed` is 1 where there is no garbage, and else 0.
        """
        super().__init__()
        require(lr == "auto" or lr > 0, "model.lr must be above 0.")
        require(weight_decay >= 0, "model.weight_decay cannot be negative.")
        require(isinstance(consistency, str) or consistency >= 0, "model.consistency cannot be negative.")
        data.require_a_spare_label(data.splits[TRAIN].labels)
        require(
            len(data.classes) > 1 or (garbage and data.num_unlabeled),
            f"The only class is '{data.classes[0]}'. Add another or unlabeled images, or pass --data.labels.",
        )
        models_labeling = head(len(data.classes), True).models_labeling
        self.data, self.weight_decay, self.augmentation, self.flip = data, weight_decay, augmentation, flip
        self.backbone, self.pretrained, self.frozen = choose_backbone(data, backbone, pretrained, frozen)
        self.garbage = choose_garbage(data, models_labeling) if garbage == "auto" else garbage
        self.consistency = choose_consistency(models_labeling, self.frozen) if consistency == "auto" else consistency
        self.lr = (2e-4 if self.pretrained else 2e-3) if lr == "auto" else lr
        self.may_be_closed = self.garbage == "if_seen" and models_labeling and len(data.classes) > 1
        self.is_closed = not self.garbage

        arguments = backbone_args or {}
        preprocessing = data.preprocessing_for(self.backbone, arguments, self.pretrained)
        self.student = Classifier(
            data.classes, bool(self.garbage), head, preprocessing, self.backbone, arguments, self.pretrained
        )
        self.student.head.start_from(torch.tensor(data.outcome_counts[:UNLABELED]), data.num_unlabeled)
        self.average = frozen_copy(self.student)
        self.teacher = Teacher(self.student)
        self.targets: Targets | None = None
        self.latest: dict[str, float] = {}
        self._unlogged: dict[str, list[Tensor]] = defaultdict(list)

    @property
    def result(self) -> Classifier:
        """The classifier to export."""
        return self.teacher.classifier if self.teacher.fixed_at is None else self.average

    @property
    def consistency_weight(self) -> float:
        weight = float(self.is_closed) if self.consistency == "if_closed" else self.consistency
        return weight if self.data.num_unlabeled else 0

    def views(self, batch: TrainingBatch, strength: Strength) -> Tensor:
        return augment(batch.images, batch.draws, self.student.preprocessing, strength, self.flip)

    def loss(self, batch: TrainingBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and what to log. Shapes are fixed and nothing is read back, so a graph can capture it."""
        logits, head = self.student(self.views(batch, self.augmentation)), self.student.head
        losses = head(logits, batch.labels)
        logged = {"train/logit_size": (logits.amax(dim=1) - logits.mean(dim=1)).mean().detach()}
        if self.targets is not None:
            # The head stays the teacher's. It only stays in the graph because DDP waits for every gradient.
            losses = self.targets.cross_entropy(logits, batch.rows) + 0 * losses
        elif self.consistency_weight:
            with torch.no_grad():
                weak_logits = self.average(self.views(batch, "weak"))
            penalties, kept = head.consistency(logits, weak_logits)
            # The pile's weights add up to its rows per label, and this term wants their mean.
            shares = (batch.labels == UNLABELED) * (self.data.num_labeled / self.data.num_unlabeled)
            losses = losses + self.consistency_weight * shares * penalties
            logged["train/pseudo_labels_kept"] = (batch.weights * shares * kept).sum().detach()
        loss = (batch.weights * losses).sum()
        return loss, logged | {"train/loss": loss.detach()}

    def training_step(self, batch: TrainingBatch, _index: int) -> Tensor:
        loss, logged = self.loss(batch)
        for name, value in logged.items():
            self._unlogged[name].append(value)
        return loss

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        """The rest of a step happens here: `on_train_batch_end` would come after the checkpoint is saved."""
        super().optimizer_step(*args, **kwargs)
        step = self.global_step + 1  # Lightning counts this step only afterwards.
        self._update_average(step)
        if step % self.trainer.log_every_n_steps == 0 or step == self.trainer.max_steps:
            self._log_training(step)
        if self.teacher.wants_check(step, self.trainer.max_steps, len(self.held_out.rows) / self.data.batch_size):
            self._check_held_out(step)

    def train_dataloader(self) -> "_Sized":
        steps_left = self.trainer.max_steps - self.global_step
        return _Sized(self._training_batches, max(steps_left, 1) * self.trainer.accumulate_grad_batches)

    def _training_batches(self) -> Iterator[TrainingBatch]:
        data, labels = self.data, self.data.splits[TRAIN].labels

        def remaining(sampler: Sampler) -> Iterator[TrainingBatch]:
            steps = range(self.global_step, self.trainer.max_steps)
            return self.loader.sampled(sampler, steps, self.trainer.accumulate_grad_batches, data.seed)

        # First fit the likelihood, without the held-out rows.
        batches = remaining(Sampler.favouring_labels(self.fitted, labels, data.batch_size, data.seed))
        while self.teacher.fixed_at is None:
            yield next(batches)
        del batches

        # Then imitate the teacher, on all rows.
        self.targets = Targets(self.teacher.classifier, self.loader.in_order(self.rows, "Teaching"), len(labels))
        yield from remaining(Sampler.uniform(self.rows, labels, data.batch_size, data.seed))

    def setup(self, stage: str) -> None:
        ranks.wait_for_all()  # Meet now, while no rank is hours behind.
        self.data.decode(self.student.preprocessing, list(self.data.splits))
        ranks.wait_for_all()
        self.rows = self.data.rows_with_loss(self.student.head, self.consistency_weight)
        labels = self.data.splits[TRAIN].labels
        self.fitted, self.held_out = hold_out(self.rows, labels, len(self.data.classes), self.data.seed)

    def on_fit_start(self) -> None:
        self.data.caches[TRAIN].move_to(self.device)
        self.loader = self.data.loader(TRAIN, self.device)
        is_new = self.trainer.ckpt_path is None
        if self.may_be_closed and is_new and self.trainer.max_steps >= QUICK_STEPS:
            self._rule_out_garbage_if_unseen()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["is_closed"] = self.is_closed

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.is_closed = checkpoint["is_closed"]

    def on_train_start(self) -> None:
        self._averaged_tensors = self.average.learned_tensors(), self.student.learned_tensors()

    def on_train_batch_start(self, _batch: object, index: int) -> None:
        # Dropout must draw the same numbers whether or not the run was interrupted.
        position = (self.data.seed, self.global_step, index % self.trainer.accumulate_grad_batches, self.global_rank)
        # `torch.manual_seed` would format a stack trace for each kind of accelerator that is not in use.
        seed_device = torch.cuda.manual_seed if self.device.type == "cuda" else torch.default_generator.manual_seed
        seed_device(int(digest(str(position)), 16))

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        backbone = [parameter for parameter in self.student.backbone.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [matrix for matrix in backbone if matrix.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [vector for vector in backbone if vector.ndim <= 1]},
            {"params": list(self.student.linear.parameters()), "lr": self.lr * (10 if self.pretrained else 1)},
            {"params": list(self.student.head.parameters()), "lr": HEAD_LR},
        ]
        # Lightning refuses to clip the gradients of a fused optimizer.
        optimizer = torch.optim.AdamW(groups, self.lr, weight_decay=0, fused=not self.trainer.gradient_clip_val)
        max_steps = self.trainer.max_steps

        def warm_up_then_cosine(step: int) -> float:
            return min((step + 1) / (WARM_UP_SHARE * max_steps), (1 + math.cos(math.pi * step / max_steps)) / 2)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_up_then_cosine)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def held_out_logits(self, classifier: Classifier) -> Iterator[tuple[Tensor, Tensor]]:
        for _, images, labels in self.loader.in_order(self.held_out.rows):
            yield classifier.infer(images), labels.to(classifier.device)

    def report(self, metrics: dict[str, float], step: int) -> None:
        self.latest |= metrics
        self.trainer.report(metrics, step)

    def _rule_out_garbage_if_unseen(self) -> None:
        self.is_closed = looks_closed(self.average, self.data)
        if self.is_closed:
            for classifier in (self.student, self.average):
                classifier.linear.bias.data[-1] = NEVER

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        horizon = 1 + min(step / 5, self.trainer.max_steps / 40)
        torch._foreach_lerp_(*self._averaged_tensors, 1 / horizon)

    def _log_training(self, step: int) -> None:
        means = torch.stack([torch.stack(values).mean() for values in self._unlogged.values()])
        metrics = dict(zip(self._unlogged, (ranks.add_up(means) / ranks.world_size()).tolist(), strict=True))
        self._unlogged.clear()
        if not math.isfinite(metrics["train/loss"]):
            raise self.diverged()
        lr, is_fixed = self.trainer.optimizers[0].param_groups[0]["lr"], float(self.teacher.fixed_at is not None)
        self.report(metrics | {"train/lr": lr, "teacher/is_fixed": is_fixed}, step)

    def _check_held_out(self, step: int) -> None:
        ranks.share_buffers(self.average)
        metrics = score_held_out(self.average, self.held_out_logits(self.average), self.held_out.weights)
        if not math.isfinite(metrics["held_out/loss"]):
            raise self.diverged()
        self.teacher.consider(self.average, metrics, step)
        self.report(metrics | describe_head(self.average), step)
        if self.student.head.models_labeling and self.teacher.is_overdue(step, self.trainer.max_steps):
            self._fix_teacher(step)

    def _fix_teacher(self, step: int) -> None:
        """Rewinds to the teacher, to forget what was memorised since."""
        self.teacher.fixed_at = step
        for classifier in (self.student, self.average):
            classifier.load_state_dict(self.teacher.classifier.state_dict())
        for state in self.trainer.optimizers[0].state.values():
            state["exp_avg"].zero_()  # Or momentum would move the head on.
        self.report({"teacher/step": self.teacher.step}, step)
        say(f"Step {step}: the held-out loss has stopped falling. Step {self.teacher.step} now teaches.")

    def diverged(self) -> UserError:
        return UserError(
            f"Training diverged (NaN or infinity) near step {self.global_step}. Any earlier checkpoint is kept. "
            "Lower --model.lr, or try --trainer.precision 32-true."
        )


@dataclass
class _Sized:
    """Given a length, Lightning does not fetch a batch ahead, which would miss the switch to the teacher."""

    batches: Callable[[], Iterator[TrainingBatch]]
    length: int

    def __iter__(self) -> Iterator[TrainingBatch]:
        return self.batches()

    def __len__(self) -> int:
        return self.length
