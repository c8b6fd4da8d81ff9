"""The two errors that feasym raises, and the pieces that their messages share."""

import difflib
import math
import numbers
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class ModelError(ValueError):
    """Bad input. The message names the key or symbol and the remedy."""


class SolverError(RuntimeError):
    """A solver did not reach a usable answer. `diagnostics` holds what it had found."""

    def __init__(self, message: str, diagnostics: Any = None) -> None:
        super().__init__(message)
        self.diagnostics = diagnostics


@contextmanager
def located(place: str, separator: str = ": ") -> Iterator[None]:
    """Put `place` before the message of a `ModelError` raised inside."""
    try:
        yield
    except ModelError as error:
        message = str(error)
        joint = ", " if message.startswith("[") else separator
        raise ModelError(f"{visible(place)}{joint}{message}") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause that offers the nearest known word, or nothing."""
    folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold()[:100], folded, n=1)
    return f' (did you mean "{folded[nearest[0]]}"?)' if nearest else ""


def visible(text: str) -> str:
    """`text` with its control characters spelt out, so that a terminal shows them and does not obey them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def shorten(value: object, width: int = 60) -> str:
    """A value as it can be quoted in a one-line message."""
    text = visible(" ".join(str(value).split()))
    return text if len(text) <= width else text[: width - 3] + "..."


def choice(value: object, options: Iterable[str]) -> str:
    """The option that `value` spells, in any letter case."""
    options = tuple(options)
    word = str(value).strip().casefold()
    if word not in options:
        listed = ", ".join(f'"{option}"' for option in options)
        raise ModelError(f'"{shorten(value)}" is not one of {listed}.')
    return word


def whole_number(value: object, least: int, most: int) -> int:
    """`value` as an integer in a range."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = math.inf if isinstance(value, int) and abs(value) > 1e308 else float(value)
        if number.is_integer() and least <= number <= most:
            return int(number)
        value = f"{number:.12g}"
    raise ModelError(f"got {shorten(value)}, but it must be a whole number from {least} to {most:,}.")
