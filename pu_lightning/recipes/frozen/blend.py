"""Weighs the regularisers, and calibrates their mix, by the likelihood of held-out outcomes."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pu_lightning.heads import Head

# Every parameter has a Gaussian prior of variance 1 around its start, but for these.
_GARBAGE_BIAS_VARIANCE = 4  # No label shows how much garbage there is, so the members' guess at it is the roughest.
_BIAS_VARIANCE = 0.2  # Or one missed label among four would resize its class.
_HEAD_VARIANCE = 20  # The members overrate the label frequencies. Held near theirs, classes would be counted low.
_OVERFLOW = 1e12
_SCALE_PRECISION = 10  # On the log of the summed weights. A few easy labels would sharpen the logits without end.
# People err most on doubtful images. The table cannot say so, and the likelihood takes it for doubt about the class.
_SHARPNESS_PAST_MIX_UPS = 1.15

Penalty = Callable[[Tensor], Tensor | float]


class Blend(nn.Module):
    """A weighted sum of the regularisers' logits, with a bias per class and a head of its own.

    A network is surer about the labeled rows that it has seen than about others of their class, so its own head
    overrates the label frequencies. Out-of-fold logits have no such flaw.
    """

    def __init__(self, shares: list[float], head: Head) -> None:
        super().__init__()
        self.head = copy.deepcopy(head).requires_grad_()
        self.log_weights = nn.Parameter((torch.tensor(shares) / sum(shares)).log())
        self.bias = nn.Parameter(torch.zeros(head.num_classes))
        self.garbage_bias = nn.Parameter(torch.zeros(1))

    def offsets(self) -> Tensor:
        return self.bias + nn.functional.pad(self.garbage_bias * self.head.garbage, (len(self.bias) - 1, 0))

    def forward(self, logits: Tensor) -> Tensor:
        """Takes logits whose first dimension is the regularisers."""
        return torch.tensordot(self.log_weights.exp(), logits, dims=1) + self.offsets()

    def fit(self, logits: Tensor, labels: Tensor, weights: Tensor, penalty: Penalty = lambda _: 0) -> float:
        """Returns the summed loss of the rows, without the `penalty` on their blended logits."""
        starts = {name: parameter.detach().clone() for name, parameter in self.named_parameters()}
        optimizer = torch.optim.LBFGS(self.parameters(), max_iter=40, line_search_fn="strong_wolfe")

        def summed_loss(blended: Tensor) -> Tensor:
            return (self.head(blended, labels) * weights).sum(dtype=torch.float64)

        def objective() -> Tensor:
            optimizer.zero_grad()
            # Gaussian priors keep a handful of labels from deciding everything.
            moved = {name: (value - starts[name]).square().sum() for name, value in self.named_parameters()}
            moved["garbage_bias"] = moved["garbage_bias"] / _GARBAGE_BIAS_VARIANCE
            moved["bias"] = moved["bias"] / _BIAS_VARIANCE
            for name, _ in self.head.named_parameters():
                moved[f"head.{name}"] = moved[f"head.{name}"] * self.head.parameter_scale(name) ** 2 / _HEAD_VARIANCE
            sharpened = self.log_weights.logsumexp(dim=0).square() * _SCALE_PRECISION
            prior, blended = (sum(moved.values()) + sharpened).double() / 2, self(logits)
            loss = summed_loss(blended) + penalty(blended)
            # The line search tries points at which `exp` overflows. It backs off from a large value, but not from NaN.
            total = prior + (loss if loss < _OVERFLOW else _OVERFLOW)
            total.backward()
            return total

        optimizer.step(objective)
        self.requires_grad_(False)
        loss = summed_loss(self(logits)).item()
        if self.head.has_mix_ups:
            self.log_weights.add_(math.log(_SHARPNESS_PAST_MIX_UPS))
        return loss
