"""Logs to Weights & Biases."""

import netrc
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pu_lightning.errors import one_line
from pu_lightning.results.curves import STEP
from pu_lightning.results.gallery import Gallery
from pu_lightning.results.printout import headline
from pu_lightning.run.directory import RunDirectory
from pu_lightning.run.settings import WandbSettings
from pu_lightning.terminal import say

DEFAULT_PROJECT = "pu_lightning"


def resolve_mode(mode: str = "auto") -> str:
    if mode != "auto":
        return mode
    return os.environ.get("WANDB_MODE") or ("online" if has_key() else "offline")


def has_key() -> bool:
    """In the environment, or where `wandb login` puts it."""
    if os.environ.get("WANDB_API_KEY"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(Path(os.environ.get("NETRC", "~/.netrc")).expanduser()).hosts
    return False


class WandbLog:
    """Never prompts, and never ends training: offline if the server is out of reach, and silent after a failure."""

    def __init__(self, options: WandbSettings, run: RunDirectory, config: dict[str, Any]) -> None:
        self.options, self.directory = options, run.path
        self.run: Any = None
        mode = resolve_mode(options.mode)
        if mode == "online" and has_key():
            self._start("online", run, config)
        if self.run is None and mode != "disabled":
            self._start("offline", run, config)

    def describe(self) -> str:
        if self.run is None:
            return "off"
        upload = f"wandb sync {shlex.quote(str(self.directory))}/wandb/offline-run-*"
        return f"offline; to upload, run: {upload}" if self.run.offline else self.run.url

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        run, self.run = self.run, None
        if run is not None:
            with _tolerating_failure():
                run.log({**metrics, STEP: step})
                self.run = run

    def log_results(self, summary: dict[str, Any], gallery: Gallery, model: Path, step: int) -> None:
        if self.run is not None:
            with _tolerating_failure():
                from pu_lightning.results.panels import final_panels

                self.run.notes = summary["warnings"][0] if summary["learned_nothing"] else " ".join(headline(summary))
                tags = {
                    "learned nothing": summary["learned_nothing"],
                    "hand-picked": summary["hand_picking"] and summary["hand_picking"]["noticed"],
                    "audited": summary["intervals_rest_on"] == "audit",
                }
                self.run.tags = (*self.run.tags, *(tag for tag, applies in tags.items() if applies))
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
                reinit="create_new",  # Or a run that is still open in this process would be taken over.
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
