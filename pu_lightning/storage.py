"""Writes that survive a crash, and the versioned JSON files that describe what is stored."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pu_lightning.errors import UserError, require

FORMAT_VERSION = 5
RUN_MARKER = "pu_lightning.json"  # The file by which a run directory is known.


@contextmanager
def atomic_write(path: Path, contested: bool = False) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` only once all of it is on disk.

    If other processes may write the same path at the same time, it is `contested`.
    """
    # A fixed name lets the next attempt write over what a killed one left.
    suffix = f"{secrets.token_hex(8)}.partial" if contested else "partial"
    partial = path.with_name(f".{path.name}.{suffix}")  # Beside the target: a rename across file systems is a copy.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("wb")
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Free space or fix access, then run again.") from error


def write_text(path: Path, text: str, contested: bool = False) -> None:
    with atomic_write(path, contested) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, content: dict[str, Any], contested: bool = False) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, ensure_ascii=False)
    write_text(path, text + "\n", contested)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    check_version(content, path)
    return content


def check_version(content: dict[str, Any], name: object) -> None:
    is_ours = isinstance(content, dict) and isinstance(content.get("format_version"), int)
    require(is_ours, f"{name} was not written by pu_lightning. Check the path.")
    require(content["format_version"] <= FORMAT_VERSION, f"{name} is from a newer release. Upgrade pu_lightning.")


def digest(*parts: Any) -> str:
    """A short, stable name for strings and contiguous arrays."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part.encode(errors="surrogateescape") if isinstance(part, str) else part)
        hasher.update(b"\0")
    return hasher.hexdigest()[:16]
