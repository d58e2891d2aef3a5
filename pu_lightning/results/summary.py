"""`summary.json`: the figures of a run."""

from dataclasses import asdict
from typing import Any

import numpy as np

from pu_lightning.heads import UNLABELED
from pu_lightning.model.classifier import NOTHING_LEARNED
from pu_lightning.recipes.evidence import Evidence
from pu_lightning.results.audit import Audit
from pu_lightning.results.caveats import caveats
from pu_lightning.results.counts import count, spread_over_folds
from pu_lightning.results.learning import learned_nothing
from pu_lightning.results.scores import Scores, compare_with_truth, score_held_out
from pu_lightning.results.suspects import commonest_mix_ups, expected_wrong_labels


def summarise(
    evidence: Evidence,
    split_scores: list[Scores],
    training_classes: np.ndarray | None,
    warnings: list[str],
    random_labels: bool,
) -> dict[str, Any]:
    """The diagnostics are those of the last of `split_scores`, or else of the held-out rows."""
    scores = [score_held_out(evidence), *split_scores]
    metrics = {name: value for each in scores for name, value in each.metrics.items()}
    audit = Audit(evidence)
    summary = {
        "learned_nothing": learned_nothing(evidence),
        "classes": evidence.classes,
        **count(evidence, audit, random_labels),
        "hand_picking": asdict(evidence.picking) if evidence.picking else None,
        "answers": int((evidence.answers["class"][evidence.in_pile] != UNLABELED).sum()),
        "audit": audit.describe() if audit.size else None,
    }
    if audit.is_large_enough:
        metrics["audit/accuracy"] = summary["audit"]["accuracy"]["estimate"]
    if summary["unlabeled_counts"] and training_classes is not None:
        summary["truth"], metrics["count_error"] = compare_with_truth(
            summary["label_frequency"], evidence, training_classes
        )
    label_counts = np.bincount(evidence.labels[evidence.labels >= 0], minlength=len(evidence.known_classes))
    summary |= {
        "labels": dict(zip(evidence.known_classes, label_counts.tolist(), strict=True)),
        "negatives": int(evidence.answers["is_negative"].sum()),
        "wrong_labels": round(expected_wrong_labels(evidence), 1),
        "mix_ups": commonest_mix_ups(evidence),
        "metrics": metrics,
        "diagnostics": scores[-1].diagnostics,
    }
    has_pile = bool(evidence.in_pile.any())
    found = caveats(
        summary, has_pile, spread_over_folds(evidence), evidence.garbage_is_empty, evidence.has_another_verdict
    )
    first = [NOTHING_LEARNED] if summary["learned_nothing"] else []
    return summary | {"warnings": [*first, *warnings, *found]}
