"""The number format in which a backbone computes."""

from typing import Literal

import torch

Precision = Literal["bf16-mixed", "16-mixed", "32-true"]


def has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def number_format(precision: str, device: torch.device) -> torch.dtype:
    """The nearest that the device is fast in, as a model may come from any other."""
    if precision == "bf16-mixed" and has_bf16(device):
        return torch.bfloat16
    return torch.float16 if precision.endswith("16-mixed") and device.type == "cuda" else torch.float32
