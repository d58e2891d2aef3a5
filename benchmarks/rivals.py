"""Other ways to solve a scenario, built from this package's parts.

They get the same backbone, regularisers, pseudo-labels, steps and held-out calibration as it does, and are told
whether there is garbage.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.fitted import Fitted, Problem
from pu_lightning.data.simulation import Simulation
from pu_lightning.data.sources.reading import read_source
from pu_lightning.data.sources.source import Choices
from pu_lightning.data.splits import TEST, TRAIN
from pu_lightning.heads import UNLABELED, ModifiedSoftmax, StandardSoftmax
from pu_lightning.recipes.frozen.views import BATCH_SIZE
from pu_lightning.run.config import Config

STANDARD = ["--model.head=StandardSoftmax", "--model.consistency=1"]
PLAIN = [*STANDARD, "--model.consistency=0"]


@dataclass
class Answer:
    test: np.ndarray  # p(y | x) of the test images.
    pile: np.ndarray | None = None  # How many of each class are thought to be unlabeled.
    p_wrong: np.ndarray | None = None  # For each training row.


_ceilings: dict[str, Answer] = {}  # Scenarios that only differ in their labels share one.


def _answer_of(fitted: Fitted) -> Answer:
    if not fitted.train.num_unlabeled:
        return Answer(fitted.probabilities(TEST), p_wrong=fitted.doubts())
    return Answer(fitted.probabilities(TEST), fitted.of_pile().sum(axis=0))


def labeled_only(args: list[str], directory: Path) -> dict[str, Answer]:
    return {"labeled only": _answer_of(Fitted([*args, *PLAIN, "--model.garbage=false"], directory))}


def standard_head(args: list[str], directory: Path) -> dict[str, Answer]:
    """All of the recipe but its head. It calls a label wrong if its out-of-fold prediction differs."""
    return {"standard head": _answer_of(Fitted([*args, *STANDARD, "--model.garbage=false"], directory))}


def without_pseudo_labels(args: list[str], directory: Path) -> dict[str, Answer]:
    garbage = json.dumps(Problem(args).has_garbage)
    fitted = Fitted([*args, "--model.consistency=0", f"--model.garbage={garbage}"], directory)
    return {"ours, no pseudo-labels": Answer(fitted.probabilities(TEST))}


class EvenFloor(ModifiedSoftmax):
    def learn_mix_ups(self, clearest: Tensor, labels: Tensor) -> None:
        pass


def without_mix_ups(args: list[str], directory: Path) -> dict[str, Answer]:
    return {"ours, no mix-ups": _answer_of(Fitted([*args, "--model.head=benchmarks.rivals.EvenFloor"], directory))}


def elkan_noto(args: list[str], directory: Path) -> dict[str, Answer]:
    """Learns p(s | x), and divides each label's probability by its estimated frequency."""
    fitted = Fitted([*args, *STANDARD, "--model.garbage=true"], directory)
    frequency, test = fitted.elkan_noto_frequencies(), fitted.probabilities(TEST)
    pile = with_garbage(fitted.of_pile()[:, :-1] / frequency) * np.append(1 - frequency, 1)
    return {"Elkan-Noto": Answer(with_garbage(test[:, :-1] / frequency), _normalised(pile).sum(axis=0))}


class NonNegativePU(StandardSoftmax):
    """Kiryo et al.'s non-negative risk (2017) with the log loss, for several classes of known label frequency."""

    def __init__(self, num_labels: int, garbage: bool, frequencies: list[float], labeled_share: float) -> None:
        super().__init__(num_labels, garbage)
        self.register_buffer("frequencies", torch.tensor(frequencies))
        self.labeled_share = labeled_share

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The risk belongs to a network's batch, so each of its rows gets the same value."""
        labels = labels.view(-1, len(labels) if len(labels) % BATCH_SIZE else BATCH_SIZE)
        losses = -logits.float().log_softmax(dim=1).view(*labels.shape, -1)
        given, is_labeled = labels.clamp(min=0), labels != UNLABELED
        as_labeled = self.labeled_share * is_labeled / is_labeled.sum(dim=1, keepdim=True).clamp(min=1)
        as_pile = (1 - self.labeled_share) * ~is_labeled / (~is_labeled).sum(dim=1, keepdim=True).clamp(min=1)
        as_class = as_labeled / self.frequencies[given]
        known_risk = (as_class * losses.gather(2, given[..., None])[..., 0]).sum(dim=1)
        garbage_risk = ((as_pile + as_labeled - as_class) * losses[..., -1]).sum(dim=1)
        # `abs` climbs back from a negative risk. The recipe sums over all rows, where this risk is a mean.
        return (self.labeled_share * (known_risk + garbage_risk.abs())).repeat_interleave(labels.shape[1])

    def pseudo_label_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return -(targets * logits.log_softmax(dim=-1)).sum(dim=-1)


def nnpu(args: list[str], directory: Path) -> dict[str, Answer]:
    """The one rival that is told the true class sizes."""
    data = Problem(args)
    counts = data.train.label_counts
    prior = {
        "frequencies": (counts / np.bincount(data.truth)[: len(counts)]).tolist(),
        "labeled_share": float(counts.sum() / len(data.truth)),
    }
    head = json.dumps({"class_path": "benchmarks.rivals.NonNegativePU", "init_args": prior})
    fitted = Fitted([*args, *STANDARD, f"--model.head={head}", "--model.garbage=true"], directory)
    return {"nnPU, given the prior": Answer(fitted.probabilities(TEST))}


def all_labels(args: list[str], directory: Path) -> dict[str, Answer]:
    """The ceiling: every image has its true label, garbage included."""
    data = Config.parse(args).as_dict()["data"]
    simulate = data["simulate"] or {"classes": None, "only": None}
    column = "label" if data["label_column"] else None
    groups = simulate["classes"]
    if groups:
        available = simulate["only"] or read_source(data["source"], Choices(label_column=column))[TRAIN].classes
        garbage = sorted(set(map(str, available)) - {str(member) for group in groups.values() for member in group})
        groups = groups | ({"garbage": garbage} if garbage else {})
    everything = json.dumps(asdict(Simulation(groups, only=simulate["only"])))
    args = [*args, f"--data.simulate={everything}", *([f"--data.label_column={column}"] if column else [])]
    args += ["--model.garbage=false", *PLAIN]
    if (key := json.dumps(Config.parse([*args, "--run_dir=."]).as_dict())) not in _ceilings:
        _ceilings[key] = Answer(Fitted(args, directory).probabilities(TEST))
    return {"all labels": _ceilings[key]}


def with_garbage(known: np.ndarray) -> np.ndarray:
    return _normalised(np.column_stack([known, (1 - known.sum(axis=1)).clip(min=0)]))


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=1, keepdims=True)
