"""Which images of the pile are the most useful to label next."""

import torch
from torch import Tensor
from torch.nn import functional as F

_NOISE = 0.2
_NARROWNESS = 2  # Of the kernel.
_LEAST_DOUBT = 0.05  # Or a cluster about which the model is sure and wrong would never be asked about.


def most_useful(points: Tensor, is_known: Tensor, doubt: Tensor, count: int) -> list[int]:
    """One by one, the point that says most about doubtful points which the known and the chosen say little about.

    That is the variance which it would take from a Gaussian process. So it is typical, and unlike those before it.
    """
    points = F.normalize(points)
    kernel = (_NARROWNESS * (points[~is_known] @ points.T - 1)).exp()
    among_known = (_NARROWNESS * (points[is_known] @ points[is_known].T - 1)).exp()
    across = kernel[:, is_known]
    noise = _NOISE * torch.eye(len(among_known), device=points.device)
    covariance = kernel[:, ~is_known] - across @ torch.linalg.solve(among_known + noise, across.T)
    weights, chosen = (doubt[~is_known] + _LEAST_DOUBT).sqrt(), list[int]()
    for _ in range(min(count, len(covariance))):
        gains = weights @ covariance.square() / (covariance.diagonal() + _NOISE)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        shared = covariance[best] / (covariance[best, best] + _NOISE).sqrt()
        covariance.addr_(shared, shared, alpha=-1)
    return (~is_known).nonzero()[chosen, 0].tolist()
