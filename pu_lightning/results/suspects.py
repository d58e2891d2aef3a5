"""Ranks the labeled rows by how likely their label is wrong."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pu_lightning.data.images import Images
from pu_lightning.heads import UNLABELED
from pu_lightning.recipes.evidence import Evidence
from pu_lightning.results.tables import write_table

SUSPECT = 0.3  # The `p_wrong` from which a label is worth a look.
MAX_MIX_UPS, _FEWEST_MIXED_UP = 10, 3


class Suspect(NamedTuple):
    row: int
    given_label: str
    suggested_label: str
    p_wrong: float


def rank_suspects(evidence: Evidence) -> Iterator[Suspect]:
    """Likeliest wrong first."""
    labeled, names = np.flatnonzero(evidence.labels != UNLABELED), evidence.classes
    p_wrong, suggested = evidence.table["p_wrong"], evidence.table["suggested"]
    for at in labeled[np.argsort(-p_wrong[labeled], kind="stable")].tolist():
        row = int(evidence.rows[at])
        yield Suspect(row, names[evidence.labels[at]], names[suggested[at]], round(float(p_wrong[at]), 6))


def expected_wrong_labels(evidence: Evidence) -> float:
    return evidence.table["p_wrong"].sum(dtype=float).item()


def commonest_mix_ups(evidence: Evidence) -> list[dict[str, Any]]:
    """Which class was given which wrong label, with the expected number of images. Rare ones may be chance."""
    is_labeled, num_labels = evidence.labels != UNLABELED, len(evidence.known_classes)
    table = evidence.table[is_labeled]
    pairs, places = np.unique(
        table["suggested"] * np.int64(num_labels) + evidence.labels[is_labeled], return_inverse=True
    )
    images, names = np.bincount(places, table["p_wrong"]), evidence.classes
    return [
        {
            "class": names[pairs[at] // num_labels],
            "label": names[pairs[at] % num_labels],
            "images": round(images[at].item(), 1),
        }
        for at in np.argsort(-images, kind="stable")[:MAX_MIX_UPS]
        if images[at] >= _FEWEST_MIXED_UP
    ]


def write_suspects(path: Path, evidence: Evidence, images: Images) -> None:
    lines = ([*images.ids([row]), *verdict] for row, *verdict in rank_suspects(evidence))
    write_table(path, ["id", "given_label", "suggested_label", "p_wrong"], lines)
