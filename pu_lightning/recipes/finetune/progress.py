"""The progress bar, the speed of training, and the time that is left."""

import time
from typing import Any

from lightning.pytorch import Callback, Trainer

from pu_lightning.terminal import progress_bar

PACE = ("train/images_per_second", "train/minutes_left")
_SHOWN = {"train/loss": "loss", "held_out/loss": "held out"}


class Progress(Callback):
    def __init__(self, shown: bool, batch_size: int) -> None:
        self.shown, self.batch_size = shown, batch_size
        self.seconds = 0.0  # Over all attempts, held-out checks included.

    def on_train_start(self, trainer: Trainer, _module: Any) -> None:
        self.bar = progress_bar("Training", trainer.max_steps, trainer.global_step, "steps", self.shown, delay=0)
        self.step, self.counted_to = trainer.global_step, time.monotonic()
        self.logged = self.step, self.seconds

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if trainer.global_step == self.step:  # Gradients are still accumulating.
            return
        now = time.monotonic()
        self.seconds += now - self.counted_to
        self.step, self.counted_to = trainer.global_step, now
        if self.step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            speed = (self.step - self.logged[0]) * self.batch_size / (self.seconds - self.logged[1])
            minutes_left = (trainer.max_steps - self.step) * self.batch_size / speed / 60
            module.log_dict(dict(zip(PACE, (speed, minutes_left), strict=True)))
            self.logged = self.step, self.seconds
            self._show_losses(trainer)
        self.bar.update()

    def on_validation_end(self, trainer: Trainer, _module: Any) -> None:
        if not trainer.sanity_checking:
            self._show_losses(trainer)

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds = state["seconds"]

    def _show_losses(self, trainer: Trainer) -> None:
        """Only at steps that have made the host wait anyway."""
        latest = trainer.callback_metrics
        self.bar.set_postfix({name: latest[key].item() for key, name in _SHOWN.items() if key in latest}, refresh=False)
