"""Batch norm over the images of all ranks, for when each has few."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


def has_batch_norm(network: nn.Module) -> bool:
    return any(isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) for layer in network.modules())


class SharedBatchNorm(TorchFunctionMode):
    """Replaces the function, and leaves the layers alone.

    torch's `SyncBatchNorm` drops the activations that timm fuses with its layers, and does not run on a CPU.
    """

    def __torch_function__(self, function: Callable, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_shared = function is F.batch_norm and (kwargs or {}).get("training")
        return (_over_all_ranks if is_shared else function)(*args, **kwargs or {})


class _MeanOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, values: Tensor) -> Tensor:
        dist.all_reduce(mean := values / dist.get_world_size())
        return mean

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> Tensor:
        return _MeanOverRanks.forward(None, gradient)


def _over_all_ranks(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Every rank has as many images, so each counts alike."""
    over, by_channel = [0, *range(2, inputs.ndim)], [-1] + [1] * (inputs.ndim - 2)
    own_variance, own_mean = (part.double() for part in torch.var_mean(inputs.float(), over, correction=0))
    mean, square = _MeanOverRanks.apply(torch.stack([own_mean, own_variance + own_mean.square()]))
    mean, variance = mean.float(), (square - mean.square()).float()
    if running_mean is not None and running_var is not None:
        count = inputs.numel() // len(mean) * dist.get_world_size()
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    outputs = (inputs - mean.view(by_channel)) * scale.view(by_channel)
    return (outputs if bias is None else outputs + bias.view(by_channel)).to(inputs.dtype)
