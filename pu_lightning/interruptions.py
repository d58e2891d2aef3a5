"""Stops on a signal: at once if nothing would be lost, and otherwise after the next save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

TIME_LIMIT = signal.SIGUSR2  # What submitit asks Slurm to send shortly before the time is up.
SIGNALS = (signal.SIGINT, signal.SIGTERM, TIME_LIMIT)

_deferring = False
_received = 0


class Interrupted(SystemExit):
    """Not an `Exception`, which submitit would record as the job's result."""

    def __init__(self, signum: int) -> None:
        super().__init__(128 + signum)
        self.signum = signum


def listen() -> None:
    for signum in SIGNALS:
        signal.signal(signum, _handle)


@contextmanager
def listening() -> Iterator[None]:
    """For a program that is not ours: puts its handlers back afterwards."""
    global _deferring
    is_main = threading.current_thread() is threading.main_thread()  # No other thread may set handlers.
    before = {signum: signal.signal(signum, _handle) for signum in SIGNALS if is_main}
    try:
        yield
    finally:
        _deferring = False
        for signum, handler in before.items():
            signal.signal(signum, handler)


def leave_to_parent(_worker_id: int) -> None:
    """For forked workers, which get the same signals."""
    for signum in (signal.SIGINT, TIME_LIMIT):
        signal.signal(signum, signal.SIG_IGN)


def defer() -> None:
    """There is unsaved work from here on."""
    global _deferring
    _deferring = True


def received() -> int:
    """The signal that is waiting for a save, or 0."""
    return _received


def stop_deferring(signum: int = 0) -> None:
    """All work is saved: leaves if a signal is waiting here, or `signum` is on another rank."""
    global _deferring, _received
    _deferring = False
    signum, _received = max(signum, _received), 0
    if signum:
        raise Interrupted(signum)


def _handle(signum: int, _frame: FrameType | None) -> None:
    global _received
    if not _deferring or signum == _received == signal.SIGINT:  # A second Ctrl-C does not wait.
        raise Interrupted(signum)
    _received = max(_received, signum)  # SIGTERM outranks the time limit, after which a job would requeue.
