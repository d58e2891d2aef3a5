"""Checks a run or a sweep, freezes its config and queues it."""

import shlex
import subprocess
import sys
import textwrap
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

from pu_lightning.cluster import queue, sweep
from pu_lightning.cluster.profile import Profile
from pu_lightning.cluster.sizing import Sizing, require_a_use_for_the_gpus
from pu_lightning.cluster.submission import Executor, require_slurm
from pu_lightning.data.parallel import MAX_WORKERS
from pu_lightning.distributed.gpus import chosen_devices
from pu_lightning.errors import require, some_of
from pu_lightning.interruptions import Interrupted
from pu_lightning.run.building import build_recipe, quiet_libraries
from pu_lightning.run.config import Config
from pu_lightning.run.directory import RunDirectory
from pu_lightning.run.facts import Facts, Hardware
from pu_lightning.run.fingerprints import require_the_same_data
from pu_lightning.run.parser import Parser
from pu_lightning.run.resolution import resolve
from pu_lightning.run.settings import TrainerSettings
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
    parser.add_argument(
        "--dry_run", action="store_true", help="Check and fetch, then show the plan and the batch script."
    )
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
    arguments = {
        root / name: [*args, *group, *extra, f"--run_dir={root / name}"]
        for name, extra in sweep.expand(base.sweeps).items()
    }
    configs = [_parse(own).config for own in arguments.values()]
    was_submitted = any(config.run.job.exists() for config in configs)
    plans = _checked(configs, profile, queue.job_states() if was_submitted else {})
    if not plans:
        return
    runs = [config.run for config in plans]
    executor = None if profile.local else Executor(root, profile)
    if base.dry_run:
        for config, plan in plans.items():
            lines = "\n".join([*plan, f"The same as: {_fit_command(arguments[config.run.path])}"])
            say(f"# Would run: {config.run.path}\n{textwrap.indent(lines, '#   ')}")
        say(executor.batch_script(len(runs)) if executor else "# Here, one after another.")
        return

    for config in plans:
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


def _fit_command(args: list[str]) -> str:
    """Without the options that only `submit` has."""
    kept, remaining = [], iter(args)
    for arg in remaining:
        if not arg.startswith(("--slurm", "--sweep", "--dry_run", "--run_dir")):
            kept.append(arg)
        elif "=" not in arg and arg != "--dry_run":
            next(remaining)
    return shlex.join(["python", "-m", "pu_lightning", "fit", *kept, args[-1]])  # The last is the run's directory.


def _checked(configs: list[Config], profile: Profile, job_states: dict[str, str]) -> dict[Config, list[str]]:
    """The runs with work left, and their plans. Whatever would make one fail at its start fails here, at once."""
    unfinished, tried = {}, dict[str, list[str]]()
    for config in configs:
        run = config.run
        run.check_is_ours()
        if run.has_progress():
            config = config.continuing()
        sections = str([config.as_dict()[key] for key in ("data", "model", "trainer")])
        if run.has_progress() or not tried.get(sections):  # Not again for each seed: listing a source takes a while.
            tried[sections] = _try_to_start(config, profile)
        job = read_json(run.job)["id"] if run.job.exists() else None
        if run.summary.exists():
            say(f"Already finished: {run.path}")
        elif job in job_states and job_states[job] not in queue.ENDED:
            say(f"Already queued as job {job}, with the config of that time: {run.path}")
        else:
            unfinished[config] = tried[sections]
    return unfinished


def _try_to_start(config: Config, profile: Profile) -> list[str]:
    """Plans for the job's hardware and builds the run on this CPU, which also fetches its data and weights."""
    settings, run = config.settings, config.run
    cache = settings.open_cache()
    train, truth, _ = settings.read_data(cache)
    if run.has_progress():
        require_the_same_data(run, train, truth, cache)
    if run.summary.exists():
        return []
    facts = Facts.of(train, settings)
    plan = resolve(settings, facts, _hardware_of(profile, settings.trainer))
    if not profile.local:
        require_a_use_for_the_gpus(profile, settings, facts, plan)
    here = replace(plan, on_gpu=False, processes=1, precision="32-true", compile=False)
    return Sizing(profile, settings, facts, plan, build_recipe(here, train, cache, run).classifier).describe()


def _hardware_of(profile: Profile, trainer: TrainerSettings) -> Hardware:
    if profile.local:
        hardware = Hardware.detect(trainer.accelerator)
        return replace(hardware, processes=len(chosen_devices(trainer.devices, hardware.gpus)))
    gpus = profile.gpus_on_each_node or int(profile.may_get_gpus() or trainer.accelerator in ("gpu", "cuda"))
    tasks = profile.nodes * profile.tasks_per_node
    if tasks == 1 and isinstance(trainer.devices, int):  # It starts the other processes itself.
        tasks = max(trainer.devices, 1)
    return Hardware(gpus, cores=min(profile.cpus_per_task, MAX_WORKERS), processes=tasks)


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
