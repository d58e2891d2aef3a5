"""The cell that travels with each question of a review. It starts with a letter, so spreadsheets leave it alone."""

import re
from typing import NamedTuple, Self

from pu_lightning.errors import UserError

# The format, the image's key and, for an audit, the fields of its `Draw`.
_TICKET = re.compile(r"v1-([0-9a-f]{16})(?:-([0-9a-f]+)-([1-9]\d*)-([1-9]\d*)-([1-9]\d*))?")


class Draw(NamedTuple):
    """How an image came into an audit."""

    audit: str
    place: int  # From 1.
    one_in: int  # Its chance at each draw.
    pile: int  # How many images the pile had then.


class Ticket(NamedTuple):
    key: int  # Of the image's content, so that an answer outlives renaming.
    draw: Draw | None = None

    def __str__(self) -> str:
        return "-".join(["v1", f"{self.key:016x}", *map(str, self.draw or ())])

    @classmethod
    def parse(cls, cell: object, where: str) -> Self:
        if not (match := _TICKET.fullmatch(str(cell).strip().lower())):
            raise UserError(f"{where}: the ticket '{cell}' is damaged, or from a newer release. Restore it.")
        key, audit, *numbers = match.groups()
        return cls(int(key, 16), Draw(audit, *map(int, numbers)) if audit else None)
