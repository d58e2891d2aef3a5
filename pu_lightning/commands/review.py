"""Writes questions about a finished run: a CSV file to fill in, and a page that fills it in with the keyboard."""

import argparse
from pathlib import Path

from pu_lightning.run.finished import FinishedRun
from pu_lightning.run.reviewing import MOST_USUAL_SUSPECTS, USUAL_NEXT, check_review, review
from pu_lightning.terminal import say


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m pu_lightning review", description=__doc__)
    parser.add_argument("run", help="a run directory")
    parser.add_argument("--output", type=Path, required=True, help="the CSV file to write. The page goes beside it")
    for name, purpose in [
        ("audit", "random images of the pile, for the counts: by default 100, or ten a class, up to 1,000"),
        ("next", f"images that are the most useful to label: by default {USUAL_NEXT}"),
        ("suspects", f"labels to check: by default those that look wrong, up to {MOST_USUAL_SUSPECTS}"),
    ]:
        parser.add_argument(f"--{name}", type=int, metavar="N", help=purpose)
    parser.add_argument("--source", help="the run's images, if they have moved")
    options = parser.parse_args(args)
    sizes = [options.audit, options.next, options.suspects]
    check_review(options.output, sizes)
    say(review(FinishedRun(options.run, options.source), options.output, *sizes).description)
