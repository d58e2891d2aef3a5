"""Does the benefit carry to many classes?"""

import json

import numpy as np

from benchmarks import quality, rivals
from benchmarks.questions import figures
from benchmarks.questions.study import Study

EQUAL, MOST, LEAST = 0.05, 0.2, 0.005  # Label frequencies.


def measure(args: list[str], garbage: bool, frequencies: str, classes: int) -> list[dict]:
    """The first few classes are known. The others are garbage, or are dropped."""
    known = [str(label) for label in range(classes)]
    shares = [EQUAL] * classes if frequencies == "equal" else np.geomspace(MOST, LEAST, classes).tolist()
    simulate = {
        "classes": {name: [name] for name in known},
        "label_frequency": dict(zip(known, shares, strict=True)),
        "only": None if garbage else known,
    }
    args = [*args, f"--data.simulate={json.dumps(simulate)}", f"--model.garbage={json.dumps(garbage)}"]
    methods = [quality.ours, *([rivals.elkan_noto] if garbage else [rivals.labeled_only, rivals.standard_head])]
    scores = quality.compare([*methods, rivals.all_labels], args)
    return [{"method": "floor" if title == quality.OURS else title, **row} for title, row in scores.items()]


def answer(study: Study) -> None:
    axes = {"garbage": [True, False], "frequencies": ["equal", "unequal"], "classes": [3, 6, 9]}
    results = study.sweep("many_classes", measure, **axes)
    results["problem"] = results.garbage.map({True: "garbage", False: "no garbage"}) + ", " + results.frequencies + " c"
    measures = ["Accuracy", "ECE", "Count error, %"]
    figures.print_table(results, ["problem", "classes", "method"], measures)
    grid = figures.lines(results, "classes", measures, hue="method", col="problem", aspect=1.05).set(
        xticks=axes["classes"]
    )
    figures.save(grid.figure, "many_classes")
