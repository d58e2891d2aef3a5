"""Notices when the data is no longer what a run was made from."""

from pu_lightning.data.cache import Cache
from pu_lightning.data.images import ids_in_chunks
from pu_lightning.data.splits import Split
from pu_lightning.data.truth import Truth
from pu_lightning.errors import require
from pu_lightning.heads import UNLABELED
from pu_lightning.run.directory import RunDirectory
from pu_lightning.storage import digest


def fingerprints(train: Split, truth: Truth, cache: Cache) -> dict[str, str]:
    """For a run's record. None depends on where the source is."""
    scored = [
        digest(name, cache.keys(split.images), split.labels, *split.classes) for name, split in truth.splits.items()
    ]
    is_answered = (train.answers["class"] != UNLABELED).any()
    return {
        "answers": digest(train.answers.tobytes()) if is_answered else "",
        "data": digest(*map("\0".join, ids_in_chunks(train.images)), train.labels, *train.classes),
        "images": digest(cache.keys(train.images)),
        "scored": digest(*scored, "" if truth.training_classes is None else truth.training_classes),
    }


def require_the_same_data(run: RunDirectory, train: Split, truth: Truth, cache: Cache) -> None:
    record = run.record()  # In format 1, it knew the images by their names alone.
    record.setdefault("answers", "")
    changed = {name for name, value in fingerprints(train, truth, cache).items() if record.get(name, value) != value}
    what = "answers or labels" if "answers" in changed and "images" not in changed else "images or labels"
    require(
        changed <= {"scored"},
        f"The {what} have changed since {run.path} started. Undo that, or choose another --run_dir.",
    )
    require(
        not (changed and run.summary.exists()),
        f"The test or validation images or labels have changed since {run.path} was scored. "
        "Score it again with the `test` command, or choose another --run_dir.",
    )
