"""`map`, running ahead of whoever takes its results."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from pu_lightning import ranks
from pu_lightning.distributed.placement import processes_on_these_cores
from pu_lightning.errors import UserError
from pu_lightning.interruptions import leave_to_parent
from pu_lightning.terminal import progress_bar

MAX_WORKERS = 16


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers() -> int:
    return min(max(usable_cores() // processes_on_these_cores(), 1), MAX_WORKERS)


def in_chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def own_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Whole batches, so that an image is computed with the same neighbours on any number of ranks."""
    batches = in_chunks(rows, size)
    return [batches[index] for index in ranks.own_stretch(np.arange(len(batches)))]


def in_processes[Task, Result](work: Callable[[Task], Result], tasks: Iterable[Task], workers: int) -> Iterator[Result]:
    """For one pass over many images. Tensors come back through shared memory."""
    if workers < 2:
        return map(work, tasks)
    loader = DataLoader(
        _Work(work),
        batch_size=None,
        sampler=tasks,
        num_workers=workers,
        multiprocessing_context="fork",  # Python's default would import torch anew, and run the user's script again.
        collate_fn=_unchanged,
        worker_init_fn=leave_to_parent,
        generator=torch.Generator(),  # Or the state of the cache would change the random numbers of training.
    )
    return map(_unless_refused, loader)


def on_all_cores[Task, Result](
    work: Callable[[Task], Result], tasks: Sequence[Task], workers: int, title: str, unit: str
) -> list[Result]:
    """Those of every rank, if the ranks are in step. Each gets all results."""

    def work_on(own: Sequence[Task]) -> Iterable[Result]:
        return progress_bar(title, len(own), 0, unit, iterable=in_processes(work, own, min(workers, len(own))))

    return ranks.share_out(work_on, tasks) if tasks else []


def in_threads[Task, Result](work: Callable[[Task], Result], tasks: Iterable[Task], threads: int) -> Iterator[Result]:
    """For training: reading and decoding release the GIL, and threads outlive Slurm's signals."""
    if not threads:
        yield from map(work, tasks)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Work(Dataset[Any]):
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def __getitem__(self, task: Any) -> Any:
        try:
            return self.work(task)
        except UserError as error:  # torch would put a traceback into its message.
            return error


def _unless_refused(result: Any) -> Any:
    if isinstance(result, UserError):
        raise result
    return result


def _unchanged(result: Any) -> Any:
    return result
