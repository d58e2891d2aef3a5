"""Cooperation between the processes of a run. With one process, each function is trivial."""

from datetime import timedelta
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def own_stretch(items: np.ndarray) -> np.ndarray:
    """This rank's part. Nothing is padded, so every item is handled exactly once."""
    return np.array_split(items, world_size())[rank()]


def add_up(tensor: Tensor) -> Tensor:
    """Sums over the ranks, in place."""
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


def merge_on_first(table: np.ndarray) -> None:
    """Completes the first rank's copy of a table in which each cell was filled by one rank, and left 0 by the rest."""
    if dist.is_initialized():
        dist.reduce(torch.from_numpy(table.view(np.uint8)), dst=0, group=_host_group())


def from_first[Value](value: Value) -> Value:
    """The first rank's value, however long it takes to come."""
    values = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(values, src=0, group=_host_group())
    return values[0]


def from_all[Value](value: Value) -> list[Value]:
    values = [value] * world_size()
    if dist.is_initialized():
        dist.all_gather_object(values, value)
    return values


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
    """Waits for as long as it takes. A rank that dies still ends the wait, with an error."""
    highest(0)


@cache
def _host_group() -> Any:
    return dist.new_group(backend="gloo", timeout=timedelta(days=30))
