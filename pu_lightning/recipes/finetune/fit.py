"""Fine-tuning, or training from scratch: `PUModule` and `PUDataModule` under Lightning's Trainer."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pu_lightning import ranks
from pu_lightning.data.cache import Cache
from pu_lightning.data.loader import Loaded
from pu_lightning.data.splits import Split
from pu_lightning.errors import UserError
from pu_lightning.model.backbones import with_image_size
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.defaults import choose_warm_up
from pu_lightning.recipes.evidence import Evidence
from pu_lightning.recipes.finetune.batch_norm import has_batch_norm
from pu_lightning.recipes.finetune.checkpoints import Checkpoints
from pu_lightning.recipes.finetune.checks import HeldOutChecks
from pu_lightning.recipes.finetune.datamodule import PUDataModule
from pu_lightning.recipes.finetune.module import PUModule
from pu_lightning.recipes.finetune.progress import PACE, Progress
from pu_lightning.recipes.finetune.start import Start
from pu_lightning.recipes.finetune.trainer import RunLogger, build_trainer, has_a_bar_of_its_own
from pu_lightning.recipes.frozen.fit import FrozenFit, frozen_counterpart
from pu_lightning.recipes.frozen.judges import judge_labels
from pu_lightning.recipes.plan import Log, NoLog, Plan, Trained


class FineTuning:
    """Resumes from `checkpoint` if it exists. What the user's callbacks and loggers write goes below `directory`."""

    def __init__(self, plan: Plan, train: Split, cache: Cache, directory: Path, checkpoint: Path) -> None:
        self.plan, self.checkpoint = plan, checkpoint
        self.module = module = PUModule(
            train.classes,
            plan.backbone,
            pretrained=plan.pretrained,
            backbone_args=with_image_size(plan.backbone, plan.backbone_args, plan.image_size),
            head=plan.head,
            garbage=bool(plan.garbage),
            lr=plan.lr,
            weight_decay=plan.weight_decay,
            optimizer=plan.optimizer,
            consistency=plan.consistency_weight(is_closed=not plan.garbage),
            guard=plan.teacher is None,  # The student of another run cannot collapse.
        )
        self.classifier = Classifier(
            module.student, train.classes, plan.preprocessing, plan.backbone, plan.backbone_args, plan.precision
        )
        module.warm_up_share = choose_warm_up(plan.batch_size)
        module.start_from(train.label_counts, train.num_unlabeled)
        if plan.teacher:
            module.student.head.load_state_dict(plan.teacher.head.state_dict())
        module.shares_batch_norm = plan.shares_batch_norm and has_batch_norm(module.student)
        if plan.compile and module.shares_batch_norm:  # The compiler would leave each rank its own statistics.
            cache.warnings.add("The step is not compiled, as batch norm pools its statistics over the ranks.")
        elif plan.compile:
            module.compile_loss(cache.directory / "compiled", cache.warnings.add)

        self.data = data = PUDataModule(
            train,
            batch_size=plan.batch_size,
            augmentation=plan.augmentation,
            flip=plan.flip,
            cache=cache,
            seed=plan.seed,
            teacher=plan.teacher,
            teach_held_out=True,
        )
        data.preprocessing = plan.preprocessing

        self.start = Start(plan, data, self.classifier)
        self.saver = Checkpoints(checkpoint, plan.checkpoint_minutes, plan.seed)
        self.progress = Progress(plan.enable_progress_bar and not has_a_bar_of_its_own(plan), plan.batch_size)
        callbacks = [self.start, HeldOutChecks(data, plan.steps_between_checks), self.progress, self.saver]
        self.trainer = build_trainer(plan, callbacks, directory, cache.warnings.add)

    def train(self, log: Log) -> Trained:
        module, trainer = self.module, self.trainer
        trainer.loggers, self.saver.before_saving = [*trainer.loggers, RunLogger(log)], log.flush
        try:
            trainer.fit(module, self.data, ckpt_path=self.checkpoint if self.checkpoint.exists() else None)
        except torch.OutOfMemoryError as error:
            raise UserError("The GPU is out of memory. Raise --trainer.accumulate_grad_batches.") from error
        except (RuntimeError, MisconfigurationException) as error:
            # EarlyStopping and ModelCheckpoint find out only at the first check that their metric is not logged.
            if not re.match(r"Early stopping conditioned|`ModelCheckpoint\(monitor", str(error)):
                raise
            raise UserError("A callback monitors a metric that is not logged. Monitor held_out/loss.") from error
        steps = trainer.global_step
        # Lightning logs only at whole intervals, which the last step need not end.
        last = {name: value.item() for name, value in trainer.callback_metrics.items() if name.startswith("train/")}
        if steps % trainer.log_every_n_steps:  # type: ignore[attr-defined]
            log.log({name: value for name, value in last.items() if name not in PACE}, steps)

        speed = steps * self.plan.batch_size / self.progress.seconds if steps else 0
        if module.best.step and self.start.frozen_loss < module.best.loss:
            return replace(self._fall_back(), steps=steps, images_per_second=speed)

        module.to(self.plan.device).eval()
        ranks.share_buffers(module.result)  # Training ends with that too, but may have had no step left to take.
        garbage_is_empty = self.start.is_closed and bool(self.plan.garbage)
        classifier = replace(self.classifier, network=module.result, garbage_is_empty=garbage_is_empty)
        least_memorised = replace(classifier, network=module.best.network) if module.best.step else classifier
        evidence = self._evidence(classifier, least_memorised)
        return Trained(classifier, evidence, self.data.loader, steps, speed, is_frozen=False)

    def _fall_back(self) -> Trained:
        split, cache = self.data.split, self.data.cache
        cache.warnings.add(
            "Fine-tuning did not beat the frozen backbone on the held-out images, so the frozen fit is the result "
            f"(a loss of {self.module.best.loss:.4g} against {self.start.frozen_loss:.4g})."
        )
        return FrozenFit(frozen_counterpart(self.plan, split), split, cache).train(NoLog())

    def _evidence(self, classifier: Classifier, least_memorised: Classifier) -> Evidence:
        loader, held_out = self.data.loader, self.data.held_out
        evidence = Evidence(classifier, loader, is_tuned=True)
        evidence.frozen_piles = self.start.frozen_piles

        def record(batch: Loaded) -> None:
            logits = classifier.infer(batch.images)
            posterior = classifier.head.posterior(logits, batch.labels)
            evidence.record_predictions(batch.rows, logits, posterior)
            evidence.record_counts(batch.rows, posterior)

        evidence.record_pass(loader, "Predicting", record, classifier.fingerprint)
        for rows, images, labels in loader.in_order(held_out.rows):
            evidence.record_held_out(rows, least_memorised.infer(images), labels, least_memorised.head, held_out)
        judge_labels(evidence, least_memorised, loader, self.plan)
        evidence.merge(self.plan.device)
        return evidence
