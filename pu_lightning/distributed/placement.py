"""Where this process stands among others, if a launcher has started several. Nothing here imports torch."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_FIRST_PORT, _PORTS = 15_000, 10_000


class Placement(NamedTuple):
    rank: int
    world_size: int
    local_rank: int
    address: str  # Of the first rank.
    port: int

    def variables(self) -> dict[str, str]:
        """As torchrun sets them."""
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")
        return dict(zip(names, map(str, self), strict=True))


def find_placement() -> Placement | None:
    """By torchrun's variables, or else srun's. Lightning's own guess goes by the job's name."""
    env = os.environ
    if {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= env.keys():
        numbers = int(env["RANK"]), int(env["WORLD_SIZE"]), int(env.get("LOCAL_RANK", 0))
        return Placement(*numbers, env["MASTER_ADDR"], int(env["MASTER_PORT"]))
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) < 2 or _is_typed_into_a_shell():
        return None
    numbers = int(env["SLURM_PROCID"]), int(env["SLURM_STEP_NUM_TASKS"]), int(env["SLURM_LOCALID"])
    address = env.get("MASTER_ADDR") or first_host(env.get("SLURM_STEP_NODELIST") or env["SLURM_NODELIST"])
    spread = int(env["SLURM_JOB_ID"]) + 1009 * int(env.get("SLURM_STEP_ID", 0))  # Jobs and steps may share a node.
    return Placement(*numbers, address, int(env.get("MASTER_PORT") or _FIRST_PORT + spread % _PORTS))


def is_first_rank() -> bool:
    """Whether this process speaks and writes for the run. The launcher's variables tell before the ranks have met."""
    names = ["RANK"] if "RANK" in os.environ else ["LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"]
    return all(os.environ.get(name, "0") == "0" for name in names)


def processes_on_these_cores() -> int:
    """Slurm gives each task cores of its own. Other launchers do not."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def first_host(hosts: str) -> str:
    """Of a list as Slurm writes it, such as gpu[07-09,12],login1."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", hosts).partition(",")[0]


def _is_typed_into_a_shell() -> bool:
    """`srun --ntasks 4 --pty bash` sets the variables of four tasks, but only one of them gets the command.

    The tasks of an `srun` within that shell inherit its mark, but not its terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    with suppress(KeyError, OSError):
        task = int(os.environ["SLURM_TASK_PID"])
        return task != os.getpid() and Path(f"/proc/{task}/fd/0").readlink().is_relative_to("/dev/pts")
    return True
