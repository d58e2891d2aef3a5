"""Logs to Weights & Biases."""

import os
import shlex
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self

from pu_lightning.errors import one_line
from pu_lightning.results.curves import STEP
from pu_lightning.results.gallery import Gallery
from pu_lightning.results.printout import headline
from pu_lightning.run.directory import RunDirectory
from pu_lightning.run.settings import WandbSettings
from pu_lightning.terminal import say

DEFAULT_PROJECT = "pu_lightning"
_UPLOAD_SECONDS = 300  # At the end of a run.
_HURRIED_SECONDS = 15  # After a signal or an error, when a job has yet to requeue.


def resolve_mode(mode: str = "auto") -> str:
    """Online only with a key. W&B's own settings hold what `wandb offline` and `wandb login --host` have said."""
    if mode == "auto":
        mode = os.environ.get("WANDB_MODE") or mode
    if mode not in ("auto", "online"):
        return "disabled" if mode == "disabled" else "offline"
    import wandb
    from wandb.sdk.lib.wbauth import read_netrc_auth  # `wandb.login` would also ask the server.

    settings = wandb.setup().settings
    if mode == "auto" and settings.mode != "online":
        return resolve_mode(settings.mode)
    with suppress(wandb.Error):  # A key of the wrong form.
        if settings.api_key or settings.identity_token_file or read_netrc_auth(host=settings.base_url):
            return "online"
    return "offline"


class WandbLog:
    """Never prompts, and never ends training: offline if the server is out of reach, and silent after a failure."""

    def __init__(self, options: WandbSettings, run: RunDirectory, config: dict[str, Any]) -> None:
        self.options, self.directory = options, run.path
        self.run: Any = None
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        with _tolerating_failure():
            mode, name = resolve_mode(options.mode), run.record()["id"]
            if mode == "online":
                with _tolerating_failure():
                    self._start("online", name, config)
                name = name if self.run else _free_again(name)
            if self.run is None and mode != "disabled":
                self._start("offline", name, config)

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
            finishing = threading.Thread(target=self._finish, args=[error_type is not None], daemon=True)
            finishing.start()
            finishing.join(_HURRIED_SECONDS if error_type else None)

    def _finish(self, has_failed: bool) -> None:
        with _tolerating_failure():
            self.run.finish(exit_code=int(has_failed))

    def _start(self, mode: Literal["online", "offline"], name: str, config: dict[str, Any]) -> None:
        import wandb

        self.run = wandb.init(
            mode=mode,
            id=name,
            resume="allow",  # Offline too, or `wandb sync` would have each attempt replace the last.
            reinit="create_new",  # Or a run that is still open in this process would be taken over.
            name=self.directory.name,
            dir=self.directory,
            project=self.options.project or os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT),
            entity=self.options.entity,
            group=self.options.group,
            config=config,
            settings=wandb.Settings(
                silent=True, console="off", init_timeout=30, finish_timeout=_UPLOAD_SECONDS, finish_timeout_raises=True
            ),
        )
        self.run.define_metric("*", step_metric=STEP)


def _free_again(name: str) -> str:
    """W&B's service holds on to the id of a start that failed. Restarting it would also end the caller's own runs."""
    import wandb

    if wandb.setup().most_recent_active_run:
        return f"{name}-offline"
    wandb.teardown()
    return name


@contextmanager
def _tolerating_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"W&B failed, and the run goes on: {one_line(error)}")
