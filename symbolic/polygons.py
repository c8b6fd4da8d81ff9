"""A polygon to keep out of, as half-planes joined by `and` and `or`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from feasym.symbolic.algebra import exact
from feasym.symbolic.errors import ModelError

MAX_VERTICES = 200


def outside(point: Sequence[sp.Expr], vertices: Sequence[Sequence[sp.Expr]], number: Callable[[sp.Expr], float]) -> Any:
    """That `point` is not strictly inside a simple polygon. Each edge appears once, so no seam is left open.

    The boundary is split at its extreme vertices, after Dobkin, Guibas, Hershberger and Snoeyink (1988).
    """
    if len(point) != 2 or any(len(vertex) != 2 for vertex in vertices):
        raise ModelError("a polygon needs a point of two coordinates, and vertices that are pairs.")
    ring = [
        tuple(v)
        for v, following in zip(vertices, [*vertices[1:], *vertices[:1]], strict=True)
        if tuple(v) != tuple(following)
    ]
    if not 3 <= len(ring) <= MAX_VERTICES:
        raise ModelError(f"the polygon has {len(ring)} vertices; give from 3 to {MAX_VERTICES}.")
    corners = np.array([complex(number(x), number(y)) for x, y in ring])
    if _crosses_itself(corners):
        raise ModelError("the polygon's edges cross or overlap; list its vertices in order round the outline.")
    if _cross(corners, np.roll(corners, -1)).sum() < 0:
        ring, corners = ring[::-1], corners[::-1]
    count, edges = len(ring), np.roll(corners, -1) - corners

    def chain(first: int, last: int) -> Any:
        """The outer side of edges `first` to `last`, with the two end edges carried on for ever."""
        if first == last:
            (x0, y0), (x1, y1) = ring[first % count], ring[(first + 1) % count]
            length = exact(float(f"{abs(edges[first % count]):.3g}"))
            return sp.Le(((x1 - x0) * (point[1] - y0) - (y1 - y0) * (point[0] - x0)) / length, 0, evaluate=False)
        back, on = (edge / abs(edge) for edge in (-edges[first % count], edges[last % count]))
        inner = np.arange(first + 1, last + 1)
        direction = -(back + on) if abs(back + on) > 1e-9 else 1j * on
        height = (corners[inner % count] * np.conj(direction * np.exp(1e-7j))).real
        if abs(back + on) <= 1e-9:  # the ends are opposite: take the side that the chain bulges to
            height = np.abs(height - height[0])
        split = int(inner[np.argmax(height)])
        convex = _cross(edges[(split - 1) % count], edges[split % count]) >= 0
        return (sp.Or if convex else sp.And)(chain(first, split - 1), chain(split, last), evaluate=False)

    order = np.lexsort((corners.imag, corners.real))
    left, right = sorted((int(order[0]), int(order[-1])))
    return sp.Or(chain(left, right - 1), chain(right, left + count - 1), evaluate=False)


def _cross(a: Any, b: Any) -> Any:
    return (np.conj(a) * b).imag


def _crosses_itself(corners: Any) -> bool:
    start, edge = corners[:, None], (np.roll(corners, -1) - corners)[:, None]
    sides = _cross(edge, start.T - start) * _cross(edge, (start + edge).T - start)
    return bool(
        (np.maximum(sides, sides.T) < -1e-12 * np.abs(edge * edge.T) ** 2).any()
        or _cross(corners, np.roll(corners, -1)).sum() == 0
    )
