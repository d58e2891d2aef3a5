"""When a result cannot be trusted, and why."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pu_lightning.errors import some_of
from pu_lightning.heads import OTHER
from pu_lightning.results.audit import FEWEST_AUDITED

FEW_LABELS = 20
NEARLY_ALL_LABELED = 0.9
NEARLY_NONE_LABELED = 2e-4
FOLDS_DISAGREE = 0.08


def caveats(
    summary: dict[str, Any],
    has_pile: bool,
    fold_spread: np.ndarray,
    garbage_is_empty: bool,
    garbage_is_doubtful: bool = False,
) -> Iterator[str]:
    classes = np.array(list(summary["labels"]), dtype=object)
    if scarce := some_of(classes[np.array(list(summary["labels"].values())) < FEW_LABELS]):
        yield f"Under {FEW_LABELS} labels for {scarce}: too few to trust the results for them. Label more."
    if not has_pile:
        return
    yield from _about_the_audit(summary["audit"])
    if summary["intervals_rest_on"] == "audit":
        return
    if summary["hand_picking"] and summary["hand_picking"]["noticed"]:
        yield _about_picking(summary["hand_picking"])
    if summary["label_frequency"] is None:
        if OTHER in summary["classes"]:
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
    if unsure := some_of(classes[fold_spread > FOLDS_DISAGREE]):
        yield f"The folds disagree about the count of {unsure}: it hangs on a few labels. Label more."
    if garbage_is_empty:
        yield (
            f"The labels show no clear sign of images outside the known classes, so nothing is called {OTHER}. "
            "If you know of some, pass --model.garbage true."
        )
    elif garbage_is_doubtful:
        yield (
            f"The labels only just show that there are images outside the known classes, so all of {OTHER} may be "
            "a mistake. Label more, or pass --model.garbage true or false if you know."
        )


def _about_picking(signs: dict[str, Any]) -> str:
    if signs["neighbours_called_other"] is None:
        return (
            "The labeled images look hand-picked: a class took in many images unlike its labels. "
            "The classes were redrawn along the pile's clusters, which is rough. An audit corrects this."
        )
    done = (
        "Each class was grown back to its cluster, which is rough." if signs["classes_regrown"] else "Counts run low."
    )
    return (
        f"The labeled images look hand-picked: of the images most like them, {signs['neighbours_called_other']:.0%} "
        f"passed for {OTHER}, and {signs['neighbours_in_other_classes']:.0%} for another class. {done} "
        "An audit corrects this. If every image is of one of your classes, pass --model.garbage false."
    )


def _about_the_audit(audit: dict[str, Any] | None) -> Iterator[str]:
    if audit is None:
        return
    if audit["images"] < FEWEST_AUDITED:
        yield f"An audit needs {FEWEST_AUDITED} answers to check the counts, and this one has {audit['images']}."
        return
    if audit["skipped"]:
        yield f"The audit skipped {audit['skipped']:,} images, which widens the intervals. Answer those too."
    if audit["not_covered"]:
        yield (
            f"The audit does not speak for about {audit['not_covered']:,} images, as the pile has grown or rows were "
            "deleted from its file. That widens the intervals, until a new audit."
        )
