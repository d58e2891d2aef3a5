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

_CERTAIN_SHARE = 0.1  # Of each class. The likelihood is the same for p = 0.8 there, with a label frequency to match.


def calibrate(network: Network, logits: Tensor, labels: Tensor, weights: Tensor) -> None:
    """Changes the last layer and the head in place. Every rank must call this, with the held-out rows of all."""
    if (labels == UNLABELED).all():
        return
    rows = (logits[None, None], labels, weights / weights[labels != UNLABELED].mean(), _certain_classes(logits))
    blend = Blend(0, [1.0], network.head).to(network.device)
    with torch.autocast(network.device.type, enabled=False), torch.enable_grad():
        blend.fit(*(part.to(network.device) for part in rows))
    blend.load_state_dict(ranks.from_first({name: value.cpu() for name, value in blend.state_dict().items()}))
    scale, offsets = blend.log_weights.exp().item(), blend.offsets()
    network.linear.weight.mul_(scale)
    network.linear.bias.mul_(scale).add_(offsets)
    network.head.load_state_dict(blend.head.state_dict())


def _certain_classes(logits: Tensor) -> Tensor:
    """The guess for the clearest rows of each class, and `UNLABELED` for the rest."""
    confidence, guesses = logits.log_softmax(dim=1).max(dim=1)
    doubt = torch.from_numpy(rank_within_guess(guesses.numpy(), confidence.numpy()))
    return guesses.masked_fill(doubt > _CERTAIN_SHARE, UNLABELED)
