"""Saves on a timer and on a signal, and never leaves a broken checkpoint."""

import io
import pickle
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from pu_lightning import interruptions, ranks
from pu_lightning.errors import UserError
from pu_lightning.storage import FORMAT_VERSION, atomic_write, check_version
from pu_lightning.terminal import say
from pu_lightning.training.module import PUModule


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own goes through $TMPDIR, and says nothing when it cannot write."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        buffer = io.BytesIO()  # Given the file itself, torch hides the reason for a failed write.
        torch.save({**checkpoint, "format_version": FORMAT_VERSION}, buffer)
        with atomic_write(Path(path)) as file:
            file.write(buffer.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise UserError(f"{path} is damaged. Restore it, or delete it to start again.") from error
        check_version(checkpoint, path)
        return checkpoint


class Checkpoints(Checkpoint):
    def __init__(self, path: Path, minutes: float) -> None:
        self.path, self.minutes = path, minutes
        self.saved_at = time.monotonic()

    def on_train_batch_start(self, *_: Any) -> None:
        interruptions.defer()

    def on_train_batch_end(self, trainer: Trainer, module: Any, _outputs: Any, _batch: Any, index: int) -> None:
        if (index + 1) % trainer.accumulate_grad_batches:
            return
        # Saving takes every rank, though a signal may have reached only one.
        signum, is_due = ranks.highest(interruptions.received(), time.monotonic() - self.saved_at > 60 * self.minutes)
        # The last step and the teacher's are followed by a pass over all rows, which may outlast a grace period.
        if signum or is_due or trainer.global_step in (trainer.max_steps, module.teacher.fixed_at):
            self._save(trainer, module)
            if signum:
                say(f"Saved step {trainer.global_step}.")
            interruptions.stop_deferring(signum)

    def on_save_checkpoint(self, _trainer: Trainer, _module: Any, checkpoint: dict[str, Any]) -> None:
        """Batches follow from the step alone. Lightning's count of them would tie a run to its accumulation."""
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        progress.update({span: dict.fromkeys(progress[span], 0) for span in ("total", "current")}, is_last_batch=False)

    def _save(self, trainer: Trainer, module: PUModule) -> None:
        if not all(tensor.isfinite().all() for tensor in module.student.learned_tensors()):
            raise module.diverged()
        for logger in trainer.loggers:
            logger.save()
        trainer.save_checkpoint(self.path, weights_only=False)
        self.saved_at = time.monotonic()
