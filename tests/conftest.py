import os
import shutil
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest

# Before any library reads them: no test reaches a server, or the user's caches and keys.
HOME = TemporaryDirectory()
os.environ.pop("WANDB_API_KEY", None)
os.environ.update(
    HOME=HOME.name,
    WANDB_MODE="disabled",
    WANDB_ERROR_REPORTING="false",
    HF_HUB_OFFLINE="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    PYTHONPATH=str(Path(__file__).parents[1]),  # For the callbacks in tests.faults.
)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A short run on the quickstart's data, for tests that only read."""
    from tests.helpers import run_fit

    run_dir = tmp_path_factory.mktemp("finished")
    run_fit(run_dir, steps=60)
    return run_dir


@pytest.fixture(autouse=True)
def short_judge(monkeypatch):
    """Judging the labels would take most of a run of a few steps, so there it gets as few."""
    from pu_lightning.recipes.frozen import judges

    def fit_judge(embedder, loader, plan, real=judges._fit_judge):
        with patch.object(judges, "QUICK_STEPS", plan.max_steps) if plan.max_steps < 100 else nullcontext():
            return real(embedder, loader, plan)

    monkeypatch.setattr(judges, "_fit_judge", fit_judge)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def no_downloads(monkeypatch):
    """A pretrained backbone gets random weights."""
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *args, **options: create(*args, **options | {"pretrained": False}))


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """Random weights of a network without batch norm, which pass for pretrained ones."""
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("weights") / "model.safetensors"
    safetensors.torch.save_file(timm.create_model("test_convnext", num_classes=0).state_dict(), file)
    return ["--model.backbone", "test_convnext", "--model.weights", file, "--data.image_size", "32"]


def pytest_collection_modifyitems(items):
    """The slow files start first, so that no worker is left with one at the end."""
    order = ["cluster", "test_stand_in.py", "recipes", "test_gpu_check.py", "results", "distributed"]
    items.sort(
        key=lambda item: min((order.index(part) for part in item.path.parts if part in order), default=len(order))
    )
