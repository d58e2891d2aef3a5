"""The optimizer, and the course of its learning rate."""

import inspect
import math
from typing import Any

import torch
from torch.optim import Optimizer

from pu_lightning.errors import require
from pu_lightning.heads import HEAD_LR
from pu_lightning.model.network import Network
from pu_lightning.recipes.plan import OptimizerFactory

_NEW_LAYER_SPEED_UP = 10  # On a pretrained backbone, the linear layer alone has everything to learn.
_MOMENTUM = ("exp_avg", "momentum_buffer")  # As Adam's family and SGD's call it.


def parameter_groups(network: Network, lr: float, weight_decay: float, pretrained: bool) -> list[dict[str, Any]]:
    backbone = [parameter for parameter in network.backbone.parameters() if parameter.requires_grad]
    groups = [
        ([matrix for matrix in backbone if matrix.ndim > 1], lr, weight_decay),
        ([vector for vector in backbone if vector.ndim <= 1], lr, 0),
        (list(network.linear.parameters()), lr * (_NEW_LAYER_SPEED_UP if pretrained else 1), 0),
        (list(network.head.parameters()), HEAD_LR, 0),
    ]
    return [{"params": parameters, "lr": rate, "weight_decay": decay} for parameters, rate, decay in groups]


def require_no_rates_of_its_own(factory: OptimizerFactory) -> None:
    """Each group of parameters has its own, so those of the optimizer would have no effect."""
    optimizer = factory([torch.zeros(1, 1, requires_grad=True)])
    for name, parameter in inspect.signature(type(optimizer)).parameters.items():
        require(
            name not in ("lr", "weight_decay") or parameter.default in (optimizer.defaults.get(name), parameter.empty),
            f"model.optimizer cannot have its own {name}, as the head needs another. Set model.{name} instead.",
        )


def warm_up_then_cosine(step: int, max_steps: int, warm_up_share: float) -> float:
    return min((step + 1) / (warm_up_share * max_steps), (1 + math.cos(math.pi * step / max_steps)) / 2)


def forget_momentum(optimizer: Optimizer) -> None:
    for state in optimizer.state.values():
        for name in _MOMENTUM:
            if state.get(name) is not None:
                state[name].zero_()
