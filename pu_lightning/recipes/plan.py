"""What a recipe is given, and what it gives back."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch.optim import Optimizer

from pu_lightning.data.augmentation import Strength
from pu_lightning.data.loader import Loader
from pu_lightning.heads import HeadFactory
from pu_lightning.model.classifier import Classifier
from pu_lightning.model.precision import Precision
from pu_lightning.model.preprocessing import Framing, Preprocessing
from pu_lightning.recipes.evidence import Evidence

Frozen = bool | Literal["linear"]
Garbage = bool | Literal["if_seen"]
Consistency = float | Literal["if_closed"]
Compile = bool | Literal["graph"]
OptimizerFactory = Callable[[Iterable], Optimizer]


@dataclass(frozen=True)
class Plan:
    """A run's settings with nothing left to decide. Fields mean what the settings of the same name do."""

    seed: int
    backbone: str
    backbone_args: dict[str, Any]
    pretrained: bool
    preprocessing: Preprocessing
    framing: Framing
    frozen: Frozen
    head: HeadFactory
    garbage: Garbage
    consistency: Consistency
    may_be_closed: bool  # Whether garbage has to earn its place.
    random_labels: bool
    teacher: Classifier | None
    max_steps: int
    on_gpu: bool
    precision: Precision
    processes: int
    workers: int
    enable_progress_bar: bool
    augmentation: Strength
    flip: bool

    # A frozen fit has no use for the rest.
    lr: float
    weight_decay: float
    optimizer: OptimizerFactory | None
    batch_size: int
    compile: Compile
    steps_between_checks: int | None  # None leaves it to the recipe.
    checkpoint_minutes: float
    shares_batch_norm: bool  # Whether its statistics are those of all ranks.
    trainer_options: dict[str, Any]  # Passed on to Lightning.

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", torch.cuda.current_device()) if self.on_gpu else torch.device("cpu")

    @property
    def images_per_pass(self) -> int:
        """What one device computes at once."""
        return math.ceil(self.batch_size / self.processes / self.trainer_options.get("accumulate_grad_batches", 1))

    @property
    def allows_graphs(self) -> bool:
        obstacles = {"strategy", "accumulate_grad_batches", "gradient_clip_val"} & self.trainer_options.keys()
        return self.on_gpu and self.processes == 1 and not obstacles and self.precision != "16-mixed"

    @property
    def image_size(self) -> int:
        return self.preprocessing.image_size

    def consistency_weight(self, is_closed: bool) -> float:
        return float(is_closed) if self.consistency == "if_closed" else self.consistency


@dataclass(frozen=True)
class Trained:
    classifier: Classifier
    evidence: Evidence
    loader: Loader  # Of the training images, in a form that the classifier takes.
    steps: int
    images_per_second: float
    is_frozen: bool  # If so, the backbone is as it came, and its stored features hold.


class Log(Protocol):
    def log(self, metrics: dict[str, float], step: int) -> None: ...

    def flush(self) -> None: ...


class NoLog:
    def log(self, metrics: dict[str, float], step: int) -> None:
        pass

    def flush(self) -> None:
        pass


class Recipe(Protocol):
    """Making one builds the model, which checks the plan and fetches any weights. It writes nothing."""

    classifier: Classifier

    def train(self, log: Log) -> Trained: ...
