"""Lays a run's pile out in a folder per class."""

import io
import re
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from pu_lightning.data.parallel import in_chunks
from pu_lightning.data.sources.files import IMAGE_SUFFIXES
from pu_lightning.errors import require
from pu_lightning.model.classifier import Classifier
from pu_lightning.model.pictures import RawImage
from pu_lightning.model.preprocessing import Preprocessing
from pu_lightning.run.finished import FinishedRun
from pu_lightning.terminal import progress_bar

DOUBTFUL = "(doubtful)"
USUAL_CONFIDENCE = 0.8
_LONGEST_NAME = 200  # In bytes. File systems take 255.
_ROWS_AT_ONCE, _LARGEST_SIDE = 64, 2**16


def check_sorting(output: Path, confidence: float) -> None:
    """What can be refused before any image is read."""
    require(0 <= confidence <= 1, "--confidence must be from 0 to 1.")
    is_free = not output.exists() or (output.is_dir() and not any(output.iterdir()))
    require(is_free, f"{output} exists, and is no empty folder. Give --output another name.")


def sort(run: FinishedRun, output: Path, copy: bool, confidence: float) -> dict[str, int]:
    """Returns the number of images in each folder. `output` appears only once it is whole."""
    pile, images, output = run.pile, run.split.images, output.resolve()
    preprocessing = Classifier.load(run.run.path).preprocessing
    require(len(pile), f"{run.run.path} has no unlabeled images to sort.")
    require(not preprocessing.embedding_width, "Embeddings have no images to sort. Use best_guess in predictions.csv.")
    for source in filter(None, (run.settings.data.source, run.settings.data.unlabeled)):
        is_inside = Path(source).is_dir() and output.is_relative_to(Path(source).resolve())
        require(not is_inside, f"{output} would become a part of {source}. Give --output a folder outside it.")

    taken = {DOUBTFUL}
    folders = [_unused(_file_name(name), "", taken) for name in run.summary["classes"]]
    sizes: Counter[str] = Counter()
    output.parent.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent) as scratch,
        progress_bar("Sorting", len(pile), 0, "images") as bar,
    ):
        for places in in_chunks(np.arange(len(pile)), _ROWS_AT_ONCE):
            rows = pile["row"][places].tolist()
            for id, raw, guess in zip(images.ids(rows), images.read(rows), pile[places], strict=True):
                folder = f"{DOUBTFUL}/" * bool(guess["confidence"] < confidence) + folders[guess["guess"]]
                content, name = _as_file(raw, id, preprocessing)
                _place(content, Path(scratch, "sorted", _unused(f"{folder}/{name.stem}", name.suffix, taken)), copy)
                sizes[folder] += 1
            bar.update(len(places))
        Path(scratch, "sorted").rename(output)
    return dict(sizes)


def _as_file(raw: RawImage, id: str, preprocessing: Preprocessing) -> tuple[Path | bytes, PurePosixPath]:
    """A file or its content, and a name with the right ending."""
    name = PurePosixPath(_file_name(id.removeprefix("unlabeled:").rpartition("/")[2]))
    if isinstance(raw, str | Path):
        return Path(raw).absolute(), PurePosixPath(_file_name(Path(raw).name))
    if not isinstance(raw, bytes):
        preprocessing.show(raw, _LARGEST_SIDE).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue(), name if name.suffix == ".png" else PurePosixPath(f"{name}.png")
    if name.suffix.lower() not in IMAGE_SUFFIXES:
        with suppress(OSError, Image.DecompressionBombError):
            name = PurePosixPath(f"{name}.{str(Image.open(io.BytesIO(raw)).format).lower()}")
    return raw, name


def _place(content: Path | bytes, path: Path, copy: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif copy:
        shutil.copy2(content, path)
    else:
        path.symlink_to(content)


def _file_name(text: str) -> str:
    """One that is neither hidden nor a path."""
    name = re.sub(r"^\.|[/\0]", "_", text) or "_"
    return name.encode(errors="replace")[-_LONGEST_NAME:].decode(errors="ignore")


def _unused(stem: str, ending: str, taken: set[str]) -> str:
    """Also on a file system that ignores case."""
    name = stem + ending
    if name.casefold() in taken:
        return _unused(f"{stem}-{len(taken)}", ending, taken)
    taken.add(name.casefold())
    return name
