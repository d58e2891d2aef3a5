"""timm backbones, and three of our own."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.models import PretrainedCfg, register_model, split_model_name_tag
from torch import nn

from pu_lightning.errors import UserError, one_line, require, suggest
from pu_lightning.model.own_weights import OVERLAY, create_with_weights, find_weights, names_own_weights

SMALL_CONVNET, PIXELS, EMBEDDINGS = "small_convnet", "pixels", "embeddings"
Family = Literal["transformer", "batch_norm", "other"]
_OWN_CFG = PretrainedCfg(input_size=(3, 32, 32), crop_pct=1.0, mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))


@register_model
def small_convnet(pretrained: bool = False, in_chans: int = 3, width: int = 32, **_: Any) -> nn.Module:
    """Six convolutions for images of 16 to 64 px, which the stems of ImageNet networks shrink too fast."""
    layers: list[nn.Module] = []
    for multiple, pooled in [(1, True), (2, False), (2, True), (4, False), (4, True), (8, False)]:
        layers.append(nn.Conv2d(in_chans, in_chans := multiple * width, kernel_size=3, padding=1, bias=False))
        if pooled:
            layers.append(nn.MaxPool2d(2))  # Before the norm, which then has a quarter of the work.
        layers += [nn.BatchNorm2d(in_chans), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


@register_model
def pixels(pretrained: bool = False, **_: Any) -> nn.Module:
    """No network at all: a baseline."""
    return nn.Flatten()


@register_model
def embeddings(pretrained: bool = False, **_: Any) -> nn.Module:
    """For inputs that are features already."""
    return nn.Identity()


def with_own_weights(name: str, arguments: dict[str, Any], weights: str | None = None) -> tuple[str, dict[str, Any]]:
    """The plain timm name and the arguments for weights that are in `weights`, or that `name` points to."""
    place = weights or (name if names_own_weights(name) else None)
    if not place:
        return name, arguments
    architecture, found = find_weights(place)
    if name == "auto" or names_own_weights(name):
        if not architecture:
            raise UserError(
                f"No config.json of timm's says what network {place} is for. "
                "Name its timm architecture as --model.backbone, and give the weights as --model.weights."
            )
        name = architecture
    return name, found | arguments | {OVERLAY: found[OVERLAY] | arguments.get(OVERLAY, {})}


def backbone_config(name: str, arguments: dict[str, Any] | None = None) -> PretrainedCfg:
    """What the backbone expects of its input, and where its weights are."""
    try:
        return replace(_published_config(name), **(arguments or {}).get(OVERLAY, {}))
    except TypeError as error:
        raise UserError(f"timm does not know that {OVERLAY} ({error}). Check --model.backbone_args.") from error


def _published_config(name: str) -> PretrainedCfg:
    if name in (SMALL_CONVNET, PIXELS, EMBEDDINGS):
        return _OWN_CFG
    architecture, _ = split_model_name_tag(name)
    require("/" not in name and not Path(name).is_file(), f"'{name}' is no timm name. Give it as --model.weights.")
    if not timm.is_model(architecture):
        raise UserError(f"timm has no backbone '{name}'. {suggest(architecture, timm.list_models())}")
    try:
        return timm.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError as error:
        raise UserError(f"timm has no weights '{name}'. {suggest(name, timm.list_pretrained())}") from error


def with_image_size(name: str, arguments: dict[str, Any], image_size: int) -> dict[str, Any]:
    """Some backbones, such as transformers, are built for one size."""
    return {"img_size": image_size, **arguments} if backbone_config(name).fixed_input_size else arguments


def family_of(backbone: nn.Module) -> Family:
    """By its layers, so that it also holds for a backbone of the user's own."""
    layers = list(backbone.modules())
    if any("Attention" in type(layer).__name__ or hasattr(layer, "qkv") or hasattr(layer, "kv") for layer in layers):
        return "transformer"
    return "batch_norm" if any(isinstance(layer, nn.BatchNorm2d) for layer in layers) else "other"


def family_by_name(name: str, arguments: dict[str, Any]) -> Family:
    with torch.device("meta"):  # The layers, without memory for their weights.
        return family_of(create_backbone(name, arguments, pretrained=False))


def create_backbone(name: str, arguments: dict[str, Any], pretrained: bool) -> nn.Module:
    """The network up to its pooled features."""
    if not backbone_config(name, arguments).has_weights and pretrained:
        raise UserError(f"'{name}' has no pretrained weights. Pass --model.pretrained false.")
    try:
        create = partial(timm.create_model, name, **{"num_classes": 0, **arguments})
        has_file = pretrained and "file" in arguments.get(OVERLAY, {})
        if has_file:
            backbone = create_with_weights(create, arguments[OVERLAY])
        elif pretrained and (copy := _fetched_copy(name, arguments)):
            overlay = {**arguments.get(OVERLAY, {}), "file": copy, "custom_load": False}
            backbone = create(pretrained=True, pretrained_cfg_overlay=overlay)
        else:
            backbone = create(pretrained=pretrained)
    except UserError:
        raise
    except (TypeError, AssertionError) as error:
        raise UserError(
            f"Cannot build '{name}' ({one_line(error)}). Check --model.backbone_args and --data.image_size."
        ) from error
    except Exception as error:  # The hub's client raises many kinds.
        if not pretrained:
            raise
        raise UserError(
            f"Cannot fetch the weights of '{name}' ({one_line(error)}). "
            "Fetch them where there is a network, or name a copy as --model.weights."
        ) from error
    return backbone.to(memory_format=torch.channels_last)


def _fetched_copy(name: str, arguments: dict[str, Any]) -> str | None:
    """timm would ask the hub each time whether it has newer weights, and without a network wait for the answer."""
    config = backbone_config(name, arguments)
    if not config.hf_hub_id or config.hf_hub_filename or "@" in config.hf_hub_id or "pretrained_cfg" in arguments:
        return None
    found = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return found if isinstance(found, str) else None
