"""Sets up Lightning's own Trainer for a plan."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from pu_lightning import ranks
from pu_lightning.recipes.finetune.checkpoints import AtomicCheckpointIO
from pu_lightning.recipes.finetune.graph import GraphStrategy
from pu_lightning.recipes.plan import Log, Plan


def build_trainer(plan: Plan, callbacks: list[Callback], directory: Path, warn: Callable[[str], None]) -> Trainer:
    """`callbacks` come after the user's, so that they see whether one of those has ended the run."""
    chosen = plan.trainer_options
    options: dict[str, Any] = {
        "max_steps": plan.max_steps,
        "max_epochs": -1,
        "precision": plan.precision,
        "accelerator": "cuda" if plan.on_gpu else "cpu",
        "devices": [plan.device.index] if plan.on_gpu else 1,
        "num_nodes": plan.processes,
        "strategy": "ddp" if plan.processes > 1 else "auto",
        "benchmark": plan.on_gpu and not chosen.get("deterministic"),
        "default_root_dir": directory,
        "enable_model_summary": False,
        "enable_progress_bar": has_a_bar_of_its_own(plan),
        "num_sanity_val_steps": 0,
        "val_check_interval": 1,  # `HeldOutChecks` picks the batches.
        "check_val_every_n_epoch": None,
        **chosen,
        "logger": chosen.get("logger", False),
        "callbacks": [*chosen.get("callbacks", []), *callbacks],
        "plugins": [AtomicCheckpointIO(), _MetRanks(), *chosen.get("plugins", [])],
    }
    if plan.compile == "graph":
        if gpu := _gpu_for_graphs(plan):
            options["strategy"] = GraphStrategy(gpu, warn)
        else:
            warn("CUDA graphs need one GPU, and no accumulation, clipping or fp16. The step is only compiled.")
    trainer = Trainer(**options)
    # Under DDP, Lightning asks all ranks about SIGTERM before each step and reads the answer from the GPU, so the host
    # can never run ahead. It has no switch for that. `Checkpoints` asks the same through the hosts.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer


def has_a_bar_of_its_own(plan: Plan) -> bool:
    return any(isinstance(callback, ProgressBar) for callback in plan.trainer_options.get("callbacks", []))


class RunLogger(Logger):
    """Hands what the module logs to the run's own log."""

    name, version = "lightning", ""  # So a ModelCheckpoint saves in lightning/checkpoints, apart from the run's own.

    def __init__(self, log: Log) -> None:
        self.log = log

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Lightning gives the index of the step in progress. A run counts the steps that are done."""
        assert step is not None
        self.log.log({name: value for name, value in metrics.items() if name != "epoch"}, step + 1)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The config is written when the run starts."""


class _MetRanks(LightningEnvironment):
    """The processes have met already, each with its device. Lightning takes each for a node of one device."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return ranks.rank()

    def teardown(self) -> None:
        """Lightning's would unset the launcher's variables."""


def _gpu_for_graphs(plan: Plan) -> torch.device | None:
    return plan.device if plan.allows_graphs else None
