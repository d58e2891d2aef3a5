"""Scores a finished run on the validation split of its own source, or on another source."""

from pu_lightning.commands import test
from pu_lightning.data.splits import VALIDATION


def main(args: list[str]) -> None:
    test.main(args, "validate", VALIDATION)
