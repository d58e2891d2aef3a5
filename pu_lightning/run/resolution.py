"""Settles every `auto`. Nothing here looks at the machine, the disk or the clock."""

import math
from typing import Any

import numpy as np

from pu_lightning.data.augmentation import Strength
from pu_lightning.data.sampling import labeled_share_of_a_batch
from pu_lightning.errors import require
from pu_lightning.heads import OTHER, head_from_dict
from pu_lightning.model.backbones import EMBEDDINGS, PIXELS, SMALL_CONVNET, backbone_config, family_by_name
from pu_lightning.model.precision import Precision
from pu_lightning.model.preprocessing import SMALL_IMAGE
from pu_lightning.recipes.defaults import (
    DEFAULT_BACKBONE,
    FEWEST_FOR_BATCH_NORM,
    LIGHT_BACKBONE,
    PIXELS_SIZE,
    SMALLEST_FOR_WEIGHTS,
    Auto,
    choose_affordable_size,
    choose_batch_size,
    choose_frozen_steps,
    choose_lr,
    choose_preprocessing,
)
from pu_lightning.recipes.plan import Consistency, Frozen, Garbage, Plan
from pu_lightning.run import refusals
from pu_lightning.run.facts import Facts, Hardware, Trial
from pu_lightning.run.settings import Settings, TrainerSettings

ENOUGH_LABELS_TO_TUNE = 1000
_FEW_LOOKS_AT_A_LABEL = 8
_NOT_PASSED_ON = ("num_nodes", "sync_batchnorm")  # A run sees to these itself.
_NEARLY, _FAINT = 0.75, 0.1  # A share of a gain in the trial, and a gain that may be luck.


def resolve(settings: Settings, facts: Facts, hardware: Hardware) -> Plan:
    """Raises `UserError` for an option that the chosen recipe cannot honour."""
    data, model, trainer, teacher = settings.data, settings.model, settings.trainer, facts.teacher
    on_gpu = hardware.gpus > 0 if trainer.accelerator == "auto" else trainer.accelerator != "cpu"
    require(hardware.gpus or not on_gpu, "There is no GPU here. Pass --trainer.accelerator cpu.")
    require(
        len(facts.classes) > 1 or (model.garbage and facts.num_unlabeled),
        f"The only class is '{facts.classes[0]}'. Add another or unlabeled images, or pass --data.labels.",
    )
    backbone, arguments = facts.own_weights or (model.backbone, model.backbone_args or {})
    backbone, pretrained, frozen = _choose_backbone(backbone, arguments, settings, facts, on_gpu)
    refusals.check(settings, facts, bool(frozen))

    head = head_from_dict(teacher.head.as_dict()) if teacher else model.head
    models_labeling = head(len(facts.classes), True).models_labeling
    garbage = _choose_garbage(model.garbage, facts, models_labeling)
    require(
        garbage or not facts.has_known_garbage,
        f"Some images are known to be {OTHER}, but the model has no class for them. "
        "Remove --model.garbage false, from the teacher's run too if there is one.",
    )
    framing = _unless_auto(data.framing, "whole")
    affordable = choose_affordable_size(facts.num_images, on_gpu, hardware.cores)
    size = PIXELS_SIZE if facts.trial and backbone == PIXELS else data.image_size
    may_enlarge = on_gpu or bool(frozen)
    preprocessing = choose_preprocessing(
        backbone, arguments, pretrained, size, facts.images, framing, affordable, may_enlarge
    )
    usual_batch_size = choose_batch_size(facts.num_images, facts.images.size, preprocessing.image_size)
    batch_size = _unless_auto(data.batch_size, usual_batch_size)
    steps_per_epoch = math.ceil(facts.num_images / batch_size)
    max_steps = _choose_steps(trainer, _usual_steps(facts, batch_size, pretrained, frozen, on_gpu), steps_per_epoch)
    # Small images are bound by kernel launches, and a short run cannot earn the time back.
    compiling_pays = on_gpu and not frozen and preprocessing.image_size >= 128 and max_steps * batch_size >= 1e6
    family = family_by_name(backbone, arguments) if pretrained and not frozen and model.lr == "auto" else None
    augmentation = "none" if frozen else _usual_augmentation(facts, pretrained, max_steps * batch_size)
    share = batch_size / hardware.processes / trainer.accumulate_grad_batches
    require(
        frozen or share >= 1,
        f"A batch of {batch_size} cannot be dealt out over {hardware.processes} processes and "
        f"{trainer.accumulate_grad_batches} accumulated passes. Raise --data.batch_size, or use fewer.",
    )
    shares_batch_norm = hardware.processes > 1 and (
        share < FEWEST_FOR_BATCH_NORM or "sync_batchnorm" in trainer.lightning
    )
    return Plan(
        seed=settings.seed,
        backbone=backbone,
        backbone_args=arguments,
        pretrained=pretrained,
        preprocessing=preprocessing,
        framing=framing,
        frozen=frozen,
        head=head,
        garbage=garbage,
        consistency=_unless_auto(model.consistency, _usual_consistency(facts, models_labeling, frozen)),
        may_be_closed=garbage == "if_seen" and models_labeling and len(facts.classes) > 1,
        random_labels=_unless_auto(data.random_labels, bool(data.simulate and data.simulate.picking == "random")),
        teacher=teacher,
        max_steps=max_steps,
        on_gpu=on_gpu,
        processes=hardware.processes,
        workers=_unless_auto(data.workers, hardware.workers),
        enable_progress_bar=trainer.enable_progress_bar,
        augmentation=_unless_auto(model.augmentation, augmentation),
        flip=model.flip,
        lr=_unless_auto(model.lr, choose_lr(family, batch_size)),
        weight_decay=model.weight_decay,
        optimizer=model.optimizer,
        batch_size=batch_size,
        precision=_choose_precision(trainer, hardware, on_gpu),
        compile=_unless_auto(trainer.compile, compiling_pays),
        steps_between_checks=_steps_between_checks(trainer, steps_per_epoch),
        checkpoint_minutes=trainer.checkpoint_minutes,
        shares_batch_norm=shares_batch_norm,
        trainer_options=_passed_on(trainer),
    )


def is_open_to_trial(settings: Settings, plan: Plan) -> bool:
    """Whether the plan's backbone is only a first guess. Fine-tuning needs no trial, as it adapts to any images."""
    model, data = settings.model, settings.data
    is_free = {model.backbone, model.pretrained, model.frozen, data.image_size, data.framing} == {"auto"}
    return is_free and bool(plan.frozen) and plan.backbone == DEFAULT_BACKBONE and not plan.backbone_args


def settled_options(plan: Plan) -> dict[str, Any]:
    """What `auto` stands for in each option that the plan's recipe uses, as a config would say it."""
    names = ["model.backbone", "model.pretrained", "model.frozen", "model.garbage", "model.consistency"]
    names += ["data.workers", "trainer.max_steps"]
    if not plan.preprocessing.embedding_width:
        names += ["data.image_size", "data.framing", "trainer.precision"]
    if not plan.frozen:
        names += ["model.lr", "model.augmentation", "data.batch_size", "trainer.compile"]
    return {name: getattr(plan, name.partition(".")[2]) for name in names}


def _unless_auto(setting: Any, usual: Any) -> Any:
    return usual if setting == "auto" else setting


def _choose_backbone(
    backbone: str, arguments: dict[str, Any], settings: Settings, facts: Facts, on_gpu: bool
) -> tuple[str, bool, Frozen]:
    """Also whether it is pretrained, and whether it stays frozen."""
    model, trainer, has_few_labels = settings.model, settings.trainer, facts.num_labeled < ENOUGH_LABELS_TO_TUNE
    pretrained, frozen = model.pretrained, model.frozen
    if facts.images.embedding_width:
        return EMBEDDINGS, False, _unless_auto(frozen, True)
    if facts.trial and (instead := _preferred_by(facts.trial, facts)):
        return instead, False, instead == PIXELS
    means_to_train = model.lr != "auto" or trainer.max_steps != "auto" or trainer.max_epochs or facts.teacher
    may_start_from_scratch = (
        backbone == pretrained == "auto" and facts.images.size <= SMALL_IMAGE and not has_few_labels
    )
    if frozen == "auto" and (means_to_train or (may_start_from_scratch and refusals.fine_tuning_options(settings))):
        frozen = False
    if backbone == "auto":
        backbone = _usual_backbone(pretrained, frozen, facts, on_gpu)
    if pretrained == "auto":
        pretrained = bool(backbone_config(backbone, arguments).has_weights)
    if frozen == "auto":
        frozen = pretrained and (has_few_labels or not on_gpu)
    return backbone, pretrained, frozen


def _usual_backbone(pretrained: bool | Auto, frozen: Frozen | Auto, facts: Facts, on_gpu: bool) -> str:
    wants_weights = pretrained is True or frozen in (True, "linear")
    wants_its_own = pretrained is False or facts.teacher
    if facts.images.size > SMALL_IMAGE or wants_weights:
        return LIGHT_BACKBONE if wants_its_own else DEFAULT_BACKBONE
    is_too_slow = frozen is False and not on_gpu  # A CPU would need hours for the steps that suit a small network.
    is_too_small = facts.images.size < SMALLEST_FOR_WEIGHTS
    return SMALL_CONVNET if wants_its_own or is_too_slow or is_too_small else DEFAULT_BACKBONE


def _preferred_by(trial: Trial, facts: Facts) -> str | None:
    """Where raw pixels nearly match pretrained features, a network that learns its own will beat both."""
    can_learn = facts.images.size <= SMALL_IMAGE and facts.num_labeled >= ENOUGH_LABELS_TO_TUNE
    if can_learn and trial.pixels > _NEARLY * trial.pretrained:
        return SMALL_CONVNET
    return PIXELS if _NEARLY * trial.pixels > max(trial.pretrained, _FAINT) else None


def _choose_garbage(setting: Garbage | str, facts: Facts, models_labeling: bool) -> Garbage:
    if facts.teacher:
        return facts.teacher.head.garbage
    can_be_tested = models_labeling and len(facts.classes) > 1
    usual = False if not facts.num_unlabeled else "if_seen" if can_be_tested else True
    return _unless_auto(setting, usual)


def _usual_consistency(facts: Facts, models_labeling: bool, frozen: Frozen) -> Consistency:
    """With garbage about, it helps the frozen fit but not fine-tuning. The plain heads are left plain."""
    if facts.teacher or not models_labeling:
        return 0.0
    return 1.0 if frozen else "if_closed"


def _usual_augmentation(facts: Facts, pretrained: bool, images_drawn: int) -> Strength:
    """`strong` delays learning the labels by heart. A run that sees each only a few times just learns less with it."""
    labels_drawn = images_drawn * labeled_share_of_a_batch(facts.num_labeled, facts.num_images)
    is_brief = labels_drawn <= _FEW_LOOKS_AT_A_LABEL * facts.num_labeled
    return "weak" if pretrained and is_brief and not facts.teacher else "strong"


def _usual_steps(facts: Facts, batch_size: int, pretrained: bool, frozen: Frozen, on_gpu: bool) -> int:
    if frozen:
        return choose_frozen_steps(facts.num_labeled)
    passes, least = (10 if on_gpu else 3, 300) if pretrained else (25, 800)
    return int(np.clip(round(passes * facts.num_images / batch_size, -2), least, 200_000))


def _choose_steps(trainer: TrainerSettings, usual: int, steps_per_epoch: int) -> int:
    limits = [] if trainer.max_steps == "auto" else [trainer.max_steps]
    if trainer.max_epochs:
        limits.append(trainer.max_epochs * steps_per_epoch)
    return min(limits, default=usual)


def _choose_precision(trainer: TrainerSettings, hardware: Hardware, on_gpu: bool) -> Precision:
    if trainer.precision != "auto":
        return "32-true" if trainer.precision == 32 else trainer.precision
    if on_gpu:
        return "bf16-mixed" if hardware.gpu_has_bf16 else "16-mixed"
    return "bf16-mixed" if hardware.cpu_has_bf16 else "32-true"


def _steps_between_checks(trainer: TrainerSettings, steps_per_epoch: int) -> int | None:
    interval = trainer.val_check_interval
    if interval is None:
        return trainer.check_val_every_n_epoch and trainer.check_val_every_n_epoch * steps_per_epoch
    return interval if isinstance(interval, int) else math.ceil(interval * steps_per_epoch)


def _passed_on(trainer: TrainerSettings) -> dict[str, Any]:
    """Those that differ from Lightning's defaults."""
    names = ("strategy", "accumulate_grad_batches", "log_every_n_steps")
    own = {name: getattr(trainer, name) for name in names if getattr(trainer, name) != getattr(TrainerSettings, name)}
    options = own | {name: value for name, value in trainer.lightning.items() if name not in _NOT_PASSED_ON}
    for name in ("callbacks", "plugins"):  # Lightning takes one, or a list.
        if name in options and not isinstance(options[name], list):
            options[name] = [options[name]]
    return options
