"""Callbacks that hold up or break a run at a chosen step. They are passed with --trainer.callbacks."""

import json
import os
import resource
import signal
import time
from pathlib import Path
from unittest.mock import patch

import torch
from lightning.pytorch import Callback

from pu_lightning import interruptions, ranks


def with_callback(name, **arguments):
    callback = {"class_path": f"tests.faults.{name}", "init_args": arguments}
    return ["--trainer.callbacks+", json.dumps(callback, default=str)]


SWITCH = 28  # The second held-out check, on digits with a batch of 32.
TWO_PHASES = with_callback("FixTeacher", step=SWITCH)


class FixTeacher(Callback):
    """Has the teacher fixed at the first check from `step` on, so that a short run goes through both phases."""

    def __init__(self, step: int):
        self.step = step

    def on_train_start(self, trainer, module):
        module.best.is_overdue = lambda step, max_steps: step >= self.step


class AwaitSignal(Callback):
    """On a run's first attempt, waits during `step` until a signal comes or the run's file `paused` is removed."""

    def __init__(self, step: int):
        self.step = step

    def on_before_backward(self, trainer, module, loss):
        if trainer.ckpt_path is None and trainer.global_step + 1 == self.step:
            paused = trainer.checkpoint_callback.path.parents[1] / "paused"
            ranks.wait_for_all()
            paused.touch()
            for _ in range(1200):
                if any(ranks.highest(interruptions.received(), not paused.exists())):
                    break
                time.sleep(0.1)


class Interrupt(Callback):
    """A SIGTERM during `step`. The hook is one that a replayed graph still calls."""

    def __init__(self, step: int):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.step:
            interruptions._handle(signal.SIGTERM, None)


class ReadBack(Callback):
    """Makes the backbone read a value back to the host, as no CUDA graph may."""

    def on_train_start(self, trainer, module):
        def read_back(_backbone, inputs):
            inputs[0].sum().item()

        module.student.backbone.register_forward_pre_hook(read_back)


class Fault(Callback):
    """Makes something go wrong on one rank during `step`."""

    def __init__(self, kind: str, step: int, rank: int = 0):
        self.kind, self.step, self.rank = kind, step, rank

    def on_before_backward(self, trainer, module, loss):
        if (trainer.global_step + 1, trainer.global_rank) == (self.step, self.rank):
            getattr(self, self.kind)(module)

    def interrupt(self, module):
        interruptions._handle(signal.SIGTERM, None)

    def die(self, module):
        os.kill(os.getpid(), signal.SIGKILL)

    def die_while_saving(self, module):
        fsync = os.fsync

        def die_halfway(descriptor):
            if "last.ckpt" in str(Path(f"/proc/self/fd/{descriptor}").readlink()):
                os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
                self.die(module)
            fsync(descriptor)

        os.fsync = die_halfway

    def fill_the_disk(self, module):
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    def diverge(self, module):
        module.student.linear.weight.register_hook(lambda gradient: gradient * torch.nan)


class DieAsTold(Callback):
    """Kills a rank in the phase that a file names, and leaves the time of death there."""

    def __init__(self, path: str):
        self.path = Path(path)

    def setup(self, trainer, module, stage):
        victims = {
            ("embedding", 1): "pu_lightning.data.shards.Shards.add",
            ("training", 1): "pu_lightning.recipes.finetune.module.PUModule.on_validation_start",
            ("writing", 0): "pu_lightning.results.tables.PredictionColumns.columns",
        }
        if victim := victims.get((self.path.read_text(), trainer.global_rank)):
            patch(victim, self.die).start()

    def die(self, *_):
        self.path.write_text(str(time.time()))
        os.kill(os.getpid(), signal.SIGKILL)


class RecordGradients(Callback):
    """Saves the gradients of each step."""

    def __init__(self, path: str):
        self.path, self.steps = path, []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.steps.append({name: parameter.grad.clone() for name, parameter in module.student.named_parameters()})

    def on_train_end(self, trainer, module):
        if trainer.is_global_zero:
            torch.save(self.steps, self.path)


class ForbidBroadcasts(Callback):
    """Fails the run if Python broadcasts a tensor ahead of one of these steps."""

    def __init__(self, steps: list[int]):
        self.steps, self.broadcast_before = steps, set()

    def on_train_start(self, trainer, module):
        broadcast = torch.distributed.broadcast

        def watched(*args, **kwargs):
            self.broadcast_before.add(trainer.global_step + 1)
            return broadcast(*args, **kwargs)

        torch.distributed.broadcast = watched

    def on_train_end(self, trainer, module):
        assert self.broadcast_before, "the closing check shares its buffers, so the watch is not working"
        assert not self.broadcast_before & set(self.steps)
