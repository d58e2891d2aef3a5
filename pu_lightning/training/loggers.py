"""Logs to `metrics.csv` and to W&B."""

import os
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from lightning.pytorch.loggers import Logger

from pu_lightning.errors import one_line
from pu_lightning.results.curves import STEP, read_metrics, write_metrics
from pu_lightning.results.gallery import Gallery
from pu_lightning.run_directory import RunDirectory
from pu_lightning.terminal import say

DEFAULT_PROJECT = "pu_lightning"


class _Logger(Logger):
    name = "pu_lightning"
    version = None

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The config is written when the run starts."""


class CsvLogger(_Logger):
    """Lightning's own wipes the file when a run resumes."""

    def __init__(self, path: Path, resuming: bool) -> None:
        self.path = path
        self.steps = read_metrics(path) if resuming else {}
        self.saved_at = 0.0

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        assert step is not None
        while self.steps and next(reversed(self.steps)) > step:  # Logged after the checkpoint, and now done again.
            self.steps.popitem()
        self.steps.setdefault(step, {}).update(metrics)
        if time.monotonic() - self.saved_at > 15:
            self.save()

    def save(self) -> None:
        write_metrics(self.path, self.steps)
        self.saved_at = time.monotonic()


@dataclass
class WandbOptions:
    """Weights & Biases.

    Args:
        mode: `auto` follows $WANDB_MODE, and is otherwise online if you have a key and offline if not.
        project: The W&B project.
        entity: The team or user that owns it.
        group: Runs of one group are shown together.
        images: Also upload the suspects' images and an augmented batch.
        model: Also upload the model, as an artifact.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    images: bool = False
    model: bool = False

    def resolved_mode(self) -> str:
        if self.mode != "auto" or os.environ.get("WANDB_MODE"):
            return os.environ["WANDB_MODE"] if self.mode == "auto" else self.mode
        return "online" if has_key() else "offline"


def has_key() -> bool:
    from wandb.sdk.lib import wbauth

    with _tolerating_failure():
        host = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
        return bool(os.environ.get("WANDB_API_KEY") or wbauth.read_netrc_auth(host=host))
    return False


class WandbLogger(_Logger):
    """Never prompts, and never ends training: offline if the server is out of reach, and silent after a failure."""

    def __init__(self, options: WandbOptions, run: RunDirectory, config: dict[str, Any]) -> None:
        self.options, self.directory = options, run.path
        self.run: Any = None
        mode = options.resolved_mode()
        if mode == "online" and has_key():
            self._start("online", run, config)
        if self.run is None and mode != "disabled":
            self._start("offline", run, config)

    def describe(self) -> str:
        if self.run is None:
            return "off"
        upload = f"wandb sync {shlex.quote(str(self.directory))}/wandb/offline-run-*"
        return f"offline; to upload, run: {upload}" if self.run.offline else self.run.url

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        run, self.run = self.run, None
        if run is not None:
            with _tolerating_failure():
                run.log({**metrics, STEP: step})
                self.run = run

    def log_results(self, summary: dict[str, Any], gallery: Gallery, model: Path, step: int) -> None:
        if self.run is not None:
            with _tolerating_failure():
                from pu_lightning.results.panels import final_panels

                self.run.log({**final_panels(summary, gallery, self.options.images), STEP: step})
                if self.options.model:
                    self.run.log_artifact(model, name=f"model-{self.run.id}", type="model")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self.run is not None:
            with _tolerating_failure():
                self.run.finish(exit_code=int(error_type is not None))

    def _start(self, mode: Literal["online", "offline"], run: RunDirectory, config: dict[str, Any]) -> None:
        if mode == "offline":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        with _tolerating_failure():
            self.run = wandb.init(
                mode=mode,
                id=run.record()["id"],
                resume="allow" if mode == "online" else None,
                name=run.path.name,
                dir=run.path,
                project=self.options.project or os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
                entity=self.options.entity,
                group=self.options.group,
                config=config,
                settings=wandb.Settings(silent=True, console="off", init_timeout=30),
            )
            self.run.define_metric("*", step_metric=STEP)


@contextmanager
def _tolerating_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"W&B failed, and the run goes on: {one_line(error)}")
