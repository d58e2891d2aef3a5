"""Errors that are the user's to fix."""

import difflib
import sys
import traceback
from collections.abc import Iterable


class UserError(Exception):
    """Names a cause and its fix. Commands print it as one line, without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def suggest(name: str, valid_names: Iterable[str]) -> str:
    names = sorted(set(valid_names))
    nearest = difflib.get_close_matches(name, names) or difflib.get_close_matches(name, names, cutoff=0)
    return f"The nearest are: {', '.join(nearest)}."


def some_of(names: Iterable[str], limit: int = 5) -> str:
    names = list(names)
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def print_error(error: BaseException) -> None:
    """Only a fault of the program's own gets a traceback."""
    if isinstance(error, UserError | OSError):
        print(f"error: {one_line(error)}", file=sys.stderr)
    else:
        traceback.print_exception(error)


def one_line(error: object) -> str:
    return " ".join(str(error).split())
