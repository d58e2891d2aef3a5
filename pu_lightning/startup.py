"""Makes a process of our own start sooner. A user's program keeps its own settings."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


@contextmanager
def importing() -> Iterator[None]:
    """The libraries make a million objects that are never garbage. Searching those would take a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def ask_for_huge_pages() -> None:
    """Or torch's large tensors spend their time on page faults. It reads this once, so call it before importing."""
    if _HUGE_PAGES.exists() and "[madvise]" in _HUGE_PAGES.read_text():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
