import json
import os
import signal
import socket
import subprocess
import sys
from functools import partial

import psutil
import pytest

from pu_lightning import UserError
from pu_lightning.distributed.launcher import on_every_rank
from pu_lightning.distributed.placement import Placement
from tests import on_ranks
from tests.faults import with_callback
from tests.helpers import COMMAND, FROZEN, checkpoint_step, fit_args, read_csv, wait_until, write_pets, write_shards


def start_by_hand(work, count):
    """As a launcher would that does not look after its processes."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    code = (
        f"from pu_lightning.distributed.launcher import *; from tests.on_ranks import *; on_every_rank({work}, 'cpu')"
    )
    return [
        subprocess.Popen(
            [sys.executable, "-c", code],
            env=os.environ | Placement(rank, count, rank, *address).variables(),
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(count)
    ]


def test_a_frozen_fit_and_predict_on_two_ranks_equal_one_and_each_does_half(tmp_path):
    source, shards = write_pets(tmp_path / "pets", 256, 0), write_shards(tmp_path, 4, 384)

    def commands(name):
        options = ["--data.unlabeled", shards, "--data.cache_dir", tmp_path / f"{name} cache", "--data.workers", "0"]
        fit = fit_args(tmp_path / name, *options, "--trainer.accelerator", "cpu", source=source, model=FROZEN, steps=20)
        return fit, ["predict", tmp_path / name, shards, "--output", tmp_path / name / "new.csv"]

    (alone,), _ = on_ranks.count_work(*commands("one"))
    fitting, predicting = on_every_rank(partial(on_ranks.count_work, *commands("two")), "cpu", devices=2)
    assert alone == {"listed": 4, "hashed": 2048, "embedded": 2048}
    assert fitting == [{"listed": 2, "hashed": 1024, "embedded": 1024}] * 2
    assert predicting == [{"listed": 2, "embedded": 768}] * 2
    for name in ("predictions.csv", "suspects.csv", "new.csv"):
        assert read_csv(tmp_path / "two" / name) == read_csv(tmp_path / "one" / name)
    one, two = (json.loads((tmp_path / name / "summary.json").read_text()) for name in ("one", "two"))
    assert one["unlabeled_counts"] == two["unlabeled_counts"]


def test_python_on_two_devices_runs_no_script_again_and_can_fit_twice(tmp_path):
    """With data in memory, and a class that only the script has."""
    (tmp_path / "script.py").write_text("""
import numpy as np, pu_lightning
from pu_lightning.heads import StandardSoftmax
class Own(StandardSoftmax): pass
print("the script runs", flush=True)
vectors, labels = np.random.default_rng(0).random((200, 8)), np.arange(200) % 2
for devices in (2, 1):
    options = {"model": {"head": Own}, "trainer": {"devices": devices, "accelerator": "cpu", "max_steps": 5}}
    print("labels:", pu_lightning.fit(vectors, f"on{devices}", labels=labels, **options).summary["labels"])
""")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the script runs") == done.stdout.count("Device: 2 ×") == 1
    assert done.stdout.count("labels: {'0': 100, '1': 100}") == 2


def test_the_refusal_of_any_rank_reaches_the_caller(capfd):
    with pytest.raises(UserError, match=r"^The second rank objects\.$"):
        on_every_rank(on_ranks.refuse_on_second_rank, "cpu", devices=2)
    assert "Traceback" not in capfd.readouterr().err


def test_busy_ranks_do_not_outlive_a_dead_one():
    processes = start_by_hand("die_while_the_others_are_busy", 3)
    errors = [process.communicate(timeout=120)[1] for process in processes]
    assert [process.returncode for process in processes] == [1, -signal.SIGKILL, 1]
    assert all("error: Another process of this job has ended" in errors[rank] for rank in (0, 2))


def test_a_rank_that_fails_leaves_without_closing_the_group():
    first, second = (process.communicate(timeout=120)[1] for process in start_by_hand("fail_and_hang_on_leaving", 2))
    assert "ValueError: a bug" in first
    assert "Another process" in second
    assert "Traceback" not in second


def test_a_signal_to_the_command_reaches_its_ranks_which_save(tmp_path):
    args = fit_args(tmp_path, "--trainer.accelerator=cpu", "--trainer.devices=2", *with_callback("AwaitSignal", step=3))
    with psutil.Popen([*COMMAND, *args]) as command:
        wait_until((tmp_path / "paused").exists)
        children = command.children()
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == 128 + signal.SIGINT
    assert (checkpoint_step(tmp_path), len(children)) == (3, 2)
    assert not any(child.is_running() for child in children)
