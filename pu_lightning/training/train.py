"""The two ways to train, behind one call."""

import time
from pathlib import Path

import torch

from pu_lightning import ranks
from pu_lightning.errors import UserError
from pu_lightning.frozen.fit import fit_frozen, held_out_logits
from pu_lightning.results.scores import describe_head, score_held_out
from pu_lightning.results.summary import Trained
from pu_lightning.training.checkpoints import Checkpoints
from pu_lightning.training.module import PUModule
from pu_lightning.training.progress import Progress
from pu_lightning.training.trainer import PUTrainer


def train(module: PUModule, trainer: PUTrainer, checkpoint: Path) -> Trained:
    """Resumes from `checkpoint` if it exists. A frozen fit needs none: the cache of features is what takes time."""
    try:
        return _fit_frozen(module, trainer) if module.frozen else _fine_tune(module, trainer, checkpoint)
    except torch.OutOfMemoryError as error:
        raise UserError("The GPU is out of memory. Raise --trainer.accumulate_grad_batches.") from error


def _fine_tune(module: PUModule, trainer: PUTrainer, checkpoint: Path) -> Trained:
    progress = Progress(trainer.show_progress)
    trainer.callbacks += [progress, Checkpoints(checkpoint, trainer.checkpoint_minutes)]
    trainer.fit(module, ckpt_path=checkpoint if checkpoint.exists() else None)
    module.to(trainer.strategy.root_device)
    ranks.share_buffers(module.result)
    speed = trainer.max_steps * module.data.batch_size / progress.seconds
    return Trained(
        module.result,
        module.teacher.metrics,
        module.teacher.classifier,
        None,
        module.is_closed,
        trainer.max_steps,
        speed,
    )


def _fit_frozen(module: PUModule, trainer: PUTrainer) -> Trained:
    classifier, data, started = module.student.to(trainer.strategy.root_device), module.data, time.monotonic()
    cross_fit = fit_frozen(
        classifier, data, trainer.max_steps, module.may_be_closed, module.consistency_weight, trainer.report
    )
    speed = data.outcome_counts.sum().item() / (time.monotonic() - started)
    held_out = score_held_out(classifier, held_out_logits(cross_fit, classifier, data), cross_fit.sample.weights)
    trainer.report(held_out | describe_head(classifier), trainer.max_steps)
    return Trained(classifier, held_out, classifier, cross_fit, cross_fit.is_closed, trainer.max_steps, speed)
