"""All that is learned: a backbone, the linear layer that gives the logits of p(y | x), and a head."""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from pu_lightning.heads import NEVER, Head
from pu_lightning.model.neck import Neck


class LastLayer(nn.Module):
    """A linear layer that starts at 0, as random logits would push noise into a pretrained backbone.

    Only a trial tells how many features a backbone gives. Until then, or until weights are loaded, this takes none.
    """

    def __init__(self, num_classes: int, width: int = 0) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(num_classes, width)), nn.Parameter(torch.zeros(num_classes))
        self.register_load_state_dict_pre_hook(_take_the_width_of_the_weights)

    @property
    def width(self) -> int:
        return self.weight.shape[1]

    def take_width(self, width: int) -> None:
        if not self.width:
            self.weight.data = self.weight.new_zeros(len(self.bias), width)

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features if self.width else features[:, :0], self.weight, self.bias)


def _take_the_width_of_the_weights(layer: LastLayer, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    if f"{prefix}weight" in state:
        layer.take_width(state[f"{prefix}weight"].shape[1])


class Network(nn.Module):
    def __init__(self, backbone: nn.Module, head: Head) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck: Neck | None = None
        self.linear = LastLayer(head.num_classes)
        self.head = head

    @property
    def device(self) -> torch.device:
        return self.linear.weight.device

    def forward(self, images: Tensor) -> Tensor:
        """Logits for images that are ready for the backbone. Their softmax is p(y | x)."""
        return self.classify(self.features(images))

    def features(self, images: Tensor) -> Tensor:
        return self.backbone(images).flatten(1)

    def classify(self, features: Tensor) -> Tensor:
        """Leaves mixed precision, which is too coarse for the probability of a rare label."""
        with torch.autocast(features.device.type, enabled=False):
            return self.linear(self.last_inputs(features.to(self.linear.weight.dtype)))

    def last_inputs(self, features: Tensor) -> Tensor:
        return self.neck(features) if self.neck else features

    @torch.no_grad()
    def try_on(self, images: Tensor) -> int:
        """Sizes the linear layer, and returns the number of features. Nothing is learned from the images."""
        modes = {module: module.training for module in self.modules()}
        features = self.eval().features(images)
        for module, mode in modes.items():
            module.training = mode
        self.linear.take_width(features.shape[1])
        return features.shape[1]

    def start_from(self, label_counts: np.ndarray, num_unlabeled: float) -> None:
        """A first guess at the label frequencies and the class sizes."""
        self.head.start_from(torch.tensor(label_counts), num_unlabeled)
        if not (self.head.models_labeling and num_unlabeled):  # Such a head starts from classes of equal size.
            sizes = torch.tensor(np.append(label_counts, num_unlabeled))
            self.set_class_sizes(sizes[: self.head.num_classes].clamp(min=1))

    def set_class_sizes(self, sizes: Tensor) -> None:
        """Or the first steps turn every feature into a sign of the largest class, and some never recover."""
        self.linear.bias.data.copy_((sizes / sizes.max()).log().clamp(min=NEVER))

    def rule_out_garbage(self) -> None:
        self.linear.bias.data[-1] = NEVER

    def insert_neck(self, neck: Neck) -> None:
        self.neck = neck.to(self.device)
        self.linear = LastLayer(self.head.num_classes, neck.hidden.out_features).to(self.device)

    def learned_tensors(self) -> list[Tensor]:
        """The weights, and statistics such as batch norm's."""
        return [tensor for tensor in self.state_dict().values() if tensor.is_floating_point()]

    def frozen_copy(self) -> Self:
        network = copy.deepcopy(self)
        for parameter in network.parameters():
            parameter.requires_grad = False  # `requires_grad_` refuses the lazy layers that a user's backbone may have.
        return network
