"""Lays a finished run's pile out in a folder per class, with the doubtful images apart."""

import argparse
from pathlib import Path

from pu_lightning.model.classifier import NOTHING_LEARNED
from pu_lightning.results.printout import MAX_PRINTED_CLASSES
from pu_lightning.run.finished import FinishedRun
from pu_lightning.run.sorting import DOUBTFUL, USUAL_CONFIDENCE, check_sorting, sort
from pu_lightning.terminal import say, table


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m pu_lightning sort", description=__doc__)
    parser.add_argument("run", help="a run directory")
    parser.add_argument("--output", type=Path, required=True, help="a new folder")
    parser.add_argument("--copy", action="store_true", help="copy the files, rather than link to them")
    parser.add_argument(
        "--confidence", type=float, default=USUAL_CONFIDENCE, help=f"below this, an image goes to {DOUBTFUL}/"
    )
    parser.add_argument("--source", help="the run's images, if they have moved")
    options = parser.parse_args(args)
    check_sorting(options.output, options.confidence)
    run = FinishedRun(options.run, options.source)
    if run.summary.get("learned_nothing"):
        say(NOTHING_LEARNED)
    sizes = sort(run, options.output, options.copy, options.confidence)
    rows = [(folder, f"{sizes[folder]:,}") for folder in sorted(sizes, key=lambda name: (DOUBTFUL in name, name))]
    say(table(["folder", "images"], rows, MAX_PRINTED_CLASSES))
    say(f"Sorted {len(run.pile):,} images into {options.output}")
