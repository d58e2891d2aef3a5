"""Checks a run or a sweep, freezes its config and queues it."""

import shlex
import subprocess
import sys
from dataclasses import fields
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser

from pu_lightning.cluster import queue, sweep
from pu_lightning.cluster.profile import Profile
from pu_lightning.cluster.submission import Executor, require_slurm
from pu_lightning.errors import require, some_of
from pu_lightning.interruptions import Interrupted
from pu_lightning.run_directory import RunDirectory
from pu_lightning.storage import digest, read_json, write_text
from pu_lightning.terminal import say
from pu_lightning.training.config import Config


class SubmitConfig(Config):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_class_arguments(Profile, "slurm")
        parser.add_argument("--sweep", action="append", metavar="KEY=A,B", help="A run per value. Repeat for a grid.")
        parser.add_argument("--dry_run", action="store_true", help="Check and fetch, then show the batch script.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        super().parse_arguments(parser, args)
        resources = self.config.pop("slurm")
        self.profile = Profile(**{field.name: resources[field.name] for field in fields(Profile)})
        self.sweeps: list[str] = self.config.pop("sweep") or []
        self.dry_run: bool = self.config.pop("dry_run")

    def default_directory(self) -> str:
        return super().default_directory() + (f"-sweep-{digest(*self.sweeps)[:6]}" if self.sweeps else "")


def main(args: list[str]) -> None:
    base = SubmitConfig(args, "submit")
    root, profile = base.run.path, base.profile
    if not (profile.local or base.dry_run):
        require_slurm()
    group = [f"--wandb.group={base.wandb.group or root.name}"] if base.sweeps else []
    configs = [
        SubmitConfig([*args, *group, *extra, f"--run_dir={root / name}"], "submit")
        for name, extra in sweep.expand(base.sweeps).items()
    ]
    was_submitted = any(config.run.job.exists() for config in configs)
    configs = _checked(configs, queue.job_states() if was_submitted else {})
    if not configs:
        return
    runs = [config.run for config in configs]
    executor = None if profile.local else Executor(root, profile)
    if base.dry_run:
        say("\n".join(f"# Would run: {run.path}" for run in runs))
        say(executor.batch_script(len(runs)) if executor else "# Here, one after another.")
        return

    for config in configs:
        with config.run.locked():
            config.run.note(outcome=None)
            config.run.job.unlink(missing_ok=True)
            write_text(config.run.submitted_config, config.as_yaml())
    if executor:
        executor.submit_runs(runs)
        for run in runs:
            job = read_json(run.job)
            say(f"Job {job['id']}\n  run: {run.path}\n  log: {job['log']}")
    else:
        _run_here(runs)
    say(f"See how it goes with: python -m pu_lightning status {shlex.quote(str(root))}")


def _checked(configs: list[SubmitConfig], job_states: dict[str, str]) -> list[SubmitConfig]:
    """The runs with work left. Whatever would make one fail at its start fails here, before it waits in the queue."""
    unfinished, rehearsed = [], []
    for config in configs:
        run = config.run
        run.check_is_ours()
        if run.has_progress():
            config.continue_run()
            config.check_data(config.rehearse())
        elif (settings := [config.as_dict()[key] for key in ("data", "model", "trainer")]) not in rehearsed:
            config.rehearse()  # Not again for each seed: listing a large source takes a while.
            rehearsed.append(settings)
        job = read_json(run.job)["id"] if run.job.exists() else None
        if run.summary.exists():
            say(f"Already finished: {run.path}")
        elif job in job_states and job_states[job] not in queue.ENDED:
            say(f"Already queued as job {job}, with the config of that time: {run.path}")
        else:
            unfinished.append(config)
    return unfinished


def _run_here(runs: list[RunDirectory]) -> None:
    failed = []
    for run in runs:
        with subprocess.Popen([sys.executable, "-m", "pu_lightning", "fit", "--config", run.submitted_config]) as fit:
            try:
                fit.wait()
            except Interrupted:
                fit.terminate()  # It saves, and leaving the `with` waits for that.
                raise
        if fit.returncode:
            failed.append(run.path.name)
    require(not failed, f"{some_of(failed)} failed, as shown above. Fix that and submit again.")
