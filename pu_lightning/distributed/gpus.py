"""Which GPUs a command uses. A job that was given some uses them, or stops."""

import os
import re
from typing import Literal

import torch

from pu_lightning.errors import UserError, require

Accelerator = Literal["auto", "cpu", "gpu", "cuda"]
Devices = int | list[int] | Literal["auto"]

_GRANTED_IDS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")
_GRANTED_COUNTS = ("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK", "SLURM_GPUS")
_OLD_BUILD, _NEW_BUILD = "cu126", "cu130"  # From sm_50 and driver 525 on, and from sm_75 and driver 580 on.


def usable_gpus(accelerator: Accelerator) -> int:
    if accelerator == "cpu":
        return 0
    if torch.cuda.is_available():
        return torch.cuda.device_count()
    if accelerator == "auto" and not _has_slurm_granted_some():
        return 0
    if not torch.backends.cuda.is_built():
        raise _unusable("This build of torch has no CUDA", _NEW_BUILD)
    if torch.cuda.device_count():  # The driver's own count, which needs no working CUDA.
        raise _unusable(f"The GPU's driver cannot run torch's CUDA {torch.version.cuda}", _OLD_BUILD)
    raise UserError("There is no GPU here, or CUDA_VISIBLE_DEVICES hides it. Pass --trainer.accelerator cpu.")


def require_kernels_for(gpu: torch.device) -> None:
    """Code for one card also runs on the later ones of its generation, and PTX on any later one."""
    card = torch.cuda.get_device_capability(gpu)
    found = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    built = [(kind, (int(major), int(minor))) for kind, major, minor in found]
    if built and not any(code <= card and (code[0] == card[0] or kind == "compute") for kind, code in built):
        is_old = card < min(code for _, code in built)
        cause = f"This build of torch has no kernels for the {torch.cuda.get_device_name(gpu)}"
        raise _unusable(cause, _OLD_BUILD if is_old else _NEW_BUILD)


def chosen_devices(devices: Devices, gpus: int) -> list[torch.device]:
    """One for each process that a command starts on this machine."""
    if devices in ("auto", -1):
        devices = max(gpus, 1)
    indices = list(range(devices)) if isinstance(devices, int) else [int(index) for index in devices]
    require(
        indices and min(indices) >= 0 and len(set(indices)) == len(indices),
        "Give the devices as a number from 1 on, or as a list of different GPUs such as [0, 2].",
    )
    require(
        max(indices) < gpus or (not gpus and isinstance(devices, int)),
        f"The devices {devices} are more than the {gpus} GPUs here. Ask for fewer.",
    )
    return [torch.device("cuda", index) if gpus else torch.device("cpu") for index in indices]


def device_of_task(local_rank: int, devices: Devices, gpus: int) -> torch.device:
    """For a process that a launcher has started. With `--gpus-per-task`, it sees no GPU but its own."""
    choice = chosen_devices(devices if isinstance(devices, list) else "auto", gpus)
    return choice[local_rank % len(choice)]


def _has_slurm_granted_some() -> bool:
    """And the user has not hidden them on purpose."""
    get = os.environ.get
    is_granted = any(map(get, _GRANTED_IDS)) or any(get(name, "0") != "0" for name in _GRANTED_COUNTS)
    return is_granted and get("CUDA_VISIBLE_DEVICES") != ""


def _unusable(cause: str, build: str) -> UserError:
    return UserError(
        f"{cause}. Use the CPU by setting CUDA_VISIBLE_DEVICES to nothing, or run: "
        "pip install --force-reinstall torch torchvision --index-url "
        f"https://download.pytorch.org/whl/{build}"
    )
