import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import Timer
from PIL import Image

import pu_lightning
from pu_lightning.heads import SmoothedSoftmax
from tests.helpers import error_of, read_csv, write_pets


def test_fit_load_and_predict(tmp_path):
    source, handler = write_pets(tmp_path / "pets"), signal.getsignal(signal.SIGINT)
    run = pu_lightning.fit(source, tmp_path / "run", model={"backbone_args": {"width": 8}}, trainer={"max_steps": 40})
    assert signal.getsignal(signal.SIGINT) is handler
    model, rows = pu_lightning.load(run.path), read_csv(run.path / "predictions.csv")
    assert model.classes == run.summary["classes"]

    paths = [source / row["id"] for row in rows]
    from_paths, from_pil = model.predict(paths), model.predict([Image.open(path) for path in paths])
    assert from_paths.names == [row["prediction"] for row in rows]
    np.testing.assert_array_equal(from_paths.probabilities, from_pil.probabilities)
    assert (model.predict(str(paths[0])).names, model.predict([]).names) == (["cat"], [])
    with pytest.raises(pu_lightning.UserError, match=r"Cannot read gone\.jpg"):
        model.predict(["gone.jpg"])
    with pytest.raises(pu_lightning.UserError, match=r"nearest are: model\.frozen"):
        pu_lightning.fit(source, model={"frozn": True})
    with pytest.raises(pu_lightning.UserError, match="'class_path': 'Timer'"):
        pu_lightning.fit(source, model={"head": SmoothedSoftmax}, trainer={"callbacks": [Timer()]})


def test_a_checkpoint_cannot_run_code(tmp_path, capsys):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    run = pu_lightning.fit("digits", tmp_path / "run", trainer={"max_steps": 2})
    (run.path / "summary.json").unlink()
    torch.save({"state_dict": Trap()}, run.path / "checkpoints/last.ckpt")
    assert "damaged" in error_of(["fit", "--config", run.path / "config.yaml"], capsys)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("module", "heavy"), [("commands.status", "torch"), ("cli", "torch"), ("heads", "timm"), ("api", "lightning")]
)
def test_light_parts_stay_light(module, heavy):
    check = f"import sys, pu_lightning.{module}; sys.exit('{heavy}' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_importing_and_training_leave_the_callers_settings_alone(tmp_path):
    script = f"""
import logging, warnings
import lightning, timm, torchmetrics, torchvision, jsonargparse, sklearn.datasets, wandb
from lightning.pytorch.callbacks import Timer
from PIL import Image
settings = lambda: (list(warnings.filters), Image.MAX_IMAGE_PIXELS, logging.getLogger("lightning.pytorch").level)
before = settings()
from pu_lightning import PUDataModule, PUModule, fit
fit("digits", "{tmp_path}", trainer={{"max_steps": 2}})
assert settings() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_script_with_no_main_guard_runs_once_though_workers_decode(tmp_path):
    source, script = write_pets(tmp_path / "pets", unlabeled=400), tmp_path / "script.py"
    options = {"data": {"workers": 2}, "model": {"backbone_args": {"width": 8}}, "trainer": {"max_steps": 1}}
    script.write_text(f"import pu_lightning\nprint('my script')\npu_lightning.fit('{source}', 'run', **{options})")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.count("my script") == 1
