"""What the targets print: a program with named arguments and a shaped result."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from feasym.codegen.program import Program

Floats = NDArray[np.float64]
# Takes one array a routine's argument, with a row a point, and gives the results with a row a point.
Rows = Callable[[list[Floats]], Floats]


@dataclass(frozen=True)
class Argument:
    """`name` is an identifier of ours. `entries` are the user's names, and never code. A scalar has no axis."""

    name: str
    entries: tuple[str, ...]
    scalar: bool = False
    default: tuple[float, ...] | None = None
    units: tuple[str, ...] = ()

    @property
    def captions(self) -> list[str]:
        """Each entry with its unit, as text for a comment."""
        return [harmless(f"{e} [{unit}]" if unit else e) for e, unit in zip_longest(self.entries, self.units)]

    @property
    def size(self) -> int | None:
        return None if self.scalar else len(self.entries)


@dataclass(frozen=True)
class Routine:
    """The program's results fill `shape` row by row."""

    name: str
    summary: str
    arguments: tuple[Argument, ...]
    shape: tuple[int, ...]
    program: Program


def harmless(text: str) -> str:
    """One line that can neither end a comment or a string of C or Python, nor start an escape or a trigraph."""
    line = "".join(c if c.isprintable() else " " for c in text).replace("\\", "").replace('"', "'")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line)
