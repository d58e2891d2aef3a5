"""Times each kind of work beside its rival, and prints one table.

python -m benchmarks.speed PHOTOS [PART ...] [--earlier PYTHON]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed import answers, training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="the folder that holds the five sets")
    parser.add_argument("parts", nargs="*", help="any of cold, round, predict, classes, tuning, steady; by default all")
    parser.add_argument("--earlier", help="a Python that has another release installed, as the rival in `classes`")
    options = parser.parse_args()
    parts = {
        "cold": answers.folder_to_predictions,
        "round": answers.second_round,
        "predict": answers.predicting,
        "classes": partial(answers.many_classes, earlier=options.earlier),
        "tuning": training.time_to_accuracy,
        "steady": training.steady_steps,
    }
    if set(options.parts) - parts.keys():
        parser.error(f"the parts are {', '.join(parts)}")
    print("| Work | Rival | Command line | Python | Speed over the rival's |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for name in options.parts or parts:
            parts[name](options.photos.absolute(), Path(directory))


if __name__ == "__main__":
    main()
