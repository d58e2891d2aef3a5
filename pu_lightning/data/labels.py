"""What the cells of a label column mean."""

import math
import re

from pu_lightning.data.splits import PILE, split_named


def label_name(cell: object) -> str | None:
    """The class that a cell names, or None if it is blank, null, -1 or "unlabeled"."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    name = re.sub(r"^(-?\d+)\.0$", r"\1", str(cell).strip())  # Blanks turn a column of integers into floats.
    return None if name in ("", "-1") or split_named(name) == PILE else name
