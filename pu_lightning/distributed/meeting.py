"""Joins the processes of a command, and sees to it that none outlives a failed one."""

import itertools
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, partial
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from pu_lightning import ranks
from pu_lightning.distributed.network import choose_interface
from pu_lightning.distributed.placement import Placement
from pu_lightning.errors import UserError, one_line, require
from pu_lightning.interruptions import Interrupted
from pu_lightning.terminal import say

Report = Callable[[BaseException], None]

_MEETING_TIME = timedelta(minutes=10)  # Also for how long a rank may be silent before it counts as lost.
_BEAT_SECONDS = 1
_GRACE_SECONDS = 30  # For a rank to save and leave by itself, once another has gone.
_FIRST_RANKS_TURN_SECONDS = 3
_meetings = itertools.count()


class LostRank(UserError):
    def __init__(self) -> None:
        super().__init__("Another process of this job has ended. The same command goes on from what was saved.")


@contextmanager
def meeting(placement: Placement, device: torch.device, report: Report) -> Iterator[None]:
    """An error within this is reported, and ends the process at once: closing NCCL would wait for the other ranks."""
    if is_ours := not dist.is_initialized():
        _join(placement, device)
    else:
        ranks.wait_for_all()  # Which finds the interface for gloo.
    lifeline = _Lifeline(report)
    try:
        with ranks.in_step():
            _check_gpus(device)
            yield
            ranks.wait_for_all()  # Some sites kill a job whose first task has ended.
    except Interrupted:
        lifeline.leave()
        raise
    except BaseException as error:
        if isinstance(error, RuntimeError) and lifeline.is_cut.wait(2 * _BEAT_SECONDS):
            error = LostRank()
        elif placement.rank:  # The first rank may have met the same error, and has more to put away.
            time.sleep(_FIRST_RANKS_TURN_SECONDS)
        _abort(error, report)
    lifeline.leave()
    if is_ours:
        dist.destroy_process_group()


def _join(placement: Placement, device: torch.device) -> None:
    os.environ.update(placement.variables())
    try:
        store = dist.PrefixStore(f"pu_lightning {next(_meetings)}", _store(placement))
        choose_interface(partial(_gather_through, store, placement))
    except dist.DistError as error:
        raise UserError(
            f"The {placement.world_size} processes did not all meet at {placement.address}:{placement.port} "
            f"({one_line(error)[:200]}). Start the command on each, or set MASTER_ADDR and MASTER_PORT."
        ) from error
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=placement.rank, world_size=placement.world_size)


@cache
def _store(_placement: Placement) -> dist.Store:
    """Kept for a program's next command, whose ranks might otherwise reach the old one as it closes."""
    return next(dist.rendezvous("env://", timeout=_MEETING_TIME))[0]


def _gather_through(store: dist.Store, placement: Placement, text: str) -> list[str]:
    store.set(f"address {placement.rank}", text)
    return [each.decode() for each in store.multi_get([f"address {rank}" for rank in range(placement.world_size)])]


def _check_gpus(device: torch.device) -> None:
    """NCCL's own complaints come late, and do not name the fix."""
    card = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    hosts, cards = zip(*ranks.from_all((socket.gethostname(), card)), strict=True)
    if any(cards):
        require(
            all(cards) and len(set(cards)) == len(cards),
            f"{len(cards)} processes have {len(set(cards) - {None})} GPUs between them. Start one for each GPU.",
        )
        if (idle := torch.cuda.device_count() - hosts.count(socket.gethostname())) > 0:
            say(f"Warning: {idle} of this node's GPUs have no process, and stay idle.")


class _Lifeline:
    """A thread that notices when a rank is gone, whatever the others are doing or waiting for."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.group: Any = dist.new_group(backend="gloo", timeout=_MEETING_TIME)
        self.is_cut, self._has_left = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def leave(self) -> None:
        self._has_left.set()
        self._thread.join(_GRACE_SECONDS)

    def _watch(self) -> None:
        leaving = torch.zeros(ranks.world_size())
        with suppress(RuntimeError):
            while not leaving.any():  # Each rank hears from every other, so none depends on a dead one to pass it on.
                own = torch.full_like(leaving, self._has_left.wait(_BEAT_SECONDS))
                dist.all_to_all_single(leaving, own, group=self.group)
        self.is_cut.set()
        if not self._has_left.wait(_GRACE_SECONDS):
            _abort(LostRank(), self.report)


def _abort(error: BaseException, report: Report) -> NoReturn:
    try:
        report(error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(1)
