"""Few-label problems made from five sets of real images, whose answers are known. docs/quality.md credits them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pu_lightning.data.sources.reading import read_source
from pu_lightning.data.sources.source import Choices
from pu_lightning.data.splits import TRAIN

SETS = ["eurosat", "flowers5", "bloodcells", "caltech101", "cifar10n"]
CROWD_COLUMNS = ["aggre_label", "random_label1", "worse_label"]


@dataclass(frozen=True)
class Photos:
    source: Path
    known_share: float = 1.0  # Of the classes. Each draw picks its own.
    labels_each: float = np.inf
    largest_share: float = 1.0  # Of a class, that may have labels.
    column: str | None = None  # Real labels, in place of simulated ones.

    def arguments(self, _directory: Path, seed: int) -> list[str]:
        args = [f"--data.source={self.source}", f"--seed_everything={seed}"]
        if self.column:
            return [*args, f"--data.label_column={self.column}"]
        train = read_source(str(self.source), Choices(label_column="label"))[TRAIN]
        known = np.random.default_rng(seed).permutation(len(train.classes))[
            : round(self.known_share * len(train.classes))
        ]
        shares = np.minimum(self.labels_each / train.label_counts, self.largest_share).tolist()
        simulate = {
            "classes": {train.classes[k]: [train.classes[k]] for k in sorted(known)},
            "label_frequency": {train.classes[k]: shares[k] for k in known},
        }
        return [*args, "--data.label_column=label", f"--data.simulate={json.dumps(simulate)}"]


def photo_scenarios(root: Path) -> dict[str, Photos]:
    """`root` has a folder for each set, with train.parquet and test.parquet."""
    scenarios = {f"{name} open": Photos(root / name, 0.6, 50, 0.25) for name in SETS}
    scenarios |= {f"{name} scarce": Photos(root / name, 0.6, labels_each=4) for name in SETS}
    scenarios["caltech101 tenth"] = Photos(root / "caltech101", 0.75, largest_share=0.1)
    scenarios |= {f"{name} {each} each": Photos(root / name, labels_each=each) for each in (4, 25) for name in SETS}
    return scenarios | {
        f"cifar10n {name}": Photos(root / "cifar10n", column=name) for name in [*CROWD_COLUMNS, "label"]
    }
