"""Calibrated image classifiers from few labels and a big unlabeled pile."""

import importlib
from typing import TYPE_CHECKING, Any

from pu_lightning.errors import UserError

if TYPE_CHECKING:
    from pu_lightning.api import fit, load

__all__ = ["UserError", "fit", "load"]


def __getattr__(name: str) -> Any:
    """Puts off importing torch, which `--help` and `status` do without."""
    if name in __all__:
        return getattr(importlib.import_module("pu_lightning.api"), name)
    raise AttributeError(f"module 'pu_lightning' has no attribute '{name}'")
