"""What a name in a kernel may stand for, beside a scalar or a tuple, and the names that C leaves free."""

import re
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from feasym.codegen.transpile.scalars import BOOL, FLOAT, INT, LIBM, TYPES, Kind, require

_KEYWORDS = """auto bool case char const default do double enum extern false float goto inline int int64_t long
register restrict short signed sizeof static struct switch true typedef union unsigned void volatile"""
RESERVED = frozenset(
    [*_KEYWORDS.split(), *LIBM, "floor", "ceil", "isnan", "isinf", "isfinite", "NAN", "INFINITY", "stack"]
)


@dataclass(eq=False)
class Storage:
    """The memory of one array. A parameter of the C function has no `contents`."""

    name: str
    dtype: np.dtype[Any]
    contents: Any = None

    @property
    def kind(self) -> Kind:
        require(self.dtype.kind in "biuf" and self.dtype.name not in ("uint64", "float16"), f"{self.dtype}")
        rank = {"b": BOOL, "f": FLOAT}.get(self.dtype.kind, INT)
        return Kind(rank, rank != BOOL and self.dtype.itemsize < 8, self.dtype.kind in "if")

    @property
    def element(self) -> str:
        if self.kind.narrow:
            return "float" if self.kind.rank == FLOAT else f"{self.dtype.name}_t"
        return TYPES[self.kind.rank]


@dataclass(frozen=True)
class Array:
    """All of a storage or a row of it, in C order. Two are equal if the same C serves for both."""

    storage: Storage
    shape: tuple[int, ...]
    text: str = field(compare=False)


@dataclass(frozen=True)
class Known:
    """What is settled while printing, and has no place in the C: a NamedTuple, a module, a function or a graph."""

    content: Any = field(compare=False)
    identity: int
    name: str = field(compare=False)


NONE = Known(None, id(None), "")


def fresh(name: str, taken: set[str]) -> str:
    """Take this name, or else the first free one with a number after it."""
    name = next(n for k in count(1) if (n := f"{name}_{k}" if k > 1 else name) not in taken)
    taken.add(name)
    return name


def words(text: str) -> list[str]:
    return re.findall(r"\b[A-Za-z_]\w*", text)
