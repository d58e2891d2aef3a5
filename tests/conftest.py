import os

import pytest

from tests.helpers import ROOT, run_fit

# No test reaches a server.
os.environ |= {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_OFFLINE": "1",
    "PYTHONPATH": str(ROOT),  # For the callbacks in tests.faults.
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Keeps the tests' caches, and the user's keys, apart."""
    os.environ["HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ.pop("WANDB_API_KEY", None)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, home):
    """A short run on the quickstart's data, for tests that only read."""
    run_dir = tmp_path_factory.mktemp("finished")
    run_fit(run_dir, steps=60)
    return run_dir
