"""Unions of boxes that hold a limit cycle, the chatter of a relay, or a strange attractor.

The cells of a lattice that a run's tail meets are each carried some steps on by intervals, with the constraints checked
on the way. The cells that the images meet are added, until none is. One short step always leaks into the next cell,
so an image is carried for as long as it stays small: as centre + A ξ ± E with |ξ| <= 1, which turning does not widen.
"""

from dataclasses import dataclass

import numpy as np

from feasym.solvers.control.controller import Entered
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.invariant.conditions import Conditions, reads

_MOST_STATES = 6
_MOST_CELLS = 60_000
_WORK = 600_000  # steps of one box, for all the tails of a loop
_LEVELS = range(4, 13)  # there are about 2 to this power cells across the window
_NARROW, _WIDE = 3, 8  # in cells: an image that may be covered, and one that is carried no further


@dataclass(frozen=True)
class CellGrid:
    """Cells are half-open, and a power of two wide, so a flag that a step passes on stays in its cell.

    States that do not matter have the width 0, and one cell. `turns` counts an angle's cells, and is 0 elsewhere.
    """

    origin: Floats
    width: Floats
    turns: Ints

    def indices(self, states: Floats, side: int = 0) -> Floats:
        width = np.where(self.width > 0, self.width, np.inf)[:, None]
        with np.errstate(invalid="ignore", over="ignore"):
            shares = np.where(np.isinf(width), 0.0, (states - self.origin[:, None]) / width)
        return np.floor(shares + side * 1e-9 * (self.turns > 0)[:, None])

    def keys(self, indices: Floats) -> Ints:
        """One number a cell; -1 for one that is too far out."""
        used, turns = self.width > 0, self.turns[:, None]
        bits = min(62 // max(int(used.sum()), 1), 40)
        with np.errstate(invalid="ignore"):
            digits = np.where(turns > 0, indices % np.maximum(turns, 1), indices)[used] + 2 ** (bits - 1)
        near = ((digits >= 0) & (digits < 2**bits)).all(0)
        return np.where(
            near, (np.where(near, digits, 0).astype(np.int64) << bits * np.arange(len(digits))[:, None]).sum(0), -1
        )

    def ends(self, indices: Floats) -> tuple[Floats, Floats]:
        origin, width, turns = self.origin[:, None], self.width[:, None], self.turns[:, None]
        indices = np.where(turns > 0, indices % np.maximum(turns, 1), indices)
        low, high = (origin + width * (indices + side) for side in (0, 1))
        room, last = 1e-10 * width * (turns > 0), np.where(turns > 0, origin + width * turns, np.inf)
        low, high = (
            np.maximum(low - room, np.where(turns > 0, origin, -np.inf)),
            np.minimum(np.nextafter(high, -np.inf) + room, last),
        )
        return np.where(width > 0, low, -np.inf), np.where(width > 0, high, np.inf)

    def cover(self, low: Floats, high: Floats) -> Floats | None:
        """The indices of the cells that these boxes meet, each once; None if they are too many."""
        first = self.indices(low, -1)
        counts = self.indices(high, 1) - first + 1
        if not counts.prod(0).sum() <= 32 * _MOST_CELLS:
            return None
        counts = counts.astype(np.int64)
        box = np.repeat(np.arange(low.shape[1]), counts.prod(0, dtype=np.int64))
        rest, found = np.arange(len(box)) - np.searchsorted(box, box), first[:, box]
        for axis, count in enumerate(counts[:, box]):
            rest, place = np.divmod(rest, count)
            found[axis] += place
        keys, once = np.unique(self.keys(found), return_index=True)
        return None if len(keys) and keys[0] < 0 else found[:, once]


@dataclass(frozen=True)
class BoxUnion:
    lattice: CellGrid
    keys: Ints  # sorted

    def contains(self, states: Floats) -> Mask:
        keys = self.lattice.keys(self.lattice.indices(states))
        return np.asarray(self.keys[np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)] == keys)

    def entered(self, states: Floats) -> Entered:
        boxes = f"a union of {len(self.keys):,} boxes about its attractor"
        return Entered(
            self.contains(states),
            True,
            lambda _: boxes if self.lattice.width.any() else "the whole state space, which no constraint limits",
        )


class Closure:
    """The search for unions of boxes. All its tails share one budget of work."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions, self.loop, self.model, self.work = conditions, conditions.loop, conditions.model, _WORK
        model, loop = self.model, self.loop
        moves, limited = (reads(loop.closed(graph), model.x) for graph in (loop.next_state, conditions.rows))
        self.matter = np.asarray(limited.any(0))
        for _ in self.matter:
            self.matter = self.matter | moves[self.matter].any(0)

    def around(self, tail: Floats) -> BoxUnion | None:
        """On ever finer lattices. `tail` is (state, step)."""
        model, periodic = self.model, np.isin(np.arange(len(tail)), self.model.periodic)
        span, scale = np.ptp(model.window, axis=1), 2 * model.scales.state
        speed = np.median((np.abs(np.diff(tail, axis=1)) / scale[:, None])[self.matter].max(0, initial=0.0))
        steps = int(np.clip(1 / max(speed, 1e-9), 8, 256))  # about a crossing of the window
        middle, size = (tail.max(1) + tail.min(1)) / 2, np.ptp(tail, axis=1) + scale / 2
        limits = np.where(periodic | ~self.matter, np.inf, size)[:, None] * [-1, 1] + middle[:, None]
        for level in _LEVELS if self.matter.sum() <= _MOST_STATES else ():
            width = np.where(periodic, span, 2.0 ** np.round(np.log2(scale))) / 2**level * self.matter
            lattice = CellGrid(model.window[:, 0] * periodic, width, 2**level * (periodic & self.matter))
            keys, new = np.empty(0, np.int64), lattice.cover(tail, tail)
            while new is not None and 0 < new.shape[1] <= _MOST_CELLS - len(keys) and self.work > 0:
                keys = np.union1d(keys, lattice.keys(new))
                low, high, kept = self._images(lattice, *lattice.ends(new), steps)
                new = (
                    lattice.cover(low, high)
                    if kept and ((low >= limits[:, :1]) & (high <= limits[:, 1:])).all()
                    else None
                )
                new = None if new is None else new[:, ~np.isin(lattice.keys(new), keys)]
            if new is not None:
                return None if new.shape[1] else BoxUnion(lattice, keys)
        return None

    def _images(self, lattice: CellGrid, low: Floats, high: Floats, steps: int) -> tuple[Floats, Floats, bool]:
        """For each box, its latest image that is narrow; and whether every first step keeps the constraints."""
        model, matter, n = self.model, self.matter[:, None], len(low)
        found, boxes = np.array([low, high]), np.arange(low.shape[1])
        ends = np.where(matter, found, model.window.mean(1)[:, None])
        centre, A, E = ends.mean(0), np.eye(n) * (np.diff(ends, axis=0)[0].T / 2)[:, None], 1e-15 * np.abs(ends).max(0)
        for step in range(steps):
            self.work -= len(boxes) + 50
            least, most, centre, A, E = self._carried(low, high, centre, A, E)
            inputs = self.conditions.inputs(low, high)
            # A continuous plant could cross an obstacle on its way, so the rows must hold from one box to the next.
            hull = (np.minimum(low, least), np.maximum(high, most)) if self.loop.between else (low, high)
            kept = (self.conditions.every_row.highest(*self.conditions.ends(hull, inputs)) <= TOLERANCE).all(0)
            kept &= (least <= most).all(0) & (inputs[0] <= inputs[1]).all(0)
            if not (step or kept.all()):
                return low, high, False
            low, high = np.where(matter, least, -np.inf), np.where(matter, most, np.inf)
            cells = ((high - low)[self.matter] / lattice.width[self.matter, None]).max(0, initial=0.0)
            chosen = np.asarray(kept & ((cells <= _NARROW) | (step == 0)))
            found[:, :, boxes[chosen]] = low[:, chosen], high[:, chosen]
            shift = centre - model.wrapped(centre)
            low, high, centre = low - shift, high - shift, centre - shift
            inside = ((low >= model.window[:, :1]) & (high < model.window[:, 1:]))[lattice.turns > 0].all(0)
            if not (going := np.asarray(kept & inside & (cells <= _WIDE))).any():
                break
            boxes, low, high, centre, A, E = (
                boxes[going],
                low[:, going],
                high[:, going],
                centre[:, going],
                A[going],
                E[:, going],
            )
        return found[0], found[1], True

    def _carried(self, low: Floats, high: Floats, centre: Floats, A: Floats, E: Floats) -> tuple[Floats, ...]:
        """One step of boxes and of their affine forms. A state that may jump starts its form again from its bounds."""
        step, w = self.conditions.step, self.conditions.disturbances[:, :, None].repeat(low.shape[1], 2)
        least, most, J = step.with_slopes(
            np.vstack([np.minimum(low, centre), w[0]]), np.vstack([np.maximum(high, centre), w[1]])
        )
        bottom, top = step.plain(np.vstack([centre, w[0]]), np.vstack([centre, w[1]]))
        error = self.loop.refinement(centre, w.mean(0))
        J = np.where(self.matter[:, None] & self.matter, J, 0.0)
        with np.errstate(invalid="ignore", over="ignore"):
            smooth = np.asarray(np.isfinite(J).all((1, 3))).T
            J = np.where(smooth.T[:, None, :, None], J, 0.0)
            middle, radius = J.mean(1), (J[:, 1] - J[:, 0]) / 2 + 1e-14 * np.abs(J).max(1)
            E = np.einsum("rab,br->ar", np.abs(middle), E) + np.einsum("rab,br->ar", radius, np.abs(A).sum(2).T + E)
            centre, A = np.where(smooth, (bottom + top) / 2, (least + most) / 2), middle @ A
            E = np.where(smooth, E + (top - bottom) / 2, (most - least) / 2) + 1e-15 * np.abs(centre) + error
            reach = np.where(smooth & self.matter[:, None], np.abs(A).sum(2).T + E, np.inf)
            usable = self.matter[:, None] & np.isfinite(E)
            least, most = (
                np.maximum(least - error, np.fmax(centre - reach, -np.inf)),
                np.minimum(most + error, np.fmin(centre + reach, np.inf)),
            )
        return least, most, np.where(usable, centre, self.model.window.mean(1)[:, None]), A, np.where(usable, E, 0.0)
