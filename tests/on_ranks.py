"""Work for `on_every_rank`, which other processes must be able to import."""

import os
import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from pu_lightning import cli, ranks
from pu_lightning.data import keys
from pu_lightning.data.sources import archives
from pu_lightning.distributed import meeting
from pu_lightning.errors import require
from pu_lightning.model.classifier import Classifier


@contextmanager
def counting():
    """How many tar files this process lists, and how many images it hashes and embeds."""
    counts = Counter()
    watched = {
        "listed": (archives, "_index", lambda _path: 1),
        "hashed": (keys, "_hash_rows", lambda _images, rows: len(rows)),
        "embedded": (Classifier, "_features", lambda _classifier, images, _precision: len(images)),
    }
    with ExitStack() as stack:
        for name, (owner, attribute, size) in watched.items():

            def counted(*args, name=name, size=size, real=getattr(owner, attribute)):  # noqa: B008
                counts[name] += size(*args)
                return real(*args)

            stack.enter_context(patch.object(owner, attribute, counted))
        yield counts


def count_work(*commands):
    """For each command, the counts of each rank."""
    found = []
    for command in commands:
        with counting() as counts:
            assert cli.main([str(arg) for arg in command]) == 0
        found.append(ranks.from_all(counts))
    return found


def refuse_on_second_rank():
    require(ranks.rank() == 0, "The second rank objects.")
    ranks.wait_for_all()


def die_while_the_others_are_busy():
    meeting._GRACE_SECONDS = 1
    ranks.wait_for_all()
    if ranks.rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(300)


def fail_and_hang_on_leaving():
    """As under NCCL, where closing the group waits for ranks that are still inside a collective."""
    patch("torch.distributed.destroy_process_group", lambda: time.sleep(300)).start()
    if ranks.rank() == 0:
        raise ValueError("a bug")
    ranks.wait_for_all()
