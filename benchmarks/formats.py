"""Whether a saved model repeats its run's predictions on another processor, and in faster number formats.

python -m benchmarks.formats PHOTOS
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic

from benchmarks.gpu_check.commands import read_probabilities
from benchmarks.speed.commands import command, fit
from benchmarks.speed.inputs import write_pile
from pu_lightning.model.classifier import Classifier

IMAGES = 300
# Each of torch's libraries then takes the code that it has for an old processor, and adds up in another order.
OLD_PROCESSOR = {
    "ATEN_CPU_CAPABILITY": "default",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
    "MKL_CBWR": "COMPATIBLE",
    "OMP_NUM_THREADS": "1",
}


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        source = write_pile(Path(sys.argv[1], "bloodcells"), root / "photos", IMAGES, labels_each=10)
        fit(source, root / "run", root / "cache", "--data.image_size=112", "--trainer.accelerator=cpu")
        own, classifier = read_probabilities(root / "run/predictions.csv"), Classifier.load(root / "run")
        expected = np.stack(list(own.values()))
        pixels = torch.from_numpy(np.stack([classifier.preprocessing.decode(source / id) for id in own]))

        def row(title: str, found: np.ndarray, speed: str = "") -> None:
            changed = np.mean(found.argmax(axis=1) != expected.argmax(axis=1))
            print(f"| {title} | {speed} | {changed:.1%} | {np.abs(found - expected).max():.1g} |", flush=True)

        def timed_row(title: str, predict: Callable[[torch.Tensor], np.ndarray]) -> None:
            started = time.perf_counter()
            found = np.concatenate([predict(batch) for batch in pixels.split(20)])
            row(title, found, f"{len(found) / (time.perf_counter() - started):.0f}")

        def in_torch(batch: torch.Tensor) -> np.ndarray:
            return classifier.infer(batch).softmax(dim=1).numpy()

        print(
            "| Computed in | Images/s | Predictions that change | Largest change in a probability |\n|---|---|---|---|"
        )
        timed_row("fp32", in_torch)
        with patch.dict(os.environ, OLD_PROCESSOR | {"CUDA_VISIBLE_DEVICES": ""}):
            command("predict", root / "run", source, "--output", root / "again.csv")
        row("fp32, as on an old processor", np.stack(list(map(read_probabilities(root / "again.csv").get, own))))

        command("export", root / "run")
        quantize_dynamic(root / "run/model.onnx", root / "int8.onnx", ["MatMul"], per_channel=True, reduce_range=True)
        session = onnxruntime.InferenceSession(root / "int8.onnx")
        timed_row("int8, by ONNX Runtime", lambda batch: session.run(None, {"images": batch.numpy()})[0])
        with patch("pu_lightning.model.classifier.embedding_precision", lambda _: torch.bfloat16):
            timed_row("bf16", in_torch)


if __name__ == "__main__":
    main()
