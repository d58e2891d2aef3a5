"""Calibrated image classifiers from few labels and a big unlabeled pile."""

import importlib
from typing import TYPE_CHECKING, Any

from pu_lightning.errors import UserError

if TYPE_CHECKING:
    from pu_lightning.api import fit, load, review, sort, status
    from pu_lightning.recipes.finetune.datamodule import PUDataModule
    from pu_lightning.recipes.finetune.module import PUModule

__all__ = ["PUDataModule", "PUModule", "UserError", "fit", "load", "review", "sort", "status"]
_MODULES = {
    **dict.fromkeys(["fit", "load", "review", "sort", "status"], "api"),
    "PUModule": "recipes.finetune.module",
    "PUDataModule": "recipes.finetune.datamodule",
}


def __getattr__(name: str) -> Any:
    """Puts off importing torch, which `--help` and `status` do without."""
    if name in _MODULES:
        return getattr(importlib.import_module(f"pu_lightning.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'pu_lightning' has no attribute '{name}'")
