"""Writes p(y | x) for new images to a CSV file."""

import argparse
import json
import math
import shutil
import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pu_lightning import ranks
from pu_lightning.commands.output import Output
from pu_lightning.data.decoding import decode_all
from pu_lightning.data.images import Images, SomeImages
from pu_lightning.data.keys import stamps_or_keys
from pu_lightning.data.parallel import default_workers, in_chunks
from pu_lightning.data.parts import BATCHES_PER_PART, Arrays, from_bytes, remembered
from pu_lightning.data.sources.reading import read_images
from pu_lightning.data.sources.source import Choices
from pu_lightning.distributed.launcher import on_every_rank
from pu_lightning.errors import require, some_of
from pu_lightning.model.classifier import NOTHING_LEARNED, Classifier, best_device
from pu_lightning.recipes.evidence import num_likeliest
from pu_lightning.results.tables import PredictionColumns, as_text, csv_bytes, holds_only_predictions
from pu_lightning.storage import digest
from pu_lightning.terminal import progress_bar


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m pu_lightning predict", description=__doc__)
    parser.add_argument("model", help="a run directory, or its model/ folder")
    parser.add_argument("images", help="an image, a folder of them, or any source that `fit` takes")
    parser.add_argument("--output", type=Path, required=True, help="the CSV file to write")
    parser.add_argument("--image_column", help="the column of images or embeddings, if a table has several")
    parser.add_argument("--id_column", help="the column of ids, in a table")
    parser.add_argument("--devices", type=int, default=1, help="how many GPUs of this machine share the work")
    options = parser.parse_args(args)
    output = Output(options.output, "predict", holds_only_predictions)
    choices = Choices(None, options.image_column, None, options.id_column)
    on_every_rank(partial(_predict, options.model, options.images, choices, output), devices=options.devices)


def _predict(model: str, source: str, choices: Choices, output: Output) -> None:
    classifier = Classifier.load(model).to(best_device())
    if classifier.learned_nothing:
        output.say(NOTHING_LEARNED)
    images, notes = read_images(source, choices)
    for note in notes:
        output.say(note)
    parts_dir = None if output.is_stream else output.path.with_name(f".{output.path.name}.parts")
    skipped: list[str] = []
    started = time.monotonic()
    with output.open() if ranks.rank() == 0 else nullcontext() as file:
        if file:
            file.write(csv_bytes([["id", *PredictionColumns(classifier.classes).header]]))
        for part in _all_parts(classifier, images, parts_dir):
            assert file is not None
            file.write(part["lines"].tobytes())
            skipped += json.loads(part["skipped"].tobytes())
        require(
            len(skipped) < len(images),
            f"Cannot read {some_of(skipped)}. Give files like those that the run was trained on.",
        )
    if file and parts_dir:
        shutil.rmtree(parts_dir, ignore_errors=True)
    speed = len(images) / (time.monotonic() - started)
    for image in skipped:
        output.say(f"Skipped {image}")
    output.say(f"Wrote {len(images) - len(skipped):,} predictions to {output.path} ({speed:,.0f} images/s)")


def _all_parts(classifier: Classifier, images: Images, parts_dir: Path | None) -> Iterator[Arrays]:
    """In each round, every rank predicts a stretch of whole batches. Only the first rank gets them."""
    batch, world = classifier.preprocessing.rows_per_batch, ranks.world_size()
    rounds = in_chunks(np.arange(len(images)), BATCHES_PER_PART * batch * world)
    folder = parts_dir / classifier.fingerprint() if parts_dir and len(rounds) > 1 else None
    sizes = [math.ceil(len(rows) / batch / world) * batch for rows in rounds]
    own_parts = [rows[ranks.rank() * size :][:size] for rows, size in zip(rounds, sizes, strict=True)]
    with progress_bar("Predicting", sum(map(len, own_parts)), 0, "images") as bar:
        for rows in own_parts:
            done, path = bar.n, None
            if folder and len(rows):
                path = folder / f"{digest(*images.ids(rows.tolist()), stamps_or_keys(images, rows))}.npz"
            part = remembered(path, partial(_predict_part, classifier, SomeImages(images, rows), bar))
            bar.update(done + len(rows) - bar.n)
            yield from ranks.to_first(part)


def _predict_part(classifier: Classifier, images: Images, bar: tqdm) -> Arrays:
    table, written, skipped = PredictionColumns(classifier.classes), [], []
    for rows, pixels, _, unreadable in decode_all(images, classifier.preprocessing, default_workers()):
        top = classifier.infer(pixels).softmax(dim=1).topk(num_likeliest(len(classifier.classes)))
        columns = table.columns(top.indices.cpu().numpy(), top.values.cpu().numpy())
        lines = zip(rows, map(as_text, images.ids(rows)), *columns, strict=True)
        written.append(csv_bytes(line for row, *line in lines if row not in unreadable))
        skipped += [f"{images.ids([row])[0]} ({reason})" for row, reason in unreadable.items()]
        bar.update(len(rows))
    return {"lines": from_bytes(b"".join(written)), "skipped": from_bytes(json.dumps(skipped).encode())}
