"""Corrects a network's class sizes on held-out outcomes.

Training is surer about the labeled images than about others of their class. So the label frequencies drift up, and the
classes shrink to match: at their edges, or all over, until no image of one gets more than, say, 0.8.
"""

import torch
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.heads import UNLABELED
from pu_lightning.mix_ups import rank_within_guess
from pu_lightning.model.network import Network
from pu_lightning.recipes.frozen.blend import Blend

_CLEAREST_SHARE = 0.1  # Of each class. The likelihood is the same for p = 0.8 there, with a label frequency to match.
_SURE = 0.9  # A network that is less sure which known class a row would be cannot say that it is one.


def calibrate(network: Network, logits: Tensor, labels: Tensor, weights: Tensor) -> None:
    """Changes the last layer and the head in place. Every rank must call this, with the held-out rows of all."""
    rows = (logits, labels, weights, _weigh_the_clearest(logits))
    logits, labels, weights, clearness = (part.to(network.device) for part in rows)
    is_labeled = labels != UNLABELED
    if not is_labeled.any():
        return

    # How many labels there are, training knows better than these few rows. They only say where the labels lie.
    expected = (weights[:, None] * network.head.outcome_probabilities(logits)).sum(dim=0)
    seen = torch.zeros_like(expected).index_add(0, labels % len(expected), weights)
    weights = weights * (expected / seen.clamp(min=1e-9))[labels]

    def doubt(calibrated: Tensor) -> Tensor:
        """About the clearest rows being known. In all, they weigh at most as much as the labels."""
        return -(clearness @ calibrated.log_softmax(dim=1)[:, :-1].logsumexp(dim=1)) * is_labeled.sum()

    blend = Blend([1.0], network.head).to(network.device)
    with torch.autocast(network.device.type, enabled=False), torch.enable_grad():
        blend.fit(logits[None], labels, weights / weights[is_labeled].mean(), doubt)
    blend.load_state_dict(ranks.from_first({name: value.cpu() for name, value in blend.state_dict().items()}))
    scale, offsets = blend.log_weights.exp().item(), blend.offsets()
    network.linear.weight.mul_(scale)
    network.linear.bias.mul_(scale).add_(offsets)
    network.head.load_state_dict(blend.head.state_dict())


def _weigh_the_clearest(logits: Tensor) -> Tensor:
    confidence, guesses = logits.log_softmax(dim=1).max(dim=1)
    ranks_in_class = torch.from_numpy(rank_within_guess(guesses.numpy(), confidence.numpy()))
    is_clearest = (ranks_in_class <= _CLEAREST_SHARE) & (guesses < logits.shape[1] - 1)
    is_sure = logits[:, :-1].softmax(dim=1).amax(dim=1) >= _SURE
    return (is_clearest & is_sure).to(logits.dtype) / is_clearest.sum().clamp(min=1)
