"""What sits between a frozen backbone and the last linear layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MEAN_NORM = 4


class Projection(nn.Module):
    """Standardises and normalises features, and keeps their principal components at a fixed scale.

    Noise of a given size then means the same for any backbone.
    """

    mean: Tensor
    std: Tensor
    centre: Tensor
    axes: Tensor

    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        for name in ("mean", "std", "centre"):
            self.register_buffer(name, torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, components))

    def fit(self, features: Tensor) -> None:
        self.mean, std = features.mean(dim=0), features.std(dim=0)
        self.std = std + 0.01 * std.mean() + 1e-8  # A nearly dead feature must not be blown up.
        directions = F.normalize((features - self.mean) / self.std)
        self.centre = directions.mean(dim=0)
        self.axes = torch.linalg.eigh(directions.T.cov()).eigenvectors[:, -self.axes.shape[1] :]
        self.axes = self.axes * _MEAN_NORM / self(features).norm(dim=1).mean().clamp(min=1e-3)

    def forward(self, features: Tensor) -> Tensor:
        return (F.normalize((features - self.mean) / self.std) - self.centre) @ self.axes


class Neck(nn.Module):
    def __init__(self, width: int, components: int, units: int) -> None:
        super().__init__()
        self.sizes = {"width": width, "components": components, "units": units}
        self.projection = Projection(width, components)
        self.hidden = nn.Linear(components, units)

    def forward(self, features: Tensor) -> Tensor:
        return self.hidden(self.projection(features)).relu()
