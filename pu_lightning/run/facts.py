"""What a plan may depend on, besides the settings."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch

from pu_lightning import ranks
from pu_lightning.data.appearance import Appearance
from pu_lightning.data.parallel import MAX_WORKERS, default_workers, usable_cores
from pu_lightning.data.sampling import require_a_spare_label
from pu_lightning.data.splits import Split
from pu_lightning.distributed.gpus import Accelerator, usable_gpus
from pu_lightning.model.backbones import with_own_weights
from pu_lightning.model.classifier import Classifier
from pu_lightning.model.own_weights import names_own_weights
from pu_lightning.model.precision import has_bf16
from pu_lightning.run.settings import Settings


class Trial(NamedTuple):
    """How much held-out log-likelihood per label each kind of features gained."""

    images: int
    pretrained: float
    pixels: float


@dataclass(frozen=True)
class Facts:
    """About the training split, and the files that the settings name."""

    classes: list[str]
    num_labeled: int
    num_unlabeled: int
    images: Appearance
    teacher: Classifier | None = None
    own_weights: tuple[str, dict[str, Any]] | None = None  # The timm name and the arguments that load them.
    has_known_garbage: bool = False  # Some label or answer is (other).
    trial: Trial | None = None

    @classmethod
    def of(cls, train: Split, settings: Settings) -> Self:
        require_a_spare_label(train.labels)
        model, images = settings.model, Appearance.of(train, settings.data.bands)
        teacher = Classifier.load(model.teacher) if model.teacher else None
        has_own = model.weights or names_own_weights(model.backbone)
        own_weights = with_own_weights(model.backbone, model.backbone_args or {}, model.weights) if has_own else None
        has_known_garbage = bool((train.answers["class"] == len(train.classes)).any())
        return cls(
            train.classes, train.num_labeled, train.num_unlabeled, images, teacher, own_weights, has_known_garbage
        )

    @property
    def num_images(self) -> int:
        return self.num_labeled + self.num_unlabeled


@dataclass(frozen=True)
class Hardware:
    gpus: int = 0
    gpu_has_bf16: bool = True
    cpu_has_bf16: bool = False
    cores: int = 1
    processes: int = 1
    workers: int = 1  # For each process.

    @classmethod
    def detect(cls, accelerator: Accelerator) -> Self:
        gpus = usable_gpus(accelerator)
        gpu_has_bf16 = bool(gpus) and has_bf16(torch.device("cuda"))
        cpu_has_bf16, cores = has_bf16(torch.device("cpu")), min(usable_cores(), MAX_WORKERS)
        return cls(gpus, gpu_has_bf16, cpu_has_bf16, cores, ranks.world_size(), default_workers())
