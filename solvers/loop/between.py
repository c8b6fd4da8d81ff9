"""What a continuous plant does to the constraints between two samples.

An optimum that rides a curved constraint always grazes it a little. A run that breaks a constraint and comes out on
the opposite face has gone through it: the constraint's gradients on the two sides point against each other.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.model import Kernel, Model
from feasym.solvers.core.substeps import ACCURACY
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.clearance import Clearance

_PARTS = 16  # of a step; within each, the path is taken as straight
_ROUNDS = 10
_REACH = 4  # a flat row is taken to bulge by at most this many times the scaled motion
_OPPOSED = -0.5  # the cosine between the gradients. Cutting a corner of 60° or more is a graze.


@dataclass(frozen=True)
class Breaches:
    """The `steps` that break a constraint between their samples: the worst row, its depth, and if it is crossed."""

    steps: Ints
    limit: Ints
    depth: Floats
    through: Mask

    def keep_deepest(self, model: Model, runs: Ints, last: Ints, limits: Ints, depths: Floats) -> None:
        """Update these `runs`' entries of `limits` and `depths` by their steps up to `last`. A crossing comes first."""
        step, column = np.divmod(self.steps, len(runs))
        index, scales = runs[column], model.limit_scales
        size = np.where(self.through, np.inf, self.depth / scales[self.limit])
        deeper = np.flatnonzero((step <= last[column]) & (size > depths[index] / scales[limits[index]]))
        deeper = deeper[np.argsort(size[deeper], kind="stable")]
        limits[index[deeper]], depths[index[deeper]] = self.limit[deeper], self.depth[deeper]


@lru_cache(maxsize=16)
def between_of(model: Model, held: bool) -> Between | None:
    """None where the samples tell all."""
    if model.plant.kind != "continuous" or model.plant.dt is None or not model.on_state.any():
        return None
    straight = not held or model.sampling == ("euler", 1)
    return None if straight and model.flat[model.on_state].all() else Between(model, held)


class Between:
    def __init__(self, model: Model, held: bool) -> None:
        self.model, self.held, self.rows = model, held, np.flatnonzero(model.on_state)
        self.flat = model.flat[self.rows]
        self.scaled = (model.h / ca.DM(model.limit_scales))[self.rows.tolist(), 0]

    def breaches(self, x: Floats, u: Floats, w: Floats, t: Any, after: Floats, excess: Floats) -> Breaches:
        """Of steps that keep the constraints at both ends. `after` is not wrapped, and `excess` is of its rows."""
        model = self.model
        motion = (np.abs(after - x) / model.scales.state[:, None]).max(0)
        near = excess[self._bulging].max(0, initial=-np.inf) + _REACH * motion > ACCURACY
        if not self.flat.all():
            room = motion / 2 * model.scales.state[:, None]
            near |= ~(self._highest(x, after, w, t, room) <= TOLERANCE).all(0)
        steps = np.flatnonzero(near)
        x, u, after, w = (part.take(steps, 1) if part.ndim == 2 else part for part in (x, u, after, w))
        t = t[steps] if np.ndim(t) else t
        if not len(steps):
            return Breaches(steps, steps, np.empty(0), np.empty(0, bool))
        path = self._path(x, u, w, t, after)
        values = self._along(path, w, t, np.arange(len(steps)))
        depth, through = np.nan_to_num(values, nan=-np.inf).max(0), np.zeros(values.shape[1:], bool)
        if not self.flat.all():
            self._find_crossings(path, values, w, t, depth, through)
        if not self.held:  # the true path is not known well enough to measure a graze
            depth[~through] = -np.inf
        worst = np.where(through, np.inf, depth).argmax(0)
        deepest = depth[worst, np.arange(len(steps))]
        broken, limit = ((deepest > ACCURACY) | through.any(0)) & (values[0] <= TOLERANCE).all(0), self.rows[worst]
        parts = steps, limit, deepest * model.limit_scales[limit], through.any(0)
        return Breaches(*(np.asarray(part)[broken] for part in parts))

    @cached_property
    def may_cross(self) -> ca.SX:
        """The graph of how many rows a step may go through."""
        return ca.sum1(ca.vertcat(*(ca.logic_or(self._opposed(row), self._seams(row)[0]) for row in self._curved), 0))

    def crossings(self, after: ca.SX) -> ca.SX:
        """The scaled limits `after` a step; or more, where the step's chord goes through one.

        Tangents bound a row that keeps runs out of a convex region. One cut at its likely top makes that bound tight.
        """
        for row in self._curved:
            (first, rise), (last, fall) = self._on_chord(row, 0.0), self._on_chord(row, 1.0)
            top, slope = self._on_chord(row, share := rise / (rise - fall))
            end, value, other = (ca.if_else(slope > 0, *pair) for pair in ((1.0, 0.0), (last, first), (fall, rise)))
            peak = top + slope * (value - top + other * (share - end)) / (slope - other)
            over = ca.logic_and(self._opposed(row), ca.logic_and(rise > 0, fall < 0))
            (turns, seam), index = self._seams(row), int(self.rows[row])
            worst = ca.fmax(ca.if_else(over, peak, -np.inf), ca.if_else(turns, seam, -np.inf))
            after[index] = ca.if_else(worst > after[index], worst, after[index])
        return after

    @cached_property
    def _curved(self) -> list[int]:
        return np.flatnonzero(~self.flat).tolist()

    def _at(self, graph: ca.SX, state: ca.SX) -> ca.SX:
        return ca.substitute(graph, self.model.x, state)

    def _on_chord(self, row: int, share: Any) -> tuple[ca.SX, ca.SX]:
        """A row and its derivative, that share of the way to the next state."""
        model, chord = self.model, self.model.next_state - self.model.x
        point = model.wrap(model.x + share * chord)
        gradient = self._at(self._gradient_graph[:, row], point)
        return self._at(self.scaled[row], point), ca.dot(gradient, chord / ca.DM(model.scales.state))

    def _opposed(self, row: int) -> ca.SX:
        """Whether its gradients at the two samples are opposed, or vanish."""
        a = self._gradient_graph[:, row]
        b = self._at(a, self.model.wrap(self.model.next_state))
        return ca.logic_not(ca.dot(a, b) > _OPPOSED * ca.norm_2(a) * ca.norm_2(b))

    def _seams(self, row: int) -> tuple[ca.SX, ca.SX]:
        """Whether the step crosses the seam of an angle that the row reads, and the row's most on either side of it."""
        model, after, turns, most = self.model, self.model.next_state, ca.SX(0.0), ca.SX(-np.inf)
        for index in (index for index in model.periodic if ca.depends_on(self.scaled[row], model.x[index])):
            (low, high), start, end = model.window[index].tolist(), model.x[index], after[index]
            crosses, share = (
                ca.logic_or(end < low, end >= high),
                (ca.if_else(end < low, low, high) - start) / (end - start),
            )
            for side in (low, high):
                point = model.wrap(model.x + share * (after - model.x))
                point[index] = side
                most = ca.fmax(most, ca.if_else(crosses, self._at(self.scaled[row], point), -np.inf))
            turns = ca.logic_or(turns, crosses)
        return turns, most

    def _path(self, x: Floats, u: Floats, w: Floats, t: Any, after: Floats) -> Floats:
        """(instant, state, step). Where the plain substeps do not lead to `after`, it is the chord."""
        chord = x + np.linspace(0, 1, _PARTS + 1)[:, None, None] * (after - x)
        if not self.held or self.model.sampling == ("euler", 1):
            return chord
        path, moving = chord.copy(), np.delete(np.arange(len(x)), list(self.model.plant.held))
        for j in range(_PARTS):
            path[j + 1] = self._part(path[j], u, w, t + j * self.model.dt / _PARTS)
        with np.errstate(invalid="ignore", over="ignore"):
            miss, motion = (
                np.abs(gap / self.model.scales.state[:, None])[moving].max(0) for gap in (path[-1] - after, after - x)
            )
        path[-1] = after
        return np.where(miss <= motion + ACCURACY, path, chord)

    def _find_crossings(self, path: Floats, values: Floats, w: Floats, t: Any, depth: Floats, through: Mask) -> None:
        """Fill in `through` (row, step), and the `depth` of obstacles so thin that they lie between two instants."""
        row, step = np.nonzero((depth > TOLERANCE) & ~self.flat[:, None])
        found = [(row, step, *_either_side(path[:, :, step], values[:, row, step]))]

        # Of the parts that may break a row, the likeliest is cut up again, until a point breaks it or no part can.
        row, step = np.nonzero((depth <= TOLERANCE) & ~self.flat[:, None])
        points = path[:, :, step]
        for _ in range(_ROUNDS):
            own, parts = np.arange(len(row)), np.tile(step, _PARTS)
            bounds = self._highest(np.hstack(list(points[:-1])), np.hstack(list(points[1:])), *_picked(w, t, parts))
            bounds = np.nan_to_num(bounds.reshape(len(bounds), _PARTS, len(row))[row, :, own], nan=np.inf)
            if not len(own := np.flatnonzero(bounds.max(1) > TOLERANCE)):
                break
            row, step, best = row[own], step[own], bounds[own].argmax(1)
            points = np.linspace(points[best, :, own].T, points[best + 1, :, own].T, _PARTS + 1)
            values = self._along(points, w, t, step)[:, row, np.arange(len(row))]
            hit = (values > TOLERANCE).any(0)
            depth[row[hit], step[hit]] = np.nanmax(values[:, hit], 0)
            found.append((row[hit], step[hit], *_either_side(points[:, :, hit], values[:, hit])))
            row, step, points = row[~hit], step[~hit], points[:, :, ~hit]
        row, step, entry, leaving = (np.concatenate(parts, -1) for parts in zip(*found, strict=True))
        for ends in ((entry, leaving), (path[0][:, step], path[-1][:, step])) if len(row) else ():
            one, other = (self._directions(end, *_picked(w, t, step))[row, :, np.arange(len(row))] for end in ends)
            opposed = ~((one * other).sum(1) > _OPPOSED)  # with no gradient, nothing shows that it only grazed
            through[row[opposed], step[opposed]] = True
        if self.model.periodic and len(row):  # a row that jumps at an angle's seam has its far face there
            model, (w, t) = self.model, _picked(w, t, step)
            onward = leaving + (model.wrapped(entry) - entry)
            gaps = model.excess(onward, w=w, t=t) - model.excess(model.wrapped(leaving), w=w, t=t)
            jumps = np.abs(gaps[self.rows[row], np.arange(len(row))]) > TOLERANCE
            through[row[jumps], step[jumps]] = True

    def _along(self, points: Floats, w: Floats, t: Any, steps: Ints) -> Floats:
        """The rows (instant, row, step) at some points (instant, state, step)."""
        w, t = _picked(w, t, np.tile(steps, len(points)))
        values = self.model.excess(self.model.wrapped(np.hstack(list(points))), w=w, t=t)[self.rows]
        return values.reshape(len(self.rows), len(points), len(steps)).transpose(1, 0, 2)

    def _directions(self, x: Floats, w: Floats, t: Any) -> Floats:
        """The unit gradients (row, scaled state, point)."""
        gradients = self._gradients(self.model.wrapped(x), w=w, t=t).reshape(len(self.rows), len(x), -1)
        with np.errstate(invalid="ignore", divide="ignore", under="ignore"):
            gradients /= np.abs(gradients).max(1, keepdims=True)
            return gradients / np.linalg.norm(gradients, axis=1, keepdims=True)

    def _highest(self, a: Floats, b: Floats, w: Floats, t: Any, room: Floats | float = 0.0) -> Floats:
        """A bound on each row, from a to b and that much to each side."""
        model, count = self.model, a.shape[1]
        signals = np.tile(model.values[len(model.plant.parameters) :, None], count)[: len(self._acting) - 1 - len(w)]
        rest = np.vstack([np.broadcast_to(w.T, (count, len(w))).T, signals, np.broadcast_to(t, count)])
        low, high = (np.vstack([(a + b) / 2 + side * room, rest]) for side in (-1, 1))
        return self._clearance.highest(low, high, [((b - a) / 2).T[:, :, None]])

    @cached_property
    def _bulging(self) -> Mask:
        """The flat rows whose rate changes within a step."""
        model = self.model
        rates = ca.jtimes(self.scaled, model.x, model.f)
        return self.flat & [
            self.held and (not model.timeless or bool(ca.depends_on(rate, ca.vertcat(model.x, model.t))))
            for rate in ca.densify(rates).elements()
        ]

    @cached_property
    def _acting(self) -> list[ca.SX]:
        model = self.model
        return [*model.w.elements(), *model.p.elements()[len(model.plant.parameters) :], model.t]

    @cached_property
    def _clearance(self) -> Clearance:
        model, fixed = self.model, len(self.model.plant.parameters)
        values = ca.vertcat(model.values[:fixed], *model.p.elements()[fixed:])
        rows = model.function(self.scaled)(model.x, model.idle, model.w, values, model.t)
        return Clearance(model, rows, ca.vertcat(*self._acting))

    @cached_property
    def _part(self) -> Kernel:
        model = self.model
        return model.kernel(model.flow(model.x, 1 / _PARTS), compiled=not model.plant.is_linear)

    @cached_property
    def _gradient_graph(self) -> ca.SX:
        return ca.mtimes(ca.diag(ca.DM(self.model.scales.state)), ca.jacobian(self.scaled, self.model.x).T)

    @cached_property
    def _gradients(self) -> Kernel:
        return self.model.kernel(ca.vec(self._gradient_graph))


def _either_side(points: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The last point before those that break a row, and the first one after them."""
    broken, own = values > TOLERANCE, np.arange(points.shape[2])
    before, after = np.maximum(broken.argmax(0) - 1, 0), np.minimum(_PARTS + 1 - broken[::-1].argmax(0), _PARTS)
    return points[before, :, own].T, points[after, :, own].T


def _picked(w: Floats, t: Any, steps: Ints) -> tuple[Floats, Any]:
    return w.take(steps, 1) if w.ndim == 2 else w, t[steps] if np.ndim(t) else t
