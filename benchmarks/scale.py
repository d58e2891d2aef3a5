"""Time and peak memory of `fit` as a pile in tar shards grows.

    python -m benchmarks.scale [IMAGES ...]

The network and the number of steps are small and fixed, so what grows is the work per image: listing, hashing,
decoding, predicting and writing. The images are PNGs of 8 px in 1,000 classes, and one in twenty has a label beside it.
Ten million take about 15 GB in $TMPDIR. Other arguments are passed on to `fit`.
"""

import argparse
import io
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

CLASSES, LOOKS, LABELED_EVERY, SHARD_SIZE = 1000, 50_000, 20, 10_000
SMALL_AND_SHORT = ['--model.backbone_args={"width": 8}', "--trainer.max_steps=20", "--data.batch_size=128"]


def draw_looks() -> list[bytes]:
    """Noisy variants of a pattern for each class."""
    rng = np.random.default_rng(0)
    patterns, looks = rng.integers(32, 224, (CLASSES, 8, 8, 3)), []
    for index in range(LOOKS):
        pixels = patterns[index % CLASSES] + rng.integers(-32, 32, (8, 8, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(png := io.BytesIO(), "PNG")
        looks.append(png.getvalue())
    return looks


def write_shards(folder: Path, indices: range, looks: list[bytes], is_labeled: bool) -> Path:
    folder.mkdir()
    for start in indices[::SHARD_SIZE]:
        with tarfile.open(folder / f"shard-{start // SHARD_SIZE:06}.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
            for index in range(start, min(start + SHARD_SIZE, indices.stop)):
                # Bytes after its end make an image another one to the cache, which would decode equal files once.
                files = {"png": looks[index % LOOKS] + b"%d" % index, "cls": b"%d" % (index % CLASSES)}
                for ending in ["png", "cls"][: 1 + is_labeled]:
                    member = tarfile.TarInfo(f"{index:09}.{ending}")
                    member.size = len(files[ending])
                    shard.addfile(member, io.BytesIO(files[ending]))
    return folder


def run_fit(*args: str) -> tuple[float, float]:
    """The seconds, and the most gigabytes that all of its processes held at once."""
    started, peak = time.perf_counter(), 0
    fit = psutil.Popen([sys.executable, "-m", "pu_lightning", "fit", *args], stdout=subprocess.DEVNULL)
    while fit.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [fit, *fit.children(recursive=True)]))
        time.sleep(1)
    if fit.returncode:
        sys.exit("`fit` failed.")
    return time.perf_counter() - started, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("sizes", nargs="*", type=int, default=[1_000_000, 10_000_000])
    options, extra = parser.parse_known_args()
    looks = draw_looks()
    print("| Images | Whole command | Per image | Peak memory |\n|---|---|---|---|")
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as directory:
            root, labeled = Path(directory), size // LABELED_EVERY
            seconds, memory = run_fit(
                f"--data.source={write_shards(root / 'labeled', range(labeled), looks, True)}",
                f"--data.unlabeled={write_shards(root / 'pile', range(labeled, size), looks, False)}",
                *[f"--run_dir={root}/run", f"--data.cache_dir={root}/cache", "--wandb.mode=disabled"],
                *SMALL_AND_SHORT,
                *extra,
            )
        print(f"| {size:,} | {seconds:,.0f} s | {seconds / size * 1e6:.0f} µs | {memory:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()
