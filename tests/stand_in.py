"""A stand-in for a GPU: CPU tensors that claim to be on `cuda:0`, and obey CUDA's rules for mixing devices.

    with stand_in() as gpu: ...
    python -m tests.stand_in COMMAND ...

It knows nothing of kernels, autocast, streams, graphs or speed. Of NCCL it knows only that it takes no CPU tensor.
"""

import os
import runpy
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
MAY_CROSS = {"copy_", "_foreach_copy_", "__set__", "_has_compatible_shallow_copy_type"}
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique", "masked_select"}
COLLECTIVES = {"all_reduce", "broadcast", "reduce", "all_gather", "all_to_all_single"}


class DeviceError(RuntimeError):
    pass


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def is_on_gpu(tensor):
    """The mark is on the memory, so views and `.data` share it."""
    return getattr(tensor.untyped_storage(), "is_on_gpu", False)


def put_on_gpu(values):
    for tensor in tensors_in(values):
        tensor.untyped_storage().is_on_gpu = True
    return values


def names_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class StandIn(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.operations, self.host_reads = 0, []

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *args, **kwargs)
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            return self._create(function, args, kwargs)
        if name == "pin_memory" and not is_on_gpu(args[0]):
            return args[0].clone()
        if name in COLLECTIVES and kwargs.get("group") is None and not all(map(is_on_gpu, tensors_in(args))):
            raise DeviceError(f"NCCL cannot {name} a CPU tensor")
        if not any(map(is_on_gpu, tensors_in((args, kwargs)))):
            return function(*args, **kwargs)
        self._check(name, args, kwargs)
        result = function(*args, **kwargs)
        return result if name in MAY_CROSS else put_on_gpu(result)

    def _attribute(self, getter, tensor):
        name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
        if name not in ("device", "is_cuda", "is_cpu", "grad") or not is_on_gpu(tensor):
            return value
        return put_on_gpu(value) if name == "grad" else {"device": GPU, "is_cuda": True, "is_cpu": False}[name]

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs) if name == "to" else (name, None, 0, None)
        to_gpu = is_on_gpu(tensor) if device is None else names_gpu(device) or any(map(is_on_gpu, tensors_in(args)))
        if is_on_gpu(tensor) and not to_gpu:
            self.host_reads.append(name)
        copy = copy or to_gpu != is_on_gpu(tensor)
        moved = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
        return put_on_gpu(moved) if to_gpu else moved

    def _create(self, function, args, kwargs):
        to_gpu = names_gpu(kwargs["device"])
        made = function(*args, **kwargs | {"device": "cpu"} if to_gpu else kwargs)
        if function in (torch.as_tensor, torch.asarray) and is_on_gpu(made) != to_gpu:
            made = made.clone()
        return put_on_gpu(made) if to_gpu else made

    def _check(self, name, args, kwargs):
        """Takes an operation that has at least one tensor on the GPU."""
        self.operations += 1
        operands = tensors_in((args, kwargs))
        if name in ("numpy", "__array__", "pin_memory"):
            raise DeviceError(f"{name} needs a tensor on the CPU")
        if name in ("__getitem__", "__setitem__"):
            indices = tensors_in(args[1])
            if any(index.dtype == torch.bool and is_on_gpu(index) for index in indices):
                self.host_reads.append("a mask")
            if not is_on_gpu(args[0]) and any(is_on_gpu(index) and index.ndim for index in indices):
                raise DeviceError("a CPU tensor takes no indices from the GPU")
            parts = args[1] if isinstance(args[1], tuple) else [args[1]]
            is_a_copy = all(isinstance(part, int | slice | None) or part is ... for part in parts)
            operands = [] if is_a_copy or len(args) < 3 else [args[0], *tensors_in(args[2])]
        if name in READS:
            self.host_reads.append(name)
        if name not in MAY_CROSS and len({is_on_gpu(tensor) for tensor in operands if tensor.ndim}) > 1:
            raise DeviceError(f"{name} takes tensors on one device, not on the CPU and the GPU")


def load(file, map_location=None, *args, real=torch.load, **kwargs):
    def marked(storage, _location):
        storage.is_on_gpu = True
        return storage

    return real(file, marked if map_location and names_gpu(map_location) else map_location, *args, **kwargs)


class PlainDDP(torch.nn.parallel.DistributedDataParallel):
    """The real wrapper, to which the tensors are on the CPU."""

    def __init__(self, module, device_ids, **options):
        with torch._C.DisableTorchFunction():
            super().__init__(module, **options)


def export(network, example, real=torch.onnx.export, **options):
    """The exporter traces with stand-ins of its own."""
    network(*example)
    with _pop_mode_temporarily(), patch("torch.cuda.is_available", lambda: False):
        return real(network, example, **options)


@contextmanager
def stand_in(free_bytes=2**33):
    gpu, start_group, nothing = StandIn(), dist.init_process_group, lambda *_, **__: None
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "get_arch_list": ["sm_80"],
        "get_device_capability": (8, 0),
        "get_device_name": "stand-in",
        "get_device_properties": SimpleNamespace(uuid=os.getpid()),
        "mem_get_info": (free_bytes, free_bytes),
        "get_rng_state_all": [],
        **dict.fromkeys(["device", "stream"], nullcontext()),
        **dict.fromkeys(["set_device", "empty_cache", "set_rng_state_all", "Stream"]),
    }
    replacements = {f"torch.cuda.{name}": lambda *_, answer=answer, **__: answer for name, answer in answers.items()}
    replacements |= {
        "torch.load": load,
        "torch.onnx.export": export,
        "torch.compile": lambda function, **_: function,
        "torch.distributed.init_process_group": lambda _backend, **options: start_group("gloo", **options),
        "torch.optim.Optimizer._accelerator_graph_capture_health_check": nothing,
        "lightning.pytorch.strategies.ddp.DistributedDataParallel": PlainDDP,
        # A mode holds for one thread.
        "pu_lightning.data.parallel.ThreadPoolExecutor": partial(ThreadPoolExecutor, initializer=gpu.__enter__),
    }
    for name in ("setup", "setup_device", "teardown"):
        replacements[f"lightning.pytorch.accelerators.CUDAAccelerator.{name}"] = nothing
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch(name, replacement))
        yield stack.enter_context(gpu)


if __name__ == "__main__":
    with stand_in():
        runpy.run_module("pu_lightning", run_name="__main__")
