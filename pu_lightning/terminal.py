"""What the user sees while a command runs."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from pu_lightning.distributed.placement import is_first_rank

_IN_A_LOG = "{desc}: {n:,}/{total:,}{unit}, {rate_noinv_fmt}{postfix}, expected to end {eta:%a %H:%M}"


def say(text: str, stream: TextIO | None = None) -> None:
    if is_first_rank():
        tqdm.write(text.encode(errors="backslashreplace").decode(), stream)
        sys.stdout.flush()


def shown(path: Path) -> str:
    """As one would type it from here."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


class Warnings(list[str]):
    """What a run says at once, and again in its summary."""

    def add(self, warning: str) -> None:
        if warning not in self:
            say(f"Warning: {warning}")
            self.append(warning)


class _LogLines(tqdm):
    """For a log file: a whole line for each update, and none before there is a rate to tell the end by."""

    _told: float = 0

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if self.n > max(self._told, self.initial) and self.format_dict["elapsed"] >= self.delay:
            self._told = self.n
            print(self, file=sys.stderr, flush=True)

    def clear(self, nolock: bool = False) -> None:
        """Lines stay."""


def progress_bar(
    title: str,
    total: int,
    done: int,
    unit: str,
    shown: bool = True,
    delay: float = 1,
    iterable: Iterable | None = None,
) -> tqdm:
    """Stays away from work that ends within `delay` seconds, and updates seldom in a log file."""
    live = sys.stderr.isatty()
    return (tqdm if live else _LogLines)(
        iterable,
        desc=title,
        total=total,
        initial=done,
        unit=f" {unit}",
        disable=not (shown and is_first_rank()),
        delay=delay,
        mininterval=0.2 if live else 15,
        maxinterval=30,
        dynamic_ncols=live,
        leave=live,
        bar_format=None if live else _IN_A_LOG,
    )


def table(header: Sequence[str], rows: Sequence[Sequence[str]], limit: int | None = None) -> str:
    """The first column is aligned left, and the others right."""
    lines = [header, *rows[:limit]]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    text = ["  ".join(["", line[0].ljust(first), *map(str.rjust, line[1:], widths)]).rstrip() for line in lines]
    if limit and len(rows) > limit:
        text.append(f"  ... and {len(rows) - limit:,} more")
    return "\n".join(text)
