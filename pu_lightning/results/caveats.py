"""When a result cannot be trusted, and why."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pu_lightning.errors import some_of
from pu_lightning.heads import OTHER, UNLABELED, Head

FEW_LABELS = 20
NEARLY_ALL_LABELED = 0.9
NEARLY_NONE_LABELED = 2e-4
FOLDS_DISAGREE = 0.08


def caveats(
    summary: dict[str, Any], head: Head, outcome_counts: np.ndarray, fold_spread: np.ndarray | None, closed: bool
) -> Iterator[str]:
    classes, has_pile = np.array(summary["classes"][: head.num_labels], dtype=object), outcome_counts[UNLABELED] > 0
    if scarce := some_of(classes[outcome_counts[:UNLABELED] < FEW_LABELS]):
        yield f"Under {FEW_LABELS} labels for {scarce}: too few to trust the results for them. Label more."
    if not has_pile:
        return
    if not head.models_labeling:
        if head.garbage:
            yield f"This head takes every unlabeled image for {OTHER}. The modified head does not."
        return
    frequency = np.array(list(summary["label_frequency"].values()))
    if full := some_of(classes[frequency > NEARLY_ALL_LABELED]):
        yield (
            f"The label frequency of {full} is near its bound of 1. Either few are left in the pile, "
            "or the labeled ones look unlike the rest and the count is too low."
        )
    if empty := some_of(classes[frequency < NEARLY_NONE_LABELED]):
        yield f"The label frequency of {empty} is near its bound of 0, so the count may be far too high. Label more."
    if fold_spread is not None and (unsure := some_of(classes[fold_spread[: len(classes)] > FOLDS_DISAGREE])):
        yield f"The folds disagree about the count of {unsure}: it hangs on a few labels. Label more."
    if closed:
        yield (
            f"The labels show no clear sign of images outside the known classes, so nothing is called {OTHER}. "
            "If you know of some, pass --model.garbage true."
        )
