"""Multilinear interpolation on a rectilinear grid, for use inside compiled loops."""

import math
from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.jit import jit, lean
from feasym.solvers.core.arrays import Floats, Ints, Mask


class Mesh(NamedTuple):
    """One row of `nodes` a state; a periodic one ends with its first node, a period on. `periods` are 0 elsewhere."""

    nodes: Floats
    counts: Ints
    strides: Ints
    periods: Floats
    densities: Floats  # cells a unit at the middle of each axis, from which a search starts

    @classmethod
    def of(cls, axes: tuple[Floats, ...], periods: Floats) -> Mesh:
        counts = np.array([len(axis) for axis in axes], np.int64)
        nodes = np.zeros((len(axes), counts.max() + 1))
        for row, axis, period in zip(nodes, axes, periods, strict=True):
            row[: len(axis) + 1] = np.append(axis, axis[0] + period)
        cells = [np.diff(axis)[(len(axis) - 1) // 2 :][:2].max() if len(axis) > 1 else 1.0 for axis in axes]
        strides = np.append(np.cumprod(counts[:0:-1])[::-1], 1).astype(np.int64)
        return cls(nodes, counts, strides, np.array(periods, float), 1 / np.array(cells))


@lean
def locate(mesh: Mesh, axis: int, value: float) -> int:
    """The cell that holds a value on the grid; at a node, the one that starts there if there is one."""
    count = mesh.counts[axis]
    last = count - 1 if mesh.periods[axis] > 0 else count - 2
    guess = (count >> 1) + (value - mesh.nodes[axis, count >> 1]) * mesh.densities[axis]
    cell = int(min(max(guess, 0.0), last))
    while value < mesh.nodes[axis, cell]:
        cell -= 1
    while cell < last and value >= mesh.nodes[axis, cell + 1]:
        cell += 1
    return cell


@lean
def find_corners(mesh: Mesh, x: Floats, corners: Ints, weights: Floats) -> tuple[int, bool]:
    """Fill in the flat indices, lowest first, and the weights of the cell around a finite `x`.

    Gives their number, and whether `x` is on the grid; if not, they are those of the nearest point that is.
    """
    size, inside = 1, True
    corners[0], weights[0] = 0, 1.0
    for axis in range(len(mesh.counts)):
        count, period, value = mesh.counts[axis], mesh.periods[axis], x[axis]
        if count == 1:
            continue
        last = count - 1 if period > 0 else count - 2
        low, high = mesh.nodes[axis, 0], mesh.nodes[axis, last + 1]
        if value < low or value > high:
            if period > 0:
                value -= period * np.floor((value - low) / period)
            else:
                inside = False
            value = min(max(value, low), high)
        cell = locate(mesh, axis, value)
        share = (value - mesh.nodes[axis, cell]) / (mesh.nodes[axis, cell + 1] - mesh.nodes[axis, cell])
        below = cell * mesh.strides[axis]
        above = 0 if cell == count - 1 else below + mesh.strides[axis]
        for corner in range(size):
            corners[size + corner], weights[size + corner] = corners[corner] + above, weights[corner] * share
            corners[corner] += below
            weights[corner] -= weights[size + corner]
        size *= 2
    return size, inside


@jit
def interpolate(mesh: Mesh, table: Any, points: Floats, found: Floats, inside: Mask) -> None:
    """The flat `table` at each row of `points`; NaN at a point that is not finite."""
    corners, weights = np.empty(1 << len(mesh.counts), np.int64), np.empty(1 << len(mesh.counts))
    for index in range(len(points)):
        total = 0.0
        for axis in range(points.shape[1]):
            total += 0.0 * points[index, axis]
        inside[index] = False
        if not math.isnan(total):
            size, inside[index] = find_corners(mesh, points[index], corners, weights)
            for corner in range(size):
                total += weights[corner] * table[corners[corner]]
        found[index] = total
