"""What people write without this package. Each runs as its own command, and prints one figure."""

import csv
import json
import math
import os
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import timm
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.datasets import ImageFolder

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
HAS_BF16 = ON_GPU or torch.cpu.get_capabilities().get("avx512_bf16", False)
WORKERS = min(len(os.sched_getaffinity(0)), 16)
WARM_UP_STEPS = 5
LR = 1e-3


@dataclass
class Work:
    source: str
    backbone: str
    size: int
    batch: int = 256 if ON_GPU else 16  # A CPU is fastest on few images at a time.
    steps: int = 0
    compiled: bool = ON_GPU
    output: str = ""
    half: bool = HAS_BF16  # When predicting.

    def model(self, classes: int = 11, pretrained: bool = False) -> nn.Module:
        size = {"img_size": self.size} if timm.get_pretrained_cfg(self.backbone).fixed_input_size else {}
        model = timm.create_model(self.backbone, pretrained, num_classes=classes, **size)
        return model.to(DEVICE, memory_format=torch.channels_last)

    def loader(self, training: bool, **options: object) -> Iterable:
        options |= {"auto_augment": "rand-m9-mstd0.5", "re_prob": 0.25} if training else {}
        images = ImageFolder(self.source)
        return timm.data.create_loader(
            images, self.size, self.batch, training, num_workers=WORKERS, device=DEVICE, pin_memory=ON_GPU, **options
        )

    def noise(self) -> tuple[torch.Tensor, torch.Tensor]:
        images = torch.randn(self.batch, 3, self.size, self.size).to(DEVICE, memory_format=torch.channels_last)
        return images, torch.zeros(self.batch, dtype=torch.long, device=DEVICE)


class Stopwatch:
    """Leaves out the first steps."""

    def __init__(self) -> None:
        self.steps = self.images = 0

    def tick(self, images: int) -> None:
        self.steps += 1
        self.images += images
        if self.steps == WARM_UP_STEPS:
            self.images, self.started = 0, self._now()

    def speed(self) -> float:
        return self.images / (self._now() - self.started)

    def _now(self) -> float:
        if ON_GPU:
            torch.cuda.synchronize()
        return time.perf_counter()


def _for_ever(loader: Iterable) -> Iterable:
    return (batch for _ in repeat(None) for batch in loader)


def _train(model: nn.Module, batches: Iterable, work: Work, mode: str | None = None) -> float:
    steps = work.steps
    optimizer, watch = torch.optim.AdamW(model.parameters(), LR, weight_decay=0.05, fused=True), Stopwatch()
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.05 * steps), (1 + math.cos(math.pi * step / steps)) / 2)
    )
    forward = torch.compile(model, dynamic=False, mode=mode) if work.compiled else model
    for images, labels in islice(batches, steps):
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=HAS_BF16):
            loss = F.cross_entropy(forward(images.contiguous(memory_format=torch.channels_last)), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        watch.tick(len(images))
    return watch.speed()


def train_alone(work: Work) -> float:
    return _train(work.model(), repeat(work.noise()), work, mode="reduce-overhead")


def train_with_timm(work: Work) -> float:
    return _train(work.model(), _for_ever(work.loader(training=True)), work)


def fine_tune_with_timm(work: Work) -> float:
    """Returns the accuracy on the `test` folder beside the source."""
    model = work.model(classes=10, pretrained=True)
    # timm's usual crops, of as little as 8%, would hold it back in so short a run.
    _train(model, _for_ever(work.loader(training=True, scale=(0.7, 1))), work)
    test = replace(work, source=str(Path(work.source).with_name("test")))
    _, logits, labels = _infer(model, test.loader(training=False, crop_pct=0.95))
    return (logits.argmax(dim=1) == labels).float().mean().item()


@torch.no_grad()
def _infer(model: nn.Module, batches: Iterable, half: bool = HAS_BF16) -> tuple[float, torch.Tensor, torch.Tensor]:
    watch, outputs, labels = Stopwatch(), [], []
    for images, given in batches:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=half):
            outputs.append(model.eval()(images.contiguous(memory_format=torch.channels_last)))
        labels.append(given)
        watch.tick(len(images))
    return watch.speed(), torch.cat(outputs).float().cpu(), torch.cat(labels).cpu()


def predict_with_timm(work: Work) -> float:
    return _infer(work.model(), work.loader(training=False), work.half)[0]


def frozen_with_sklearn(work: Work) -> float:
    """Writes the predictions for the folder `unlabeled`."""
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.preprocessing import scale

    model, batches = work.model(classes=0, pretrained=True), work.loader(training=False, crop_pct=1)
    speed, features, folders = _infer(model, batches, work.half)
    images, points = ImageFolder(work.source), scale(features)
    names = np.array(images.classes)[folders]
    fitted = LogisticRegressionCV(Cs=4).fit(points[names != "unlabeled"], names[names != "unlabeled"])
    with Path(work.output).open("w", newline="") as file:
        lines = zip((path for path, _ in images.samples), fitted.predict(points), strict=True)
        csv.writer(file).writerows([("id", "prediction"), *lines])
    return speed


if __name__ == "__main__":
    torch.multiprocessing.set_start_method("fork")  # Workers start fastest so.
    print(globals()[sys.argv[1]](Work(**json.loads(sys.argv[2]))))
