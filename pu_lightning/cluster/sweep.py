"""Expands `--sweep KEY=A,B` into runs."""

import itertools
import math
import re
from pathlib import Path

from pu_lightning.errors import require

MAX_RUNS = 1000  # Slurm's default limit for an array.


def expand(sweeps: list[str]) -> dict[str, list[str]]:
    """The extra arguments of every combination, by a name that suits a directory."""
    axes = []
    for sweep in sweeps:
        key, _, values = sweep.lstrip("-").partition("=")
        require(key and all(values.split(",")), f"Cannot read --sweep {sweep}. Write it as KEY=A,B.")
        require(key != "run_dir" and not key.startswith("slurm"), f"The runs of a sweep share {key}. Submit twice.")
        axes.append([(key, value) for value in values.split(",")])
    size = math.prod(map(len, axes))
    require(size <= MAX_RUNS, f"The sweep has {size:,} runs, over the limit of {MAX_RUNS:,}. Split it up.")
    runs = {
        "_".join(itertools.starmap(_name, point)): [f"--{key}={value}" for key, value in point]
        for point in itertools.product(*axes)
    }
    require(len(runs) == size, "Two runs of the sweep would get the same name. Make its values differ.")
    return runs


def _name(key: str, value: str) -> str:
    name = Path(value).stem if key == "config" else f"{key.rpartition('.')[2].removesuffix('_everything')}-{value}"
    return re.sub(r"[^\w.-]+", "-", name)
