"""Asks Slurm about jobs. Uses squeue alone, because sacct needs an accounting database."""

import getpass
import shutil
import subprocess

from pu_lightning.errors import require

ENDED = {
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "BOOT_FAIL",
    "DEADLINE",
    "PREEMPTED",
}


def job_states() -> dict[str, str]:
    """The user's jobs by id. Slurm forgets a job some minutes after its end."""
    if not shutil.which("squeue"):
        return {}
    command = ["squeue", "--noheader", "--array", "--states=all", f"--user={getpass.getuser()}", "--format=%i %T"]
    listing = subprocess.run(command, capture_output=True, text=True)
    require(listing.returncode == 0, f"Slurm does not answer ({listing.stderr}). Try again later.")
    return dict(line.split() for line in listing.stdout.splitlines())
