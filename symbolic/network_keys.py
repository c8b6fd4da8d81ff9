"""The arguments of a `Network`, from lists, arrays, sparse matrices and graphs to plain tuples."""

import numbers
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import sympy as sp

from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError, choice, shorten, whole_number
from feasym.symbolic.expressions import expression
from feasym.symbolic.parsing import Scope
from feasym.symbolic.printing import to_value
from feasym.symbolic.variables import as_symbol

MAX_FOLLOWERS = 100_000

Number = Any  # a float, or the text of an expression that only a plant can evaluate


@dataclass(frozen=True)
class Trigger:
    """An event fires when ‖δ(last event) - δ‖ > max(relative ‖δ‖ + amplitude exp(-decay t), floor).

    Left out, `floor` is a thousandth of the network's tolerance, which keeps events from piling up as δ → 0.
    """

    relative: Number = 0.0
    amplitude: Number = 0.0
    decay: Number = 0.0
    floor: Number = None


def read_number(value: Any) -> Number:
    if value is None:
        raise ModelError("this is missing; add it.")
    if isinstance(value, sp.Basic):
        value = to_value(expression(value, Scope.of(symbols_in(value))))
    if isinstance(value, str):
        return value
    if not isinstance(value, float | int | numbers.Real) or not abs(value) <= sys.float_info.max:  # type: ignore[operator]
        raise ModelError(f"got {shorten(value)}, but it must be a finite number or an expression of parameters.")
    return float(value)


def _items(given: Any) -> list[Any]:
    """The entries along the first axis. A lone number is a list of one."""
    if isinstance(given, Mapping | set):
        raise ModelError(f"got {shorten(given)}, but it must be a list.")
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def read_row(given: Any) -> tuple[Number, ...]:
    return tuple(map(read_number, given if isinstance(given, sp.MatrixBase) else _items(given)))


def read_each(given: Any, size: int) -> tuple[Number, ...]:
    if len(row := read_row(given)) != size:
        raise ModelError(f"got {len(row)} values, but there are {size} followers; give one each.")
    return row


def read_starts(given: Any) -> tuple[tuple[Number, ...], ...]:
    if not 1 <= len(rows := _items(given)) <= MAX_FOLLOWERS:
        raise ModelError(f"got {len(rows):,} starting states; give from 1 to {MAX_FOLLOWERS:,}, one a follower.")
    return tuple(map(read_row, rows))


def edges_of(adjacency: Any, size: int) -> Iterable[tuple[int, int, Any]]:
    """The edges (from, to, weight) of a matrix or a NetworkX graph."""
    wrong = f", but there are {size} followers; give it {size} rows of {size}."
    if hasattr(adjacency, "is_directed"):
        if len(adjacency) != size:
            raise ModelError(f"the graph has {len(adjacency)} nodes, but there are {size} followers; give one each.")
        number = {node: index for index, node in enumerate(adjacency, 1)}
        return [(number[j], number[i], a) for j, i, a in adjacency.to_directed().edges(data="weight", default=1)]
    if getattr(adjacency, "shape", (size, size)) != (size, size):
        raise ModelError(f"it has the shape {adjacency.shape}{wrong}")
    if hasattr(adjacency, "tocoo"):
        entries = adjacency.tocoo(copy=True)
        entries.sum_duplicates()
        return zip((entries.col + 1).tolist(), (entries.row + 1).tolist(), entries.data.tolist(), strict=True)
    rows = [_items(row) for row in _items(np.asarray(adjacency) if hasattr(adjacency, "to_numpy") else adjacency)]
    if len(rows) != size or any(len(row) != size for row in rows):
        lengths = " or ".join(map(str, sorted({len(row) for row in rows} or {0})))
        raise ModelError(f"it has {len(rows)} rows of {shorten(lengths)}{wrong}")
    return [(j, i, a) for i, row in enumerate(rows, 1) for j, a in enumerate(row, 1) if a != 0]


def read_edges(given: Any, size: int) -> tuple[tuple[int, int, Number], ...]:
    """In the order of the listeners, and then of the speakers."""
    found: dict[tuple[int, int], Number] = {}
    for edge in map(_items, _items(given)):
        if len(edge) not in (2, 3):
            raise ModelError(f"got {shorten(edge)}, but an edge is [from, to] or [from, to, weight].")
        speaker, listener = (whole_number(end, 1, size) for end in edge[:2])
        if (weight := read_number(edge[2]) if len(edge) == 3 else 1.0) == 0:
            continue
        if speaker == listener:
            raise ModelError(f"follower {speaker} hears itself; remove that edge, which lies on the diagonal.")
        if (listener, speaker) in found:
            raise ModelError(f"the edge from {speaker} to {listener} is given twice; keep one.")
        found[listener, speaker] = weight
    return tuple((speaker, listener, found[listener, speaker]) for listener, speaker in sorted(found))


def read_weights(given: Any, size: int) -> tuple[tuple[str, tuple[Number, ...]], ...]:
    if not isinstance(given, Mapping):
        raise ModelError("it must map parameters of the cost to one value a follower, such as {q: [1, 2, 1]}.")
    return tuple(sorted((as_symbol(key).name, read_each(row, size)) for key, row in given.items()))


def read_trigger(given: Any) -> Trigger | None:
    if given is None:
        return None
    keys = vars(given) if isinstance(given, Trigger) else given
    if not isinstance(keys, Mapping):
        raise ModelError(f"got {shorten(repr(given))}, but it must be a table such as {{ relative = 0.05 }}.")
    known = [field.name for field in fields(Trigger)]
    return Trigger(**{choice(key, known): read_number(value) for key, value in keys.items() if value is not None})
