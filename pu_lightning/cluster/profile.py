"""What a job asks of the cluster."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from pu_lightning.errors import require

_OF_THE_SITE = ("account", "partition", "qos", "constraint", "reservation", "wckey")


@dataclass
class Profile:
    """Resources for each run. Give a file from slurm/, and change single keys as in `--slurm.partition gpu`.

    Args:
        nodes: How many nodes.
        gpus_per_node: Each GPU gets a process. With 0, each node gets one.
        cpus_per_task: Cores for each process.
        memory: Per node, as in 64G.
        hours: The time limit. A run that needs longer is saved and requeued.
        partition: Slurm's --partition.
        account: Slurm's --account.
        qos: Slurm's --qos.
        constraint: Slurm's --constraint.
        setup: Shell lines to run first, such as `module load cuda`.
        sbatch: Any other options of sbatch, by name. Those about GPUs or memory replace the keys above.
        max_requeues: How often a job may start again, after a time limit or preemption.
        warning_seconds: How long before the time limit to save.
        local: Use no Slurm: run here, one run after another.
    """

    nodes: int = 1
    gpus_per_node: int = 0
    cpus_per_task: int = 8
    memory: str | None = None
    hours: float = 4
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    setup: list[str] = field(default_factory=list)
    sbatch: dict[str, str | int | bool] = field(default_factory=dict)
    max_requeues: int = 20
    warning_seconds: int = 120
    local: bool = False

    def __post_init__(self) -> None:
        require(min(self.nodes, self.cpus_per_task) > 0, "slurm.nodes and slurm.cpus_per_task must be at least 1.")
        require(
            self.hours * 3600 > self.warning_seconds + 60,  # Slurm may warn up to a minute early.
            "slurm.hours leaves no time to train before slurm.warning_seconds. Raise it.",
        )

    @property
    def gpus_on_each_node(self) -> int:
        """Some sites want that said in another way, such as `gres: gpu:a100:4`."""
        options = self._other_options
        if match := re.search(r"\bgpu(?::[a-z][^:,]*)?(?::(\d+))?", str(options.get("gres", ""))):
            return int(match[1] or 1)
        if per_task := _count(options.get("gpus_per_task")):
            return per_task * int(options.get("ntasks_per_node", self.gpus_per_node or 1))
        return _count(options.get("gpus_per_node")) or _count(options.get("gpus")) // self.nodes or self.gpus_per_node

    @property
    def tasks_per_node(self) -> int:
        return int(self._other_options.get("ntasks_per_node", max(self.gpus_on_each_node, 1)))

    def may_get_gpus(self) -> bool:
        """A partition's name may be all that tells."""
        return self.gpus_on_each_node > 0 or "gpu" in str(self._site_options | self._other_options).lower()

    @property
    def _other_options(self) -> dict[str, str | int | bool]:
        """Spelled as submitit's own, so that they take the place of those."""
        return {name.lstrip("-").replace("-", "_"): value for name, value in self.sbatch.items()}

    @property
    def _site_options(self) -> dict[str, str]:
        """sbatch would let variables such as SBATCH_ACCOUNT outrank the script. Here they only fill its gaps."""
        given = {name: getattr(self, name, None) or os.environ.get(f"SBATCH_{name.upper()}") for name in _OF_THE_SITE}
        return {name: value for name, value in given.items() if value}

    def submitit_parameters(self, name: str) -> dict[str, Any]:
        others = self._other_options
        says_gpus = others.keys() & {"gpus", "gpus_per_task"} or "gpu" in str(others.get("gres"))
        return {
            "job_name": f"pu-{name}",
            "nodes": self.nodes,
            "ntasks_per_node": self.tasks_per_node,
            "gpus_per_node": None if says_gpus else self.gpus_per_node or None,
            "cpus_per_task": self.cpus_per_task,
            "mem": None if others.keys() & {"mem_per_cpu", "mem_per_gpu"} else self.memory,  # sbatch refuses both.
            "time": round(self.hours * 60),
            "setup": [f"export OMP_NUM_THREADS={self.cpus_per_task}", *self.setup],
            "signal_delay_s": self.warning_seconds,
            "stderr_to_stdout": True,
            "wckey": None,
            "additional_parameters": {"requeue": True, **self._site_options, **others},
            # One dead rank must end the job, and some versions of srun do not inherit the cores.
            "srun_args": ["--kill-on-bad-exit=1", f"--cpus-per-task={self.cpus_per_task}"],
        }


def _count(gpus: object) -> int:
    """From 4, or from a100:4."""
    number = str(gpus or 0).rpartition(":")[2]
    require(
        number.isdecimal(), f"slurm.sbatch asks for '{gpus}' GPUs. Give a number, or a type and a number as in a100:4."
    )
    return int(number)
