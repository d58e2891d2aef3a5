"""The graph that joins each image to those most like it."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_NEIGHBOURS = 10  # Few enough to be mostly of one class.
_COLUMNS_AT_ONCE = 64  # So many stay in a CPU's cache.
_POINTS_FOR_STEPS = 4000  # Enough to show in which directions neighbours differ.


def nearest(points: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
    """The cosines and places of each point's nearest references. A point that is a reference finds itself first."""
    count = min(_NEIGHBOURS + 1, len(references) // 20 + 2, len(references))  # In a tiny set, near is no longer alike.
    directions = F.normalize(references).T
    found = [(F.normalize(chunk) @ directions).topk(count) for chunk in points.split(512)]
    return torch.cat([each.values for each in found]), torch.cat([each.indices for each in found])


def ridged(covariance: Tensor, share: float) -> Tensor:
    """With a share of the mean variance added in every direction."""
    identity = torch.eye(len(covariance), device=covariance.device)
    return covariance + identity * (share * covariance.diagonal().mean() + 1e-8)


class Graph:
    """Its cost is quadratic in the points, so give it a bounded sample."""

    def __init__(self, points: Tensor) -> None:
        # Neighbours mostly share a class, so the directions in which they differ should count for less.
        some = points[:: math.ceil(len(points) / _POINTS_FOR_STEPS)]
        steps = (some[:, None] - points[nearest(some, points)[1][:, 1:4]]).flatten(0, 1)
        root = torch.linalg.cholesky(ridged(steps.T @ steps / len(steps), 0.3))
        self.points = torch.linalg.solve_triangular(root, points.T, upper=False).T

        cosines, places = (part[:, 1:] for part in nearest(self.points, self.points))
        own = torch.arange(len(points), device=points.device)
        starts, ends = own[:, None].expand_as(places).flatten(), places.flatten()
        starts, order = torch.cat([starts, ends]).sort(stable=True)  # Each edge runs both ways.
        self._ends = torch.cat([ends, own[:, None].expand_as(places).flatten()])[order]
        self._offsets = torch.searchsorted(starts, own)
        self._weights = cosines.clamp(min=0.01).pow(3).flatten().repeat(2)[order]
        scale = self.sum_over_edges(torch.ones_like(points[:, :1]))[:, 0].rsqrt()
        self._weights = self._weights * scale[starts] * scale[self._ends]

    def spread(self, values: Tensor, reach: float, steps: int) -> Tensor:
        """Each step takes `reach` of a point's values from its neighbours, and the rest from what it began with."""
        if values.shape[1] > 2 * _COLUMNS_AT_ONCE:
            parts = values.split(_COLUMNS_AT_ONCE, dim=1)
            return torch.cat([self.spread(part.contiguous(), reach, steps) for part in parts], dim=1)
        spread = values
        for _ in range(steps):
            spread = torch.lerp(values, self.sum_over_edges(spread), reach)
        return spread

    def sum_over_edges(self, values: Tensor) -> Tensor:
        """A sparse matrix product."""
        return F.embedding_bag(self._ends, values, self._offsets, mode="sum", per_sample_weights=self._weights)
