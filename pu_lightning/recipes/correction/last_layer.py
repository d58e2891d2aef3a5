"""Fits a network's last layer and its head to new beliefs about some of its images."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from pu_lightning.heads import NEVER, Head

_DIRECTIONS = 256  # Of the layer's inputs. Only along these does it change.
_RIDGE, _FAINT_RIDGE = 3.0, 0.03


class Layers(NamedTuple):
    """Several last layers, side by side."""

    weight: Tensor
    bias: Tensor

    def logits(self, inputs: Tensor) -> Tensor:
        """Of shape (layers, rows, classes)."""
        return inputs @ self.weight.mT + self.bias[:, None]

    def without_garbage(self) -> "Layers":
        """Centred on the known classes, the likeliest of which then has a logit of 0 or more."""
        weight, bias = (part - part[:, :-1].mean(dim=1, keepdim=True) for part in self)
        weight[:, -1], bias[:, -1] = 0, NEVER
        return Layers(weight, bias)


class Refit:
    def __init__(self, inputs: Tensor, weight: Tensor) -> None:
        self.weight, self.centre = weight - weight.mean(dim=0), inputs.mean(dim=0)
        centred = inputs - self.centre
        _, lengths, axes = torch.svd_lowrank(centred, min(_DIRECTIONS, *inputs.shape), niter=1)
        # Nearly whitened, so that few steps do. Faint directions stay faint, and the ridge holds them.
        self.axes = axes * len(inputs) ** 0.5 / (lengths + lengths.median() + 1e-6)
        # Rows come last, which is several times faster with few classes.
        self.points, self.before = (centred @ self.axes).T.contiguous(), self.weight @ centred.T
        self.spread = self.before.std().clamp(min=1)

    def layers_for(self, beliefs: Tensor, weights: Tensor) -> Layers:
        """A layer for each set of `beliefs`: the old one scaled, plus a change. `weights` are those of the rows."""
        count, _, classes = beliefs.shape
        shapes = [(count, 1, 1), (count, classes, len(self.points)), (count, classes, 1)]
        scale, change, bias = parameters = [beliefs.new_zeros(shape, requires_grad=True) for shape in shapes]
        weighted, before = beliefs.mT.contiguous() * (weights / weights.mean()), self.before / self.spread

        def loss() -> Tensor:
            logits = torch.addcmul(change @ self.points + bias, scale, before)
            ridge = _RIDGE * change.square().sum() + _FAINT_RIDGE * (scale.square().sum() + bias.square().sum())
            return (ridge / 2 - (weighted * logits.log_softmax(dim=1)).sum()) / len(weights)

        _minimise(loss, parameters)
        with torch.no_grad():
            weight = scale / self.spread * self.weight + change @ self.axes.T
            return Layers(weight, bias[..., 0] - weight @ self.centre)


def refit_head(head: Head, beliefs: Tensor, labels: Tensor, weights: Tensor) -> None:
    """To the label frequencies that `beliefs` imply."""
    outcomes, places = labels.unique(return_inverse=True)
    counts = beliefs.new_zeros(len(outcomes), beliefs.shape[1]).index_add(0, places, beliefs * weights[:, None])
    if parameters := list(head.requires_grad_().parameters()):
        starts = [parameter.detach().clone() for parameter in parameters]

        def loss() -> Tensor:
            moved = sum((now - start).square().sum() for now, start in zip(parameters, starts, strict=True))
            return (moved / 2 - (counts * head.log_table(outcomes).nan_to_num(neginf=0)).sum()) / counts.sum()

        _minimise(loss, parameters)
    head.requires_grad_(False)


def _minimise(loss: Callable[[], Tensor], parameters: Iterable[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(parameters, max_iter=40, history_size=10, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        (value := loss()).backward()
        return value

    optimizer.step(step)
