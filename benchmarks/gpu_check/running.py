"""Runs commands within the calling process, which spares each the start of Python and torch."""

import contextlib
import io
import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from pu_lightning import cli

ON_GPU = torch.cuda.is_available()
DIGITS = [f"--config={Path(__file__).parents[2] / 'configs/quickstart.yaml'}"]


def command(*args: object) -> str:
    """Returns what it printed."""
    with contextlib.redirect_stdout(output := io.StringIO()):
        if cli.main([str(arg) for arg in args]):
            raise RuntimeError(f"`{args[0]}` was refused.")
    return output.getvalue()


def fit(run_dir: Path, *args: object) -> Path:
    command("fit", "--trainer.devices=1", f"--run_dir={run_dir}", f"--data.cache_dir={run_dir.parent}/cache", *args)
    return run_dir


def _keep_out_of_the_table() -> None:
    """Also what any ranks print that a worker starts."""
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def side_by_side(
    work: Callable[[Path, list[str]], Any], runs: dict[str, list[str]], root: Path
) -> Iterator[tuple[str, Any]]:
    """Each run's name and its result, or None if it has failed. On a GPU, each has a process of its own."""
    workers = len(runs) if ON_GPU else 1
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _keep_out_of_the_table) as pool:
        for name, future in {name: pool.submit(work, root / name, args) for name, args in runs.items()}.items():
            if error := future.exception():
                traceback.print_exception(error)
            yield name, None if error else future.result()
