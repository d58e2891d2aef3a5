"""Runs a command's work on every rank. Unless srun or torchrun has started the processes, this does."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import torch

from pu_lightning import interruptions, startup
from pu_lightning.distributed import gpus
from pu_lightning.distributed.meeting import LostRank, Report, meeting
from pu_lightning.distributed.placement import Placement, find_placement
from pu_lightning.errors import UserError, one_line, print_error, require

_LAST_WORDS_SECONDS = 20  # For the other ranks, once one has failed.


def on_every_rank[Result](
    work: Callable[[], Result],
    accelerator: gpus.Accelerator = "auto",
    devices: gpus.Devices = "auto",
    nodes: int = 1,
    report: Report = print_error,
) -> Result:
    """Each calls `work` with its own GPU as the current one. New processes get it pickled, and run no user's script."""
    placement, count = find_placement(), gpus.usable_gpus(accelerator)
    if placement:
        device = gpus.device_of_task(placement.local_rank, devices, count)
    else:
        device, *others = gpus.chosen_devices(devices, count)
        if others or nodes > 1:
            return _launch(partial(on_every_rank, work, accelerator, devices), _placements(1 + len(others), nodes))
    with ExitStack() as stack:
        if count:
            gpus.require_kernels_for(device)
            stack.enter_context(torch.cuda.device(device))
        if placement and placement.world_size > 1:
            stack.enter_context(meeting(placement, device, report))
        return work()


def _placements(count: int, nodes: int) -> list[Placement]:
    """Of the processes of this node."""
    if nodes == 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            node, (address, port) = 0, free.getsockname()
    else:
        require(
            {"NODE_RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys(),
            "trainer.num_nodes needs NODE_RANK, MASTER_ADDR and MASTER_PORT. Set those on each node, or use `submit`.",
        )
        node, address, port = int(os.environ["NODE_RANK"]), os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return [Placement(node * count + local, nodes * count, local, address, port) for local in range(count)]


def _launch(task: Callable[..., Any], placements: list[Placement]) -> Any:
    """Returns the result of the first process, or raises its error."""
    shared = {
        "PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path),
        "LOCAL_WORLD_SIZE": str(len(placements)),
        "OMP_NUM_THREADS": str(max(torch.get_num_threads() // len(placements), 1)),
    }
    with TemporaryDirectory() as directory, ExitStack() as stack:
        _save(task, Path(directory, "task"))
        processes = []
        for placement in placements:
            command, variables = [sys.executable, "-m", __name__, directory], shared | placement.variables()
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | variables, stdin=subprocess.PIPE))
            stack.callback(process.kill)
            processes.append(process)
        status = _supervise(processes)
        for message in sorted(Path(directory).glob("error-*")):
            raise UserError(message.read_text(errors="replace"))
        if status - 128 in interruptions.SIGNALS:
            raise interruptions.Interrupted(status - 128)
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else "has failed"
        require(not status, f"A process of this job {how}. The same command goes on from what was saved.")
        return pickle.loads(Path(directory, "result-0").read_bytes())


def _save(task: Callable[..., Any], path: Path) -> None:
    try:
        with path.open("wb") as file:
            cloudpickle.dump(task, file)
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(
            f"The data cannot be handed to other processes ({one_line(error)}). Give its path, or use one device."
        ) from error


def _supervise(processes: list[subprocess.Popen]) -> int:
    """Waits for all, and returns the status of the first to fail."""
    try:
        while not (failed := [each for each in processes if each.poll()]) and any(map(_is_running, processes)):
            time.sleep(0.1)
    except interruptions.Interrupted as interruption:
        _stop(processes, signal.SIGTERM if interruption.signum == signal.SIGINT else interruption.signum, None)
        raise
    with suppress(subprocess.TimeoutExpired):
        _stop(processes, signal.SIGTERM, _LAST_WORDS_SECONDS)
    return min((each.returncode for each in failed), default=0)


def _is_running(process: subprocess.Popen) -> bool:
    return process.returncode is None


def _stop(processes: list[subprocess.Popen], signum: int, seconds: float | None) -> None:
    """They may be leaving already, and a second signal would cut that short."""
    with suppress(subprocess.TimeoutExpired):
        for process in processes:
            process.wait(1)
    for process in processes:
        process.send_signal(signum)
    for process in processes:
        process.wait(seconds)


def _serve(directory: Path) -> None:
    """What a launched process runs."""

    def report(error: BaseException) -> None:
        if not isinstance(error, UserError | OSError):
            print_error(error)
        elif not isinstance(error, LostRank):
            (directory / f"error-{os.environ['LOCAL_RANK']}").write_text(one_line(error), errors="backslashreplace")

    def end_with_the_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    interruptions.listen()
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    try:
        with startup.importing():
            task = pickle.loads((directory / "task").read_bytes())
        result = task(report=report)
    except (UserError, OSError) as error:
        report(error)
        sys.exit(1)
    (directory / f"result-{os.environ['LOCAL_RANK']}").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
