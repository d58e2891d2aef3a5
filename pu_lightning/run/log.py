"""Logs to `metrics.csv` and to W&B."""

import time
from pathlib import Path

from pu_lightning.distributed.placement import is_first_rank
from pu_lightning.results.curves import read_metrics, write_metrics
from pu_lightning.run.wandb_log import WandbLog

_SECONDS_BETWEEN_WRITES = 15


class RunLog:
    """Lightning's own CSV logger wipes the file when a run resumes."""

    def __init__(self, path: Path, resuming: bool, wandb: WandbLog | None = None) -> None:
        self.path, self.wandb = path, wandb
        self.steps = read_metrics(path) if resuming and is_first_rank() else {}
        self._written_at = 0.0

    def log(self, metrics: dict[str, float], step: int) -> None:
        if not metrics:
            return
        while self.steps and next(reversed(self.steps)) > step:  # Logged after the checkpoint, and now done again.
            self.steps.popitem()
        self.steps.setdefault(step, {}).update(metrics)
        if self.wandb:
            self.wandb.log(metrics, step)
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def log_closing(self, metrics: dict[str, float], step: int) -> None:
        """Leaves the curves of training as they are: a result may be that of an earlier step."""
        charted = {name for row in self.steps.values() for name in row if name.startswith("held_out/")}
        self.log({name: value for name, value in metrics.items() if name not in charted}, step)
        self.flush()

    def flush(self) -> None:
        if is_first_rank():
            write_metrics(self.path, self.steps)
        self._written_at = time.monotonic()
