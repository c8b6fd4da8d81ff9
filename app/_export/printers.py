"""Numbers and names as C has them."""

from textwrap import fill
from typing import Any

import numpy as np

from feasym.codegen.routine import Argument
from feasym.codegen.targets import c
from feasym.symbolic.plant import VARIABLES, Plant


def named(name: str, symbols: Any, plant: Plant | None = None) -> Argument:
    """With the units that the plant gives these symbols."""
    units = {v.symbol: v.unit for table in VARIABLES for v in getattr(plant, table)} if plant else {}
    return Argument(name, tuple(map(str, symbols)), units=tuple(units.get(symbol, "") for symbol in symbols))


def braces(values: Any, kind: str = "double") -> str:
    spell: Any = {"double": c.C99.number, "int": str}[kind]
    return "{" + ", ".join(map(spell, np.ravel(values).astype(int if kind == "int" else float).tolist())) + "}"


def table(name: str, values: Any, kind: str = "double") -> str:
    """A flat array of "double" or "int", row by row. C has no empty array, so that is one zero."""
    values = np.ravel(values) if np.size(values) else np.zeros(1)
    words, start = braces(values, kind).split(" "), f"static const {kind} {name}[{len(values)}] ="
    if len(words) < 100:
        return fill(" ".join([start, *words]), 118, subsequent_indent="    ", break_on_hyphens=False) + ";\n"
    return "\n    ".join([start, *(" ".join(words[i : i + 5]) for i in range(0, len(words), 5))]) + ";\n"
