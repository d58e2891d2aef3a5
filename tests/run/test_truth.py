"""True classes and the test split reach scoring, and nothing else."""

import json

import numpy as np
import pytest
import yaml

from pu_lightning import cli
from pu_lightning.data.images import ArrayImages
from pu_lightning.data.simulation import Simulation
from pu_lightning.data.splits import Split
from pu_lightning.run import resolution
from tests.helpers import FROZEN, weights, write_images

SIMULATE = ["--data.simulate", json.dumps({"classes": {"cat": ["cat"], "dog": ["dog"]}, "label_frequency": 0.5})]


@pytest.mark.parametrize("model", [["--model.backbone_args", '{"width": 2}'], FROZEN], ids=["auto", "frozen"])
def test_other_truths_change_the_scores_and_nothing_else(tmp_path, monkeypatch, model):
    paths = [
        f"{split}/{name}/{i}.png" for split in ("train", "test") for name in ("cat", "dog", "leaf") for i in range(12)
    ]
    source, apply = write_images(tmp_path / "pets", *paths, size=(8, 8)), Simulation.apply

    usual_steps = resolution._usual_steps
    monkeypatch.setattr(resolution, "_usual_steps", lambda *args: usual_steps(*args) // 4)

    def with_lies(simulation, splits, *rest):
        """The test images become large and grey, which would also move any `auto` that looked at them."""
        splits, truth = apply(simulation, splits, *rest)
        pixels = np.random.default_rng(0).integers(0, 256, (500, 100, 100), np.uint8)
        test = Split(ArrayImages(pixels), np.arange(500) % 2, splits["test"].classes)
        lies = {"test": test, "validation": Split(test.images, 1 - test.labels, test.classes)}
        return splits | lies, np.roll(truth, 9)

    def results(name):
        run_dir = tmp_path / name
        assert cli.main(["fit", "--data.source", str(source), "--run_dir", str(run_dir), *SIMULATE, *model]) == 0
        summary, config = json.loads((run_dir / "summary.json").read_text()), (run_dir / "config.yaml").read_text()
        tables = [(run_dir / f"{table}.csv").read_text() for table in ("predictions", "suspects")]
        unmoved = (weights(run_dir), yaml.safe_load(config) | {"run_dir": ""}, tables, summary["unlabeled_counts"])
        return unmoved, (summary["metrics"]["test/accuracy"], summary["truth"])

    honest, honest_scores = results("honest")
    monkeypatch.setattr(Simulation, "apply", with_lies)
    misled, misled_scores = results("misled")
    assert misled == honest
    assert all(first != second for first, second in zip(honest_scores, misled_scores, strict=True))
