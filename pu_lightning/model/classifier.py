"""The model that a run exports: a network, with the names of its classes and its way of seeing an image."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from pu_lightning.distributed.gpus import require_kernels_for
from pu_lightning.errors import UserError, one_line, require
from pu_lightning.heads import MIX_UP_BUFFERS, NEVER, OTHER, Head, head_from_dict
from pu_lightning.model.backbones import create_backbone, with_image_size
from pu_lightning.model.neck import Neck
from pu_lightning.model.network import Network
from pu_lightning.model.own_weights import without_files
from pu_lightning.model.precision import number_format
from pu_lightning.model.preprocessing import Normalisation, Preprocessing
from pu_lightning.storage import atomic_write, digest, read_json, write_json

DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
NOTHING_LEARNED = (
    "Nothing was learned that can be told from chance, so do not trust the predictions, counts or suspects. "
    "Look at what the network saw in report.html, check the labels, or label more images."
)


@dataclass
class Classifier:
    network: Network
    known_classes: list[str]
    preprocessing: Preprocessing
    backbone: str
    backbone_args: dict[str, Any]
    precision: str = "32-true"  # As Lightning names it.
    garbage_is_empty: bool = False  # The class is there, but the labels showed no sign of it.
    learned_nothing: bool = False

    def __post_init__(self) -> None:
        """A trial finds out early whether the backbone takes images of this size."""
        self.normalise, size = Normalisation(self.preprocessing).to(self.device), self.preprocessing.image_size
        width = self.preprocessing.embedding_width
        example = torch.zeros((1, width) if width else (1, 1, size, size), device=self.device)
        try:
            self.feature_width = self.network.try_on(example if width else self.normalise(example))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UserError(
                f"'{self.backbone}' cannot take {size} px images ({one_line(error)}). Change --data.image_size."
            ) from error

    @classmethod
    def create(
        cls,
        head: Head,
        known_classes: list[str],
        preprocessing: Preprocessing,
        backbone: str,
        backbone_args: dict[str, Any],
        pretrained: bool = False,
        precision: str = "32-true",
    ) -> Self:
        arguments = with_image_size(backbone, backbone_args, preprocessing.image_size)
        network = Network(create_backbone(backbone, arguments, pretrained), head).eval()
        return cls(network, known_classes, preprocessing, backbone, backbone_args, precision)

    @property
    def classes(self) -> list[str]:
        return [*self.known_classes, OTHER] if self.head.garbage else self.known_classes

    @property
    def head(self) -> Head:
        return self.network.head

    @property
    def device(self) -> torch.device:
        return self.network.device

    def to(self, device: str | torch.device) -> Self:
        self.network.to(device)
        self.normalise.to(device)
        return self

    @torch.no_grad()
    def embed(self, images: Tensor) -> Tensor:
        """The features of decoded images. Stored features pass through."""
        images = images.to(self.device, non_blocking=True)
        if images.is_floating_point():
            return images
        precision = number_format(self.precision, self.device)
        features = self._features(images, precision)
        if precision == torch.float16 and not features.isfinite().all():  # Some backbones outgrow its range.
            features = self._features(images, torch.float32)
        return features

    def _features(self, images: Tensor, precision: torch.dtype) -> Tensor:
        chunks = images.split(self.preprocessing.rows_per_cpu_chunk) if self.device.type == "cpu" else [images]
        is_mixed = precision != torch.float32
        with torch.autocast(self.device.type, precision if is_mixed else None, enabled=is_mixed):
            views = (self.normalise(self.preprocessing.centre_view(chunk)) for chunk in chunks)
            return torch.cat([self.network.features(view) for view in views]).float()

    @torch.no_grad()
    def infer(self, images: Tensor) -> Tensor:
        """The logits of p(y | x), for decoded images or stored features."""
        return self.network.classify(self.embed(images))

    def features_fingerprint(self) -> str:
        """Changes with anything that changes what `embed` returns."""
        dtype = number_format(self.precision, self.device)
        computed_in = "cpu" if (self.device.type, dtype) == ("cpu", torch.float32) else f"{self.device.type} {dtype}"
        settings = (
            self.backbone,
            without_files(self.backbone_args),
            json.dumps(asdict(self.preprocessing)),
            computed_in,
        )
        return digest(str(settings), *_arrays(self.network.backbone.state_dict()))

    def weights_fingerprint(self) -> str:
        """Of what gradients have learned. Mix-ups follow from that, and weights stored before format 3 lack them."""
        state = self.network.state_dict()
        return digest(*_arrays({key: state[key] for key in state if not key.endswith(MIX_UP_BUFFERS)}))

    def fingerprint(self, *more: Tensor) -> str:
        """Of all that its predictions depend on, and of `more`."""
        tensors = {key: value for key, value in self.network.state_dict().items() if not key.startswith("backbone.")}
        tensors |= {str(place): tensor for place, tensor in enumerate(more)}
        return digest(self.features_fingerprint(), *self.classes, *_arrays(tensors))

    def save(self, directory: Path) -> None:
        weights = {name: tensor.cpu().contiguous().clone() for name, tensor in self.network.state_dict().items()}
        with atomic_write(directory / WEIGHTS_FILE) as file:
            file.write(safetensors.torch.save(weights))
        description = {
            "backbone": self.backbone,
            "backbone_args": without_files(self.backbone_args),
            "precision": self.precision,
            "neck": self.network.neck.sizes if self.network.neck else None,
            "classes": self.known_classes,
            "garbage": self.head.garbage,
            "garbage_is_empty": self.garbage_is_empty,
            "learned_nothing": self.learned_nothing,
            "head": self.head.as_dict(),
            "preprocessing": asdict(self.preprocessing),
        }
        write_json(directory / DESCRIPTION_FILE, description)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Opens a run directory or its `model/` folder, without running code from it."""
        directory = Path(path) / "model" if (Path(path) / "model").is_dir() else Path(path)
        require(
            (directory / DESCRIPTION_FILE).is_file(),
            f"{path} holds no model. Give the directory of a finished run, or its model/ folder.",
        )
        saved = read_json(directory / DESCRIPTION_FILE)
        try:
            head = head_from_dict(saved["head"])(len(saved["classes"]), saved["garbage"])
            preprocessing, arguments = Preprocessing(**saved["preprocessing"]), without_files(saved["backbone_args"])
            classifier = cls.create(head, saved["classes"], preprocessing, saved["backbone"], arguments)
            network = classifier.network
            if saved["neck"]:
                network.insert_neck(Neck(**saved["neck"]))
            # Before format 5, every model computed in half precision on a GPU and in fp32 on a CPU.
            classifier.precision = str(saved["precision"]) if saved["format_version"] > 4 else "16-mixed"
            if saved["format_version"] > 1:
                classifier.garbage_is_empty = saved["garbage_is_empty"]
                classifier.learned_nothing = saved["learned_nothing"]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else one_line(error)
            raise UserError(f"{directory / DESCRIPTION_FILE} is damaged ({fault}). Copy it again.") from error
        try:
            weights = safetensors.torch.load_file(directory / WEIGHTS_FILE)
            network.load_state_dict({key: weights[key] for key in network.state_dict() if key in weights})
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise UserError(f"{directory / WEIGHTS_FILE} is damaged ({one_line(error)}). Copy it again.") from error
        if saved["format_version"] == 1:  # Only the bias told, and a frozen fit may have scaled that down.
            classifier.garbage_is_empty = head.garbage and network.linear.bias[-1].item() < NEVER / 3
        return classifier


def _arrays(state: dict[str, Tensor]) -> Iterator[np.ndarray]:
    return (tensor.cpu().contiguous().numpy() for tensor in state.values())


def best_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    require_kernels_for(gpu := torch.device("cuda", torch.cuda.current_device()))
    return gpu
