"""Does the floor handle wrong labels?"""

import json

from benchmarks import quality
from benchmarks.questions import figures
from benchmarks.questions.study import Study, overlay

PAIRS = {"t-shirt": "shirt", "pullover": "coat", "sneaker": "boot"}
KINDS = {
    "to any other class": lambda share: {"wrong_labels": share},
    "to the look-alike": lambda share: {"wrong_labels": share, "confusions": PAIRS | {b: a for a, b in PAIRS.items()}},
    "binary: on negatives": lambda share: {
        "wrong_labels": 0,
        "labels_on_garbage": share,
        "classes": {"top": [0, 2, 4, 6]},
    },
}
PERCENT = "wrong labels, %"


def measure(args: list[str], kind: str, percent: int, head: str) -> list[dict]:
    simulate = [f"--data.simulate.{key}={json.dumps(value)}" for key, value in KINDS[kind](percent / 100).items()]
    return list(quality.compare([quality.ours], [*args, overlay(f"heads/{head}"), *simulate]).values())


def answer(study: Study) -> None:
    results = study.sweep("wrong_labels", measure, kind=KINDS, percent=[0, 20, 40], head=["modified", "floor"])
    results = results.rename(columns={"percent": PERCENT})
    results.loc[results["head"] != "floor", [quality.CALLED_WRONG, "F1"]] = None  # Those use a floor.
    measures = ["Accuracy", "ECE", "Count error, %", quality.CALLED_WRONG]
    figures.print_table(results, ["kind", PERCENT, "head"], [*measures, "F1"])
    grid = figures.lines(results, PERCENT, measures, hue="head", col="kind", height=2.1, aspect=1.5)
    for axes in grid.axes[-1]:
        axes.plot([0, 40], [0, 40], "k--", linewidth=0.8)
    figures.save(grid.figure, "wrong_labels")
