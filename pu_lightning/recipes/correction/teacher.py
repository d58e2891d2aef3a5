"""Carries people's answers over to the images around them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pu_lightning.heads import UNLABELED, StandardSoftmax
from pu_lightning.model.neck import Projection
from pu_lightning.recipes.frozen.blend import Blend
from pu_lightning.recipes.frozen.neighbours import Graph
from pu_lightning.recipes.frozen.pseudo_labels import Mixture

_COMPONENTS = 256
_FLOOR = 1e-4  # An opinion that is sure and wrong must not veto the others.
_NOISE = 0.1  # The regression's ridge.
_SHARPNESS = 8  # From its scores to logits.
_HOLD = 0.7  # How firmly the mixture is held to the other opinions.
_DETAIL = 0.3  # The weight of a point's own position in the first kernel, beside that of its neighbourhood.
_REFOCUSINGS = 2
# The say that the classifier, the regression and the mixture start with, if the first is doubtful and if not.
_SHARES_IF_DOUBTFUL, _SHARES = [0.03, 0.6, 0.37], [0.5, 0.3, 0.2]
_FEW_EXAMPLES = 10  # Of garbage. With as many, the regression is left halfway to its own idea of how much there is.
_GARBAGE_IF_DOUBTFUL = 0.85  # Of what the classifier finds. Hand-picked labels make it find too much.


def projected(features: Tensor) -> Tensor:
    projection = Projection(features.shape[1], min(_COMPONENTS, features.shape[1])).to(features.device)
    projection.fit(features)
    return projection(features)


def neighbourhoods(graph: Graph) -> Tensor:
    """Each point's direction, smoothed over the graph. A cluster's points then lie close together."""
    return F.normalize(graph.spread(F.normalize(graph.points), reach=0.8, steps=10))


class Teacher:
    def __init__(self, mixture: Mixture, start: Tensor, places: Tensor, classes: Tensor, is_doubtful: bool) -> None:
        """`start` is p(y | x, s) for each point. The `classes` of those at `places` are known."""
        self.mixture, self.start, self.places, self.classes = mixture, start, places, classes
        self.shares = _SHARES_IF_DOUBTFUL if is_doubtful else _SHARES
        self.garbage_share = start[:, -1].mean() * (_GARBAGE_IF_DOUBTFUL if is_doubtful else 1)
        self.by_neighbourhood = _kernel(neighbourhoods(mixture.graph), places)
        self.first_kernel = self.by_neighbourhood + _DETAIL * _kernel(mixture.graph.points, places)

    def teach(self, is_used: Tensor, is_audited: Tensor) -> Tensor:
        """New probabilities for each point, from the known classes that `is_used` marks.

        Only the audited ones weigh the opinions. Others may all be of one kind, and would resize the classes.
        """
        places, classes, is_audited = self.places[is_used], self.classes[is_used], is_audited[is_used]
        given = F.one_hot(classes, self.start.shape[1]).float()
        judges = places[is_audited], classes[is_audited]
        first, second = _log(self.start), self._regression(self.first_kernel[:, is_used], places, given)

        def clusters(logits: Tensor) -> Tensor:
            logits[places[~is_audited]] = _log(given[~is_audited])
            return self.mixture.settle(logits, torch.zeros_like(logits[:, 1:]), _HOLD)

        # Features vary in many ways that have no bearing on these classes. Rough clusters show which ways do.
        for _ in range(_REFOCUSINGS):
            shares = clusters(torch.lerp(first, second, self.shares[1] / sum(self.shares[:2])))
            points = self.mixture.discriminants(shares)
            refocused = _kernel(points, places) + _kernel(points[:, -shares.shape[1] :], places)
            second = self._regression((self.by_neighbourhood[:, is_used] + refocused) / 2, places, given)
        third = _log(self.mixture.by_class(clusters(_blended([first, second], self.shares[:2], *judges))))
        logits = _blended([first, second, third], self.shares, *judges)
        return logits.softmax(dim=1).index_put((places,), given)

    def _regression(self, kernel: Tensor, places: Tensor, given: Tensor) -> Tensor:
        """Without examples of garbage it would find none, so it is then shifted to find as much as the classifier."""
        logits = _kernel_ridge(kernel, places, given)
        shift = (logits[:, :-1].amax(dim=1) - logits[:, -1]).quantile(self.garbage_share)
        logits[:, -1] += shift * _FEW_EXAMPLES / (_FEW_EXAMPLES + given[:, -1].sum())
        return logits


def _kernel(points: Tensor, places: Tensor) -> Tensor:
    directions = F.normalize(points)
    return (directions @ directions[places].T).sub_(1).exp_()


def _kernel_ridge(kernel: Tensor, places: Tensor, given: Tensor) -> Tensor:
    """Logits in which each of its own points gets what the others would have given it."""
    inverse = torch.linalg.inv(kernel[places] + _NOISE * torch.eye(len(places), device=kernel.device))
    weights = inverse @ given
    scores = kernel @ weights
    scores[places] = given - weights / inverse.diagonal()[:, None]
    return _SHARPNESS * scores


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=_FLOOR).log()


def _blended(opinions: list[Tensor], shares: list[float], places: Tensor, classes: Tensor) -> Tensor:
    logits = torch.stack(opinions)
    head = StandardSoftmax(logits.shape[-1] - 1, garbage=True)  # To which garbage is unlabeled.
    blend = Blend(shares, head).to(logits.device)
    blend.fit(logits[:, places], classes.masked_fill(classes == head.num_labels, UNLABELED), logits.new_ones(1))
    return blend(logits)
