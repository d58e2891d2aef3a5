"""The page on which a review is answered with the keyboard. It needs no server."""

from pathlib import Path

from PIL import Image

from pu_lightning.results.pages import data_uri, render
from pu_lightning.results.review.questions import HEADER
from pu_lightning.results.tables import as_text
from pu_lightning.storage import digest, write_text

PICTURE_SIDE = 640
_MARK = b'<meta name="generator" content="pu_lightning review">'


def write_page(
    path: Path, table: Path, lines: list[list[str]], pictures: list[Image.Image | None], choices: list[str]
) -> None:
    """`lines` are those of the `table`, which the page saves with its answers filled in."""
    review = {
        "name": digest(*(line[-1] for line in lines), *choices),
        "file": table.name,
        "header": HEADER,
        "choices": [{"name": name, "cell": as_text(name)} for name in choices],
        "questions": [
            {
                **dict(zip(HEADER, line, strict=True)),
                "cells": [*map(as_text, line)],
                "picture": picture and data_uri(picture),
            }
            for line, picture in zip(lines, pictures, strict=True)
        ],
    }
    write_text(path, render("review/page.html", review=review))


def is_a_review_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(500)
