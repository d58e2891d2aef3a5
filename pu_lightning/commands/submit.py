"""Checks a run or a sweep, freezes its config and queues it."""

import shlex
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

from pu_lightning.cluster import queue, sweep
from pu_lightning.cluster.profile import Profile
from pu_lightning.cluster.submission import Executor, require_slurm
from pu_lightning.errors import require, some_of
from pu_lightning.interruptions import Interrupted
from pu_lightning.run.building import build_recipe, quiet_libraries
from pu_lightning.run.config import Config
from pu_lightning.run.directory import RunDirectory
from pu_lightning.run.facts import Facts, Hardware
from pu_lightning.run.fingerprints import require_the_same_data
from pu_lightning.run.parser import Parser
from pu_lightning.run.resolution import resolve
from pu_lightning.storage import digest, read_json, write_text
from pu_lightning.terminal import say


class Submission(NamedTuple):
    config: Config
    root: Path
    profile: Profile
    sweeps: list[str]
    dry_run: bool


def _parse(args: list[str]) -> Submission:
    parser = Parser.for_command("submit")
    parser.add_class_arguments(Profile, "slurm", instantiate=False)
    parser.add_argument("--sweep", action="append", metavar="KEY=A,B", help="A run per value. Repeat for a grid.")
    parser.add_argument("--dry_run", action="store_true", help="Check and fetch, then show the batch script.")
    options = parser.parse_or_explain(args)
    resources, sweeps, dry_run = options.pop("slurm"), options.pop("sweep") or [], options.pop("dry_run")
    suffix = f"-sweep-{digest(*sweeps)[:6]}" if sweeps and not options.run_dir else ""
    config = Config(Parser.for_command("fit"), options)
    profile = Profile(**{field.name: resources[field.name] for field in fields(Profile)})
    return Submission(config, Path(f"{config.run.path}{suffix}"), profile, sweeps, dry_run)


@quiet_libraries()
def main(args: list[str]) -> None:
    base = _parse(args)
    root, profile = base.root, base.profile
    if not (profile.local or base.dry_run):
        require_slurm()
    group = [f"--wandb.group={base.config.options.wandb.group or root.name}"] if base.sweeps else []
    configs = [
        _parse([*args, *group, *extra, f"--run_dir={root / name}"]).config
        for name, extra in sweep.expand(base.sweeps).items()
    ]
    was_submitted = any(config.run.job.exists() for config in configs)
    configs = _checked(configs, profile, queue.job_states() if was_submitted else {})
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


def _checked(configs: list[Config], profile: Profile, job_states: dict[str, str]) -> list[Config]:
    """The runs with work left. Whatever would make one fail at its start fails here, before it waits in the queue."""
    unfinished, tried = [], []
    for config in configs:
        run = config.run
        run.check_is_ours()
        if run.has_progress():
            config = config.continuing()
        sections = [config.as_dict()[key] for key in ("data", "model", "trainer")]
        if run.has_progress() or sections not in tried:  # Not again for each seed: listing a source takes a while.
            _try_to_start(config, profile)
            tried.append(sections)
        job = read_json(run.job)["id"] if run.job.exists() else None
        if run.summary.exists():
            say(f"Already finished: {run.path}")
        elif job in job_states and job_states[job] not in queue.ENDED:
            say(f"Already queued as job {job}, with the config of that time: {run.path}")
        else:
            unfinished.append(config)
    return unfinished


def _try_to_start(config: Config, profile: Profile) -> None:
    """Plans for the job's hardware and builds the run on this CPU, which also fetches its data and weights."""
    settings, run = config.settings, config.run
    cache = settings.open_cache()
    train, truth, _ = settings.read_data(cache)
    if run.has_progress():
        require_the_same_data(run, train, truth, cache)
    if not run.summary.exists():
        has_gpus = profile.asks_for_gpus() or settings.trainer.accelerator in ("gpu", "cuda")
        hardware = Hardware.detect(settings.trainer.accelerator) if profile.local else Hardware(gpus=int(has_gpus))
        plan = resolve(settings, Facts.of(train, settings), hardware)
        build_recipe(replace(plan, on_gpu=False, processes=1, precision="32-true", compile=False), train, cache, run)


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
