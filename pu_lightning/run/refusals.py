"""Options that the chosen recipe cannot honour. Each is refused by name, so that none is ignored."""

from typing import Any

from pu_lightning.errors import require, some_of
from pu_lightning.heads import Head, ModifiedSoftmax
from pu_lightning.model.backbones import EMBEDDINGS
from pu_lightning.model.classifier import Classifier
from pu_lightning.run.facts import Facts
from pu_lightning.run.settings import ModelSettings, Settings

_SHORTEN = "Shorten the run with --trainer.max_steps."
_WHOLE_CHECKS = "The guard against collapse needs the whole held-out sample."
_NOT_IN_A_RUN = {
    "fast_dev_run": _SHORTEN,
    "limit_train_batches": _SHORTEN,
    "overfit_batches": _SHORTEN,
    "limit_val_batches": _WHOLE_CHECKS,
    "limit_test_batches": "A run scores its whole test split.",
    "limit_predict_batches": "The counts need a prediction for every image.",
    "inference_mode": "A run calls none of the loops that it applies to.",
    "barebones": "A run needs its logs and its checkpoint.",
    "enable_checkpointing": "A run resumes from its checkpoint. See --trainer.checkpoint_minutes.",
    "use_distributed_sampler": "Each batch is already dealt out over the processes.",
    "reload_dataloaders_every_n_epochs": "Batches follow from the step alone.",
}
# Besides its default, each may have the values that say what a frozen fit does anyway.
_FINE_TUNING_ONLY: dict[str, tuple[Any, ...]] = {
    "data.batch_size": (),
    "model.lr": (),
    "model.weight_decay": (),
    "model.optimizer": (),
    "model.augmentation": ("none",),
    "model.flip": (),
    "trainer.max_epochs": (),
    "trainer.compile": (False,),
    "trainer.strategy": (),
    "trainer.accumulate_grad_batches": (),
    "trainer.val_check_interval": (),
    "trainer.check_val_every_n_epoch": (),
    "trainer.log_every_n_steps": (),
    "trainer.checkpoint_minutes": (),
}
_IMAGES_ONLY: dict[str, tuple[Any, ...]] = {
    "data.image_size": (),
    "data.bands": (),
    "data.framing": (),
    "model.backbone": (EMBEDDINGS,),
    "model.weights": (),
    "model.pretrained": (False,),
    "model.backbone_args": (),
    "model.teacher": (),
    "trainer.precision": (32, "32-true"),
}


def check(settings: Settings, facts: Facts, frozen: bool) -> None:
    trainer = settings.trainer
    require(
        not (facts.own_weights and settings.model.pretrained is False),
        "model.pretrained is false, so the weights that you name would not be used. Remove one of the two.",
    )
    if facts.images.embedding_width:
        _check_embeddings(settings, facts.images.embedding_width)
    else:
        require(settings.model.backbone != EMBEDDINGS, "These are images, not embeddings. Remove --model.backbone.")
    if facts.teacher:
        _check_student(settings.model, facts.teacher, facts.classes)
    if frozen:
        _check_frozen(settings)
    for name, reason in _NOT_IN_A_RUN.items():
        require(name not in trainer.lightning, f"`fit` cannot honour trainer.{name}, so remove it. {reason}")
    require(
        not isinstance(trainer.lightning.get("logger"), bool),
        "trainer.logger takes loggers to add. A run always writes metrics.csv, and --wandb.mode disabled stops W&B.",
    )
    require(
        trainer.val_check_interval is None or trainer.check_val_every_n_epoch is None,
        "trainer.val_check_interval and trainer.check_val_every_n_epoch set the same thing. Remove one.",
    )


def fine_tuning_options(settings: Settings) -> list[str]:
    """Those that have been set."""
    of_lightning = [f"trainer.{name}" for name in settings.trainer.lightning if name != "num_nodes"]
    return _changed(settings, _FINE_TUNING_ONLY) + of_lightning


def _check_frozen(settings: Settings) -> None:
    unused = fine_tuning_options(settings)
    chosen = ", which `auto` chose here," if settings.model.frozen == "auto" else ""
    require(
        not unused,
        f"A frozen fit{chosen} cannot honour {some_of(unused, 20)}. Remove that, or fine-tune: --model.frozen false.",
    )


def _check_embeddings(settings: Settings, width: int) -> None:
    require(width > 1, "An embedding must have at least two numbers. Check the shape of the array.")
    unused = _changed(settings, _IMAGES_ONLY) + ["model.frozen"] * (settings.model.frozen is False)
    require(not unused, f"Embeddings skip the backbone, so a fit on them cannot honour {some_of(unused)}. Remove that.")


def _changed(settings: Settings, harmless_values: dict[str, tuple[Any, ...]]) -> list[str]:
    """Those of the options that have neither their default nor a harmless value."""
    changed = []
    for option, harmless in harmless_values.items():
        section, name = option.split(".")
        values = getattr(settings, section)
        if getattr(values, name) not in (getattr(type(values), name), *harmless):
            changed.append(option)
    return changed


def _check_student(model: ModelSettings, teacher: Classifier, classes: list[str]) -> None:
    """A teacher settles these options, so the user must not have asked for anything else."""
    require(
        teacher.known_classes == classes,
        f"The teacher {model.teacher} knows {some_of(teacher.known_classes)}, but the labels are "
        f"{some_of(classes)}. Use the teacher's labeled images, and add a new pile with --data.unlabeled.",
    )
    head = teacher.head
    require(type(head) is not Head, f"The teacher {model.teacher} has a head of your own. Name it with --model.head.")
    require(model.frozen in ("auto", False), "A student's backbone has to learn. Remove --model.frozen.")
    require(model.consistency in ("auto", 0), "A student learns from its teacher alone. Remove --model.consistency.")
    require(
        model.head(len(classes), True).describe() in (head.describe(), ModifiedSoftmax(1, True).describe()),
        f"A student has its teacher's head, which is {head.describe()}. Remove --model.head.",
    )
    require(
        model.garbage == "auto" or bool(model.garbage) == head.garbage,
        "A student has a garbage class if its teacher has one. Remove --model.garbage.",
    )
