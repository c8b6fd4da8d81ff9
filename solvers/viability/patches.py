"""A multilinear table on a box. Its extremes, also less a plane, lie where the faces and the grid's lines meet."""

from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.jit import lean, part
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.interpolation import Mesh, locate

LOW, HIGH, _GRADIENT = range(3)
_FIRST, _SIZE, _PLACE = range(3)


class Patch(NamedTuple):
    """box: its two ends, and a gradient. nodes: the first round it along each axis, their number, and a counter."""

    box: Floats
    nodes: Ints
    values: Floats

    @classmethod
    def of(cls, n: int) -> Patch:
        return cls(np.zeros((3, n)), np.zeros((3, n), np.int64), np.zeros(min(6**n, 2048)))


@lean
def _node(mesh: Mesh, axis: int, index: int) -> float:
    """An index past the last node of a periodic axis is a turn further on."""
    count = mesh.counts[axis]
    return mesh.nodes[axis, index] if index < count else mesh.nodes[axis, index - count] + mesh.periods[axis]


@part
def gather(mesh: Mesh, V: Any, patch: Patch) -> tuple[float, float, int]:
    """The least and the most of V at the nodes round the box, and their number. They are copied if there is room.

    The box is cut to the grid, or moved by whole turns.
    """
    n, total, box, nodes = len(mesh.counts), 1, patch.box, patch.nodes
    for axis in range(n):
        count, period, low, high = mesh.counts[axis], mesh.periods[axis], box[LOW, axis], box[HIGH, axis]
        start, first, last = mesh.nodes[axis, 0], 0, -1
        if count > 1:
            if period == 0:
                end = mesh.nodes[axis, count - 1]
                low, high = min(max(low, start), end), min(max(high, start), end)
            elif high - low < period and abs(low) < 1e6 * period:  # further out, round-off would move it
                turns = period * np.floor((low - start) / period)
                low = min(max(low - turns, start), start + period)
                high = max(high - turns, low)
            else:
                low, high = start, start + period
            first = locate(mesh, axis, low)
            last = first
            while _node(mesh, axis, last + 1) < high:
                last += 1
        box[LOW, axis], box[HIGH, axis] = low, high
        nodes[_FIRST, axis], nodes[_SIZE, axis], nodes[_PLACE, axis] = first, last - first + 2, 0
        total *= last - first + 2
    least, most, length = np.inf, -np.inf, nodes[_SIZE, n - 1]
    for line in range(0, total, length):
        flat, carry = 0, 1
        for axis in range(n - 2, -1, -1):
            index = nodes[_FIRST, axis] + nodes[_PLACE, axis]
            while index >= mesh.counts[axis]:
                index -= mesh.counts[axis]
            flat += index * mesh.strides[axis]
            nodes[_PLACE, axis] += carry
            carry = 1 if nodes[_PLACE, axis] == nodes[_SIZE, axis] else 0
            nodes[_PLACE, axis] *= 1 - carry
        index = nodes[_FIRST, n - 1]
        for along in range(length):
            value = float(V[flat + index])
            index = index + 1 if index + 1 < mesh.counts[n - 1] else 0
            least, most = min(least, value), max(most, value)
            if total <= len(patch.values):
                patch.values[line + along] = value
    return least, most, total


@part
def restrict(mesh: Mesh, patch: Patch, total: int) -> tuple[float, float]:
    """Move the outer values from their nodes to the box's faces. Gives the least and the most on the box."""
    stride, P = total, patch.values
    for axis in range(len(mesh.counts)):
        size, first, block = patch.nodes[_SIZE, axis], patch.nodes[_FIRST, axis], stride
        stride //= size
        if size > 1:
            a, b = _node(mesh, axis, first), _node(mesh, axis, first + size - 2)
            near = (patch.box[LOW, axis] - a) / (_node(mesh, axis, first + 1) - a)
            far = (patch.box[HIGH, axis] - b) / (_node(mesh, axis, first + size - 1) - b)
            for start in range(0, total, block):
                for i in range(start, start + stride):
                    j = i + (size - 2) * stride
                    P[i], P[j + stride] = P[i] + near * (P[i + stride] - P[i]), P[j] + far * (P[j + stride] - P[j])
    least, most = np.inf, -np.inf
    for i in range(total):
        least, most = min(least, P[i]), max(most, P[i])
    return least, most


@part
def plane_above(mesh: Mesh, patch: Patch, total: int) -> float:
    """Of a plane above the restricted patch: its value at the box's middle. Its gradient is the mean secant's."""
    stride, P = total, patch.values
    for axis in range(len(mesh.counts)):
        size, block, low, high = patch.nodes[_SIZE, axis], stride, patch.box[LOW, axis], patch.box[HIGH, axis]
        stride //= size
        rise = 0.0
        for start in range(0, total, block):
            for i in range(start, start + stride):
                rise += P[i + (size - 1) * stride] - P[i]
        patch.box[_GRADIENT, axis] = rise * size / total / (high - low) if high > low else 0.0
        for along in range(size):
            position = min(max(_node(mesh, axis, patch.nodes[_FIRST, axis] + along), low), high)
            for start in range(along * stride, total, block):
                for i in range(start, start + stride):
                    P[i] -= patch.box[_GRADIENT, axis] * (position - (low + high) / 2)
    most = -np.inf
    for i in range(total):
        most = max(most, P[i])
    return most
