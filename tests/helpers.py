import csv
import hashlib
import json
import re
import sys
import tarfile
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pu_lightning import cli
from pu_lightning.data.cache import Cache
from pu_lightning.data.sources.reading import read_source
from pu_lightning.data.sources.source import Choices
from pu_lightning.interruptions import Interrupted
from pu_lightning.run.building import build_recipe
from pu_lightning.run.config import Config
from pu_lightning.run.log import RunLog
from pu_lightning.run.planning import make_plan
from tests.faults import with_callback

ROOT = Path(__file__).parents[1]
QUICKSTART = ["--config", str(ROOT / "configs/quickstart.yaml")]
TINY = ["--model.backbone_args", '{"width": 8}', "--data.batch_size", "32"]
FROZEN = ["--model.frozen", "true", "--model.backbone", "small_convnet"]  # Random features: tests download nothing.
COMMAND = [sys.executable, "-m", "pu_lightning"]
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1'
COLOURS = {"cat": (220, 40, 40), "dog": (40, 40, 220), "leaf": (40, 200, 40)}


def fit_args(run_dir, *args, source=None, steps=5, model=TINY):
    data = ["--data.source", source] if source else QUICKSTART
    return [str(arg) for arg in ["fit", *data, *model, "--run_dir", run_dir, "--trainer.max_steps", steps, *args]]


def run_fit(run_dir, *args, **options):
    """Runs the real command in this process, and returns the summary."""
    assert cli.main(fit_args(run_dir, *args, **options)) == 0
    return json.loads((run_dir / "summary.json").read_text())


def recipe_of(run_dir, *args, **options):
    """What `fit` would build, and a log for its `train`."""
    config = Config.parse(fit_args(run_dir, *args, **options)[1:])
    settings = config.settings
    train, _, _ = settings.read_data(Cache())
    plan, _ = make_plan(settings, train, settings.open_cache())
    return build_recipe(plan, train, settings.open_cache(), config.run), RunLog(config.run.metrics, resuming=False)


def interrupt(run_dir, at, *args, **options):
    with pytest.raises(Interrupted):
        cli.main(fit_args(run_dir, *args, *with_callback("Interrupt", step=at), **options))
    assert checkpoint_step(run_dir) == at


def error_of(args, capsys):
    """The one line with which a command fails."""
    assert cli.main([str(arg) for arg in args]) == 1
    (line,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error: ")]
    return line


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def fill_in(path, answer):
    """Answers a review, from each row's id."""
    return write_csv(path, [row | {"label": answer(row["id"])} for row in read_csv(path)])


def pet_in(id):
    return next((name for name in ("cat", "dog") if name in id), "(other)")


def probabilities(path):
    """The p_CLASS columns of a table of predictions."""
    return np.array([[float(cell) for name, cell in row.items() if name[:2] == "p_"] for row in read_csv(path)])


def noisy_image(colour=(128, 128, 128), size=(16, 16), seed=0):
    noise = np.random.default_rng(seed).integers(-30, 30, (size[1], size[0], 3))
    return Image.fromarray((noise + colour).astype(np.uint8))


def write_images(root, *paths, size=(16, 16)):
    """Each image has the colour of the first word of `COLOURS` in its path, and noise of its own."""
    for path in paths:
        colour = next((colour for name, colour in COLOURS.items() if name in path), (128, 128, 128))
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        noisy_image(colour, size, seed=zlib.crc32(f"{root.name}/{path}".encode())).save(root / path)
    return root


def write_pets(root, labeled=6, unlabeled=8, size=(16, 16)):
    """Labeled cats and dogs, and a pile with `unlabeled` each of cats, dogs and leaves."""
    paths = [f"{name}/{index}.png" for name in ("cat", "dog") for index in range(labeled)]
    paths += [f"unlabeled/{name}{index}.png" for name in COLOURS for index in range(unlabeled)]
    return write_images(root, *paths, size=size)


def write_shards(root, count, size):
    (root / "shards").mkdir()
    for shard in range(count):
        images = write_images(root / f"loose{shard}", *(f"{('cat', 'leaf')[n % 2]}{n}.png" for n in range(size)))
        with tarfile.open(root / f"shards/{shard}.tar", "w") as archive:
            archive.add(images, ".")
    return root / "shards"


def weights(run_dir):
    return hashlib.sha256((run_dir / "model/model.safetensors").read_bytes()).hexdigest()


def checkpoint_step(run_dir):
    return torch.load(run_dir / "checkpoints/last.ckpt", weights_only=True)["global_step"]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)


def labels_by_id(source, **choices):
    """{split: {id: label}}, with None for unlabeled."""
    return {
        name: {split.images.ids([row])[0]: [*split.classes, None][label] for row, label in enumerate(split.labels)}
        for name, split in read_source(source, Choices(**choices)).items()
    }
