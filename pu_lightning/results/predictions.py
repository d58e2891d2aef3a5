"""`predictions.csv`: a line for each training image."""

from pathlib import Path

import numpy as np

from pu_lightning.data.images import Images
from pu_lightning.data.parallel import in_chunks
from pu_lightning.heads import OTHER, UNLABELED
from pu_lightning.recipes.evidence import Evidence
from pu_lightning.results.tables import PredictionColumns, as_text, csv_bytes
from pu_lightning.storage import atomic_write

_LINES_AT_ONCE = 4096


def write_predictions(path: Path, evidence: Evidence, images: Images) -> None:
    layout = PredictionColumns(evidence.classes)
    names = np.array([*map(as_text, evidence.known_classes), OTHER, ""], dtype=object)  # The last is for UNLABELED.
    answers = evidence.answers["class"]
    given = np.where(evidence.answers["is_negative"], answers, evidence.labels)
    last = {"answer": answers} if (answers != UNLABELED).any() else {}
    with atomic_write(path) as file:
        file.write(csv_bytes([["id", "given_label", *layout.header, "best_guess", "best_guess_p", *last]]))
        for places in in_chunks(np.arange(len(evidence.rows)), _LINES_AT_ONCE):
            table = evidence.table[places]
            columns = [
                map(as_text, images.ids(evidence.rows[places].tolist())),
                names[given[places]],
                *layout.columns(table["likeliest"], table["probabilities"]),
                *layout.named(table["best_guess"], table["best_guess_p"]),
                *(names[column[places]] for column in last.values()),
            ]
            file.write(csv_bytes(zip(*columns, strict=True)))
