"""A union of cells that is proven to lie in the largest EFR."""

import itertools
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.proofs.checker.claims import InnerCertificate, Ints
from feasym.solvers.proofs.system import IntervalModel, around, stacked
from feasym.symbolic.plant import Plant

_HOLDS = (1, 2, 4, 8, 16, 32)  # one short step mostly overlaps its own cell
_MOST_SUBSTEPS = 32
_SLACK = 1e-3  # of a cell, so that the checker's wider balls reach the same cells


def cell_boxes(plant: Plant, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """The ends of equal cells over the window, one a column, with room for rounding."""
    start, width = plant.window[:, :1], np.diff(plant.window) / np.array(shape)[:, None]
    index, room = np.indices(shape).reshape(len(shape), -1), 1e-14 * np.abs(plant.window).max(1, keepdims=True)
    return start + index * width - room, start + (index + 1) * width + room


class Cover:
    """The cells that each of some boxes touches."""

    def __init__(self, plant: Plant, shape: tuple[int, ...], low: Floats, high: Floats, slack: float) -> None:
        counts, self._periodic = np.array(shape)[:, None], [state.periodic for state in plant.states]
        turns, scale = np.array(self._periodic)[:, None], counts / np.diff(plant.window)
        first, last = (
            np.floor((end - plant.window[:, :1]) * scale + room) + counts * turns
            for end, room in ((low, -slack), (high, slack))
        )
        self.valid = ((first >= 0) & (last < counts * (1 + 2 * turns))).all(0)
        self._ends = np.where(self.valid, [first, last + 1], 0).astype(np.intp)

    def within(self, cells: Mask, chosen: Ints | slice = slice(None)) -> Mask:
        """Whether all the cells that a box touches are among these, by a table of running sums."""
        missing, ends = np.tile(~cells, [1 + 2 * turn for turn in self._periodic]), self._ends[:, :, chosen]
        sums: Ints = np.pad(missing, [(1, 0)] * cells.ndim).astype(np.int32)
        for axis in range(cells.ndim):
            sums = sums.cumsum(axis)
        corners = itertools.product((0, 1), repeat=cells.ndim)
        total = sum((-1) ** sum(at) * sums[tuple(ends[side, axis] for axis, side in enumerate(at))] for at in corners)
        return self.valid[chosen] & (total == 0)


def inner_set(
    system: IntervalModel, shape: tuple[int, ...], likely: Mask, guess: Callable[[Floats], Floats]
) -> InnerCertificate:
    """From the `likely` cells, drop those with no held input that returns to the rest, until none drops."""
    plant, n = system.plant, len(shape)
    holds = [hold for hold in _HOLDS if hold == 1 or hold * system.sampling[1] <= _MOST_SUBSTEPS]
    state, worst, outputs = system.x, [], []
    acting = ca.SX.sym("w", len(plant.w), holds[-1])  # each step has disturbances of its own
    once = ca.Function(
        "once", [system.x, system.u, system.w], [system.rows(system.x, system.u), system.moved(system.x, system.u)]
    )
    for step in range(1, holds[-1] + 1):
        rows, state = once(state, system.u, acting[:, step - 1])
        worst.append(rows)
        outputs += [state] * (step in holds)
    bounds = system.bounds(system.x, [*outputs, *worst], system.u, ca.vec(acting))

    cells = np.flatnonzero(likely)
    low, high = (end[:, cells] for end in cell_boxes(plant, shape))
    choices = [np.repeat(row[:, None], len(cells), 1) for row in system.lattice(3 if len(plant.u) < 3 else 2)[:16]]
    if plant.inputs and len(cells):
        choices.append(np.clip(np.nan_to_num(guess((low + high) / 2)), *plant.bounds.T[:, :, None]))
    moves, ends = [], []
    for choice, inputs in enumerate(choices):
        parts = zip((low, high), around(inputs), np.tile(system.disturbances.T, holds[-1]), strict=True)
        least, most = bounds(*(stacked(np.vstack([x, u]), w) for x, u, w in parts))
        kept: Any = (most[n * len(holds) :] < 0).reshape(holds[-1], worst[0].numel(), len(cells)).all(1)
        for index, hold in enumerate(holds):
            safe, rows = np.flatnonzero(kept[:hold].all(0)), slice(n * index, n * index + n)
            moves.append(np.array([safe, np.full_like(safe, choice), np.full_like(safe, hold)]))
            ends.append(np.array([least[rows, safe], most[rows, safe]]))
    (source, taken, length), (least, most) = np.hstack(moves), np.concatenate(ends, 2)
    cover, inside = Cover(plant, shape, least, most, _SLACK), likely.reshape(shape).copy()

    usable = np.flatnonzero(cover.valid)
    while True:
        usable = usable[cover.within(inside, usable)]
        staying = np.zeros(inside.size, bool)
        staying[cells[source[usable]]] = True
        if staying.sum() == inside.sum():
            break
        inside = staying.reshape(shape)
    usable = usable[np.argsort(length[usable], kind="stable")]
    best = usable[np.unique(source[usable], return_index=True)[1]]
    steps, held = np.zeros(inside.size, np.int64), np.zeros((inside.size, len(plant.u)))
    steps[cells[source[best]]], held[cells[source[best]]] = (
        length[best],
        np.array(choices)[taken[best], :, source[best]],
    )
    return InnerCertificate(system.problem, system.sampling, steps.reshape(shape), held.reshape(*shape, len(plant.u)))
