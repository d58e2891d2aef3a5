"""`map`, running ahead of whoever takes its results."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from pu_lightning.interruptions import leave_to_parent


def default_workers() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 16)


def in_chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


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
    return iter(loader)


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
        return self.work(task)


def _unchanged(result: Any) -> Any:
    return result
