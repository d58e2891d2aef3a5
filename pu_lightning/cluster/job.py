"""What each task of a job runs: the `fit` command, which resumes if it can. So requeueing needs nothing more."""

import os
import signal
import subprocess
import sys
import time

from pu_lightning import cli, interruptions
from pu_lightning.cluster.queue import job_states
from pu_lightning.distributed.placement import is_first_rank
from pu_lightning.run.directory import RunDirectory
from pu_lightning.terminal import say

_FIRST_RANKS_TURN_SECONDS = 20


def run_job(run_dir: str, max_requeues: int) -> None:
    interruptions.listen()
    run, requeues = RunDirectory(run_dir), int(os.environ.get("SLURM_RESTART_COUNT", 0))
    try:
        # Slurm requeues a preempted job without asking.
        if requeues > max_requeues:
            _give_up(run, max_requeues)
        sys.exit(cli.main(["fit", "--config", str(run.submitted_config)]))
    except interruptions.Interrupted as interruption:
        if interruption.signum != interruptions.TIME_LIMIT:
            raise  # Preempted, and Slurm requeues the job. Or cancelled, and it must stay so.
        if not is_first_rank():
            time.sleep(_FIRST_RANKS_TURN_SECONDS)  # Leaving now would have srun kill the rank that requeues.
        if requeues >= max_requeues:
            _give_up(run, max_requeues)
        _requeue()
        raise


def _give_up(run: RunDirectory, max_requeues: int) -> None:
    reason = f"The job has used up its slurm.max_requeues of {max_requeues}. Submit it again to go on."
    if is_first_rank():
        run.note(outcome=f"stopped: {reason}")
    sys.exit(f"error: {reason}")


def _requeue() -> None:
    job = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_JOB_ID" in os.environ:  # One task's plain id is also the whole array's.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if job_states().get(job) == "RUNNING":  # scontrol would also revive a job that was cancelled meanwhile.
        say(f"The time is nearly up: requeueing job {job}.")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Requeueing sends it, and this process is leaving anyway.
        subprocess.run(["scontrol", "requeue", job], check=True)
