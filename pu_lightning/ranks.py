"""Cooperation between the processes of a run. With one process, each function is trivial."""

import io
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from pu_lightning.distributed.network import choose_interface

_BYTES_AT_ONCE = 2**26
_in_step = False


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def own_stretch(items: np.ndarray) -> np.ndarray:
    """This rank's part. Nothing is padded, so every item is handled exactly once."""
    return np.array_split(items, world_size())[rank()]


@contextmanager
def in_step() -> Iterator[None]:
    """Every rank runs the same code within this. A user's own program may read a source on one rank alone."""
    global _in_step
    _in_step = True
    try:
        yield
    finally:
        _in_step = False


def share_out[Task, Result](work: Callable[[Sequence[Task]], Iterable[Result]], tasks: Sequence[Task]) -> list[Result]:
    """The results of all tasks, in order. If the ranks are in step, each works on a stretch of them."""
    if not _in_step:
        return list(work(tasks))
    own = list(work([tasks[index] for index in own_stretch(np.arange(len(tasks)))]))
    return [result for results in from_all(own) for result in results]


def add_up(tensor: Tensor) -> Tensor:
    """Sums over the ranks, in place."""
    if dist.is_initialized():
        wait_for_all()  # NCCL would give up on a rank that is half an hour behind.
        dist.all_reduce(tensor)
    return tensor


def merge_on_first(table: np.ndarray) -> None:
    """Completes the first rank's copy of a table in which each cell was filled by one rank, and left 0 by the rest."""
    if dist.is_initialized():
        wait_for_all()
        for piece in torch.from_numpy(table.view(np.uint8)).split(_BYTES_AT_ONCE):
            dist.reduce(piece if rank() == 0 else piece.clone(), dst=0, group=_host_group())


def on_first[Value](work: Callable[[], Value], device: torch.device) -> Value:
    """Done once, and handed to all with its tensors on their own `device`. Two GPUs would not round alike."""
    if not dist.is_initialized():
        return work()
    saved = io.BytesIO()
    if rank() == 0:
        torch.save(value := work(), saved)
    sent = from_first(saved.getvalue())
    return value if rank() == 0 else torch.load(io.BytesIO(sent), device, weights_only=False)


def from_first[Value](value: Value) -> Value:
    """The first rank's value, however long it takes to come."""
    values = [value]
    if dist.is_initialized():
        wait_for_all()
        dist.broadcast_object_list(values, src=0, group=_host_group())
    return values[0]


def from_all[Value](value: Value) -> list[Value]:
    values = [value] * world_size()
    if dist.is_initialized():
        wait_for_all()
        dist.all_gather_object(values, value, group=_host_group())
    return values


def to_first[Value](value: Value) -> list[Value]:
    """Each rank's value. Any rank but the first gets none."""
    values = [value] * world_size() * (rank() == 0)
    if dist.is_initialized():
        wait_for_all()
        dist.gather_object(value, values or None, dst=0, group=_host_group())
    return values


def true_on_all(flags: np.ndarray) -> np.ndarray:
    """In place."""
    if dist.is_initialized():
        wait_for_all()
        dist.all_reduce(torch.from_numpy(flags.view(np.uint8)), dist.ReduceOp.MIN, group=_host_group())
    return flags


def share_buffers(module: nn.Module) -> None:
    """Gives every rank the first one's batch-norm statistics."""
    if dist.is_initialized():
        for buffer in module.buffers():
            dist.broadcast(buffer, src=0)


def highest(*values: int) -> list[int]:
    """The maximum of each value over the ranks, agreed without waiting for a GPU."""
    if not dist.is_initialized():
        return list(values)
    tensor = torch.tensor(values, dtype=torch.int64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX, group=_host_group())
    return tensor.tolist()


def wait_for_all() -> None:
    """Waits for as long as it takes. A signal still gets through, and a rank that dies ends the wait with an error."""
    if dist.is_initialized():
        arrival, pause = dist.all_reduce(torch.zeros(1), group=_host_group(), async_op=True), 1e-4
        while not arrival.is_completed():
            time.sleep(pause := min(1.5 * pause, 0.05))
        arrival.wait()


def _host_group() -> Any:
    return _host_group_beside(dist.group.WORLD)


@lru_cache(maxsize=1)
def _host_group_beside(_world: object) -> Any:
    """For what is in the hosts' memory, and for waits of any length."""
    if not _in_step:  # A user's own Trainer has started the ranks.
        choose_interface(_gather_on_the_device)
    return dist.new_group(backend="gloo", timeout=timedelta(days=30))


def _gather_on_the_device(text: str) -> list[str]:
    texts = [text] * world_size()
    dist.all_gather_object(texts, text)
    return texts
