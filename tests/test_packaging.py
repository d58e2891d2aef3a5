import json
import os
import shutil
import subprocess
import sys
from functools import partial

from tests.helpers import COMMAND, ROOT

run = partial(subprocess.run, check=True, capture_output=True, text=True)


def test_an_installed_copy_trains_outside_the_checkout(tmp_path):
    source, pip = tmp_path / "source", [sys.executable, "-m", "pip"]
    shutil.copytree(ROOT / "pu_lightning", source / "pu_lightning", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source])
    (package,) = tmp_path.glob("*.whl")
    run([*pip, "install", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site", package])

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in run([sys.executable, "-c", "import pu_lightning as p; print(p)"], **outside).stdout
    run([*COMMAND, "fit", "--data.source", "digits", "--run_dir", "out", "--trainer.max_steps", "40"], **outside)
    assert json.loads((tmp_path / "out/summary.json").read_text())["metrics"]["test/accuracy"] > 0.5
