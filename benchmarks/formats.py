"""Whether a saved model repeats its run's predictions in other number formats, as another machine would use them.

python -m benchmarks.formats PHOTOS
"""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic

from benchmarks.gpu_check.commands import read_probabilities
from benchmarks.speed.commands import command, fit, print_cells
from benchmarks.speed.inputs import class_of, write_pile
from pu_lightning.model.classifier import Classifier

IMAGES, LABELS_EACH = 1000, 25
Predict = Callable[[torch.Tensor], np.ndarray]


def in_torch(classifier: Classifier) -> Predict:
    return lambda batch: classifier.infer(batch).softmax(dim=1).numpy()


def in_onnx(path: Path) -> Predict:
    session = onnxruntime.InferenceSession(path)
    return lambda batch: session.run(None, {"images": batch.numpy()})[0]


def compare(photos: Path, root: Path) -> None:
    source, run_dir = write_pile(photos, root / "photos", IMAGES, LABELS_EACH), root / "run"
    fit(source, run_dir, root / "cache", "--data.image_size=112", "--trainer.accelerator=cpu")
    command("export", run_dir)
    quantize_dynamic(run_dir / "model.onnx", root / "int8.onnx", ["MatMul"], per_channel=True)
    own, classifier = read_probabilities(run_dir / "predictions.csv"), Classifier.load(run_dir)
    expected, truth = np.stack(list(own.values())), [classifier.classes.index(class_of(id)) for id in own]
    pixels = torch.from_numpy(np.stack([classifier.preprocessing.decode(source / id) for id in own]))
    formats = {
        f"the run's own, {classifier.precision}": in_torch(classifier),
        "fp32": in_torch(replace(classifier, precision="32-true")),
        "int8, by ONNX Runtime": in_onnx(root / "int8.onnx"),
    }
    for name, predict in formats.items():
        started = time.perf_counter()
        found = np.concatenate([predict(batch) for batch in pixels.split(20)])
        speed = len(found) / (time.perf_counter() - started)
        guesses, gaps = found.argmax(axis=1), abs(found - expected).max(axis=1)
        shares = [f"{np.mean(rows):.1%}" for rows in (guesses == truth, guesses != expected.argmax(axis=1))]
        print_cells(photos.name, name, f"{speed:.0f}", *shares, f"{gaps.mean():.1g}; {gaps.max():.1g}")


def main() -> None:
    print_cells("Set", "Format", "Images/s", "Accuracy", "Predictions that change", "Change in p: mean; largest")
    print("|---" * 6 + "|")
    for name in ("flowers5", "bloodcells"):
        with tempfile.TemporaryDirectory() as directory:
            compare(Path(sys.argv[1], name).absolute(), Path(directory))


if __name__ == "__main__":
    main()
