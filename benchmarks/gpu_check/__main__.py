"""Runs the parts of the check within ten minutes, and writes their results to one Markdown file.

python -m benchmarks.gpu_check [tests] [commands] [quality] [speed] [--photos FOLDER] [--output FILE]
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import torch

PARTS = ("tests", "commands", "quality", "speed")
SECONDS_PER_STAGE = 285  # The untimed parts share one, and speed has the machine to itself in the other.


def run_part(part: str, photos: Path | None) -> tuple[bool, str]:
    """What overruns is stopped and counts as failed, with what it has printed so far."""
    module = [f"benchmarks.gpu_check.{part}", *([str(photos.absolute())] if photos and part == "quality" else [])]
    if part == "tests":
        module = ["pytest", "-q", "--tb=short", f"-n={4 * torch.cuda.is_available()}", "tests/recipes/test_gpu.py"]
    started, threads = time.monotonic(), {} if part == "speed" else {"OMP_NUM_THREADS": "1"}
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as errors,
    ):
        process = psutil.Popen(
            [sys.executable, "-u", "-m", *module],
            cwd=Path(__file__).parents[2],
            env=os.environ | threads | {"TMPDIR": scratch, "WANDB_MODE": "offline"},
            stdout=output,
            stderr=errors,
        )
        try:
            verdict = "FAILED" if process.wait(SECONDS_PER_STAGE) else "passed"
        except psutil.TimeoutExpired:
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            verdict = "RAN OUT OF TIME"
        for file in (output, errors):
            file.seek(0)
        text = f"```\n{output.read()}```" if part == "tests" else output.read()
        text += "" if verdict == "passed" else f"\n```\n{errors.read()[-5000:]}\n```"
    return verdict == "passed", f"\n## {part}: {verdict}, in {time.monotonic() - started:.0f} s\n\n{text}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument(
        "--photos", type=Path, help="a fully labeled source with a test split, for more rows of quality"
    )
    parser.add_argument("--output", type=Path, default=Path("gpu-check.md"))
    options = parser.parse_args()
    if set(parts := options.parts or PARTS) - set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    cards, all_passed = torch.cuda.device_count(), True
    hardware = f"{cards} × {torch.cuda.get_device_name()}" if torch.cuda.is_available() else "No GPU, so tiny sizes"
    with options.output.open("w", buffering=1) as results, ThreadPoolExecutor(len(PARTS)) as pool:
        print(f"# {hardware}; torch {torch.__version__}", file=results)
        for stage in ([part for part in parts if part != "speed"], [part for part in parts if part == "speed"]):
            for passed, text in pool.map(partial(run_part, photos=options.photos), stage):
                all_passed &= passed
                print(text, file=results)
                print(text, flush=True)
    sys.exit(not all_passed)


if __name__ == "__main__":
    main()
