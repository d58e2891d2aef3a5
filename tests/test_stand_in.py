"""The GPU's path without a GPU. `tests/stand_in.py` says what that can and cannot show."""

import os
import socket
import subprocess
import sys

import pytest
import torch
from lightning.pytorch import Callback

import pu_lightning
from pu_lightning import cli
from pu_lightning.distributed.placement import Placement
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.evidence import Evidence
from pu_lightning.recipes.finetune.batches import Batch
from pu_lightning.recipes.finetune.module import PUModule
from pu_lightning.recipes.frozen import neighbours
from tests.faults import TWO_PHASES, with_callback
from tests.helpers import FROZEN, ROOT, TINY, fill_in, fit_args, interrupt, pet_in, recipe_of, run_fit, write_pets
from tests.stand_in import DeviceError, stand_in

CONSISTENT = ["--model.consistency", "1"]


@pytest.fixture
def gpu():
    with stand_in() as gpu:
        yield gpu


def command(*args):
    assert cli.main([str(arg) for arg in args]) == 0


@pytest.mark.parametrize("model", [FROZEN, TINY], ids=["frozen", "from scratch"])
def test_every_command(tmp_path, gpu, capsys, model):
    source, run = write_pets(tmp_path / "pets", 15, 40), tmp_path / "run"
    (source / "test").mkdir()
    write_pets(source / "test", 3, 0)
    write_pets(source / "val", 3, 0)
    commands = [
        fit_args(run, "--model.garbage", "true", source=source, model=model, steps=30),
        ["predict", run, source, "--output", tmp_path / "new.csv"],
        ["test", run],
        ["validate", run],
        ["review", run, "--output", tmp_path / "answers.csv", "--audit", "40"],
        fit_args(tmp_path / "2", "--data.answers", tmp_path / "answers.csv", source=source, model=model),
        fit_args(tmp_path / "student", "--model.teacher", run, source=source),
    ]
    for args in commands:
        if "--data.answers" in args:
            fill_in(tmp_path / "answers.csv", pet_in)
        gpu.operations = 0
        command(*args)
        assert gpu.operations, f"`{args[0]}` did not use the GPU"
    command("sort", tmp_path / "2", "--output", tmp_path / "sorted")
    command("status", tmp_path)
    command("submit", *fit_args(tmp_path / "job", model=model)[1:], "--slurm", ROOT / "slurm/one_gpu.yaml", "--dry_run")
    assert capsys.readouterr().out.count("Device: 1 × stand-in") == 3
    assert len(pu_lightning.load(run).predict(source / "cat/0.png").names) == 1


def test_export_stays_on_the_cpu(tmp_path, finished_run):
    with stand_in() as gpu:
        command("export", finished_run, "--output", tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").exists()
    assert not gpu.operations


@pytest.mark.parametrize("recipe", ["one_gpu", "many_nodes"])
def test_the_shipped_recipes_with_a_small_backbone(tmp_path, gpu, pretrained, monkeypatch, recipe):
    config = ["--config", ROOT / f"configs/{recipe}.yaml", *pretrained, "--data.batch_size", "16"]
    monkeypatch.setattr("pu_lightning.recipes.frozen.fit.choose_frozen_steps", lambda _: 10)
    assert run_fit(tmp_path / "run", source=write_pets(tmp_path / "pets", 15, 20), model=config)["unlabeled_counts"]
    assert gpu.operations


@pytest.mark.parametrize("free_bytes", [2**33, 0], ids=["pixels on the GPU", "pixels read ahead"])
def test_both_phases_and_a_resume(tmp_path, free_bytes):
    options = [*TWO_PHASES, *CONSISTENT, "--trainer.precision", "32-true"]
    on_cpu = run_fit(tmp_path / "cpu", *options, "--trainer.accelerator", "cpu", steps=36)
    with stand_in(free_bytes):
        interrupt(tmp_path / "run", 32, *options, steps=36)
        assert run_fit(tmp_path / "run", *options, steps=36)["metrics"] == pytest.approx(on_cpu["metrics"], rel=1e-3)


def test_the_start_of_a_long_run_with_its_calibration_and_hand_picked_labels(tmp_path, gpu, monkeypatch):
    monkeypatch.setattr("pu_lightning.recipes.frozen.judges.QUICK_STEPS", 100)
    options = ["--data.simulate.picking", "clear", "--trainer.log_every_n_steps", "100"]
    assert run_fit(tmp_path, *options, steps=200)["hand_picking"]


def test_two_ranks_hand_nccl_nothing_from_the_cpu(tmp_path, pretrained):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    args = fit_args(
        tmp_path, "--data.batch_size", "16", *with_callback("FixTeacher", step=1), model=pretrained, steps=40
    )
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.stand_in", *args],
            env=os.environ | Placement(rank, 2, rank, *address).variables(),
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    assert "Device: 2 × stand-in" in processes[0].communicate(timeout=200)[0]
    assert [process.wait(60) for process in processes] == [0, 0]


def reads_between_logs(tmp_path, gpu, *args):
    """In steps 3 to 12, which come before the first held-out check and the first log."""
    reads = {}

    class Watch(Callback):
        def on_train_batch_end(self, trainer, *_):
            reads[trainer.global_step] = len(gpu.host_reads)

    recipe, log = recipe_of(tmp_path, *args, steps=20)
    recipe.trainer.callbacks.append(Watch())
    recipe.train(log)
    return gpu.host_reads[reads[2] : reads[12]]


def test_no_step_reads_from_the_gpu(tmp_path, gpu, finished_run):
    assert reads_between_logs(tmp_path / "likelihood", gpu, *CONSISTENT) == []
    assert reads_between_logs(tmp_path / "imitation", gpu, "--model.teacher", finished_run) == []


def test_a_planted_read_is_caught(tmp_path, gpu):
    assert reads_between_logs(tmp_path, gpu, *with_callback("ReadBack")) == ["item"] * 10


def traced(module, batch):
    graphs = []
    torch.compiler.reset()
    torch.compile(module.train().loss, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(batch)
    return [{str(node.target) for node in graph.graph.nodes} for graph in graphs]


@pytest.mark.parametrize("args", [CONSISTENT, TWO_PHASES], ids=["likelihood", "imitation"])
def test_the_step_traces_as_one_graph_that_reads_nothing_back(tmp_path, args):
    recipe, log = recipe_of(tmp_path, *args, "--trainer.accelerator", "cpu", steps=30)
    recipe.train(log)
    (operations,) = traced(recipe.module, next(iter(recipe.data.train_dataloader())))
    assert not [
        name
        for name in operations
        if any(word in name for word in ("item", "nonzero", "tolist")) and "getitem" not in name
    ]
    assert any("grid_sample" in name for name in operations)


def forget_to_move_the_weights(batch, device, **options):
    return type(batch)(
        **vars(batch) | {name: tensor.to(device) for name, tensor in batch.tensors().items() if name != "weights"}
    )


PLANTED = {
    "a tensor of a batch stays behind": (Batch, "to", forget_to_move_the_weights, TINY),
    "a buffer stays behind": (Classifier, "to", lambda self, device: (self.network.to(device), self)[1], FROZEN),
    "a constant is made on the CPU": (neighbours, "ridged", lambda matrix, _: matrix + torch.eye(len(matrix)), FROZEN),
    "numpy without .cpu()": (
        Evidence,
        "_fill",
        lambda self, rows, **columns: [each.numpy() for each in columns.values()],
        FROZEN,
    ),
    "GPU indices into a CPU tensor": (PUModule, "loss", lambda self, batch: torch.ones(9)[batch.labels], TINY),
    "a CPU value is put by index": (
        PUModule,
        "loss",
        lambda self, batch: batch.weights.__setitem__([0], torch.ones(1)),
        TINY,
    ),
}


@pytest.mark.parametrize("mistake", PLANTED)
def test_a_planted_mistake_is_caught(tmp_path, monkeypatch, gpu, mistake):
    owner, name, replacement, model = PLANTED[mistake]
    monkeypatch.setattr(owner, name, replacement)
    with pytest.raises(DeviceError):
        run_fit(tmp_path, model=model)


def test_a_cpu_tensor_for_nccl_is_caught(gpu):
    with pytest.raises(DeviceError, match="NCCL"):
        torch.distributed.all_reduce(torch.ones(2))
