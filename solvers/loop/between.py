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
from feasym.solvers.loop.clearance import Clearance

_PARTS = 16  # of a step; within each, the path is taken as straight
_HALVINGS = 40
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
def between_of(model: Model, held: bool) -> "Between | None":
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
        near = excess[self.flat].max(0, initial=-np.inf) + _REACH * motion > 0
        if not self.flat.all():
            room = motion / 2 * model.scales.state[:, None]
            near |= ~(self._highest(x, after, w, t, room) <= ACCURACY).all(0)
        steps = np.flatnonzero(near)
        x, u, after, w = (part.take(steps, 1) if part.ndim == 2 else part for part in (x, u, after, w))
        t = t[steps] if np.ndim(t) else t
        if not len(steps):
            return Breaches(steps, steps, np.empty(0), np.empty(0, bool))
        path, every = self._path(x, u, w, t, after), np.tile(np.arange(len(steps)), _PARTS + 1)
        values = self._values(np.hstack(list(path)), *_picked(w, t, every))
        values = values.reshape(len(self.rows), _PARTS + 1, -1).transpose(1, 0, 2)
        depth, through = np.nan_to_num(values, nan=-np.inf).max(0), np.zeros(values.shape[1:], bool)
        if not self.flat.all():
            self._find_crossings(path, values, w, t, depth, through)
        if not self.held:  # the true path is not known well enough to measure a graze
            depth[~through] = -np.inf
        worst = np.where(through, np.inf, depth).argmax(0)
        deepest = depth[worst, np.arange(len(steps))]
        broken, limit = (deepest > ACCURACY) & (values[0] <= ACCURACY).all(0), self.rows[worst]
        parts = steps, limit, deepest * model.limit_scales[limit], through.any(0)
        return Breaches(*(part[broken] for part in parts))

    @cached_property
    def may_cross(self) -> ca.SX:
        """The graph of how many curved rows have gradients at the two samples that are opposed, or that vanish."""
        model, count = self.model, ca.SX(0.0)
        gradients = model.function(self._gradient_graph)
        before, after = (
            gradients(x, model.u, model.w, model.p, model.t) for x in (model.x, model.wrap(model.next_state))
        )
        for a, b in ((before[:, row], after[:, row]) for row in np.flatnonzero(~self.flat).tolist()):
            count += ca.logic_not(ca.dot(a, b) > _OPPOSED * ca.norm_2(a) * ca.norm_2(b))
        return count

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
        count = path.shape[2]
        row, step = np.nonzero((depth > ACCURACY) & ~self.flat[:, None])
        broken = values[:, row, step] > ACCURACY
        first, last = broken.argmax(0), _PARTS - broken[::-1].argmax(0)
        entry, leaving = path[np.maximum(first - 1, 0), :, step].T, path[np.minimum(last + 1, _PARTS), :, step].T
        found = [(row, step, entry, leaving)]

        # The half of a part with the higher bound is kept, until a point breaks the row or neither half can.
        a, b = (np.hstack(list(ends)) for ends in (path[:-1], path[1:]))
        steps = np.tile(np.arange(count), _PARTS)
        bounds = self._highest(a, b, *_picked(w, t, steps))
        row, part = np.nonzero(~(bounds <= ACCURACY) & ~self.flat[:, None] & (depth <= ACCURACY)[:, steps])
        a, b, step = a[:, part], b[:, part], steps[part]
        for _ in range(_HALVINGS):
            if not len(row):
                break
            middle, own, acting = (a + b) / 2, (row, np.arange(len(row))), _picked(w, t, step)
            value = self._values(middle, *acting)[own]
            hit = value > ACCURACY
            np.maximum.at(depth, (row[hit], step[hit]), value[hit])
            found.append((row[hit], step[hit], a[:, hit], b[:, hit]))
            left, right = (
                np.nan_to_num(self._highest(*ends, *acting)[own], nan=np.inf) for ends in ((a, middle), (middle, b))
            )
            a, b = np.where(left >= right, a, middle), np.where(left >= right, middle, b)
            going = ~hit & (np.maximum(left, right) > ACCURACY)
            a, b, row, step = a[:, going], b[:, going], row[going], step[going]
        row, step, entry, leaving = (np.concatenate(parts, -1) for parts in zip(*found, strict=True))
        for ends in ((entry, leaving), (path[0][:, step], path[-1][:, step])) if len(row) else ():
            one, other = (self._directions(end, *_picked(w, t, step))[row, :, np.arange(len(row))] for end in ends)
            opposed = ~((one * other).sum(1) > _OPPOSED)  # with no gradient, nothing shows that it only grazed
            through[row[opposed], step[opposed]] = True

    def _values(self, x: Floats, w: Floats, t: Any) -> Floats:
        return self.model.excess(self.model.wrapped(x), w=w, t=t)[self.rows]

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


def _picked(w: Floats, t: Any, steps: Ints) -> tuple[Floats, Any]:
    return w.take(steps, 1) if w.ndim == 2 else w, t[steps] if np.ndim(t) else t
