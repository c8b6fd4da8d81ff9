"""Whether a tube is invariant and keeps the constraints: by intervals for an explicit law, and else at samples."""

import itertools
from functools import cached_property
from typing import TYPE_CHECKING

import casadi as ca
import numpy as np

from feasym.solvers.control.controller import Memory
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Kernel
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.clearance import enclosure
from feasym.solvers.loop.invariant.conditions import Conditions
from feasym.solvers.loop.invariant.rays import keep_direction
from feasym.solvers.loop.invariant.tubes import Tubes, probe

if TYPE_CHECKING:
    from feasym.codegen.intervals.enclosure import Enclosure

_EXCURSION = 3.0  # where the law has kinks, a sample may go this far out before it returns
_NEWTON_STEPS = 8


def _size(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.norm(matrices, 2, axis=(1, 2)))


class Contraction:
    def __init__(self, conditions: Conditions) -> None:
        self.conditions, self.loop, self.model = conditions, conditions.loop, conditions.model

    def holds(self, tubes: Tubes, inputs: Floats, memory: Memory, samples: Floats, steps: int) -> Mask:
        """`inputs` and `memory` are those of a run in each tube. Each row of `samples` must return within `steps`."""
        good = self.is_clear(tubes, (inputs, inputs)) & self.loop.resolves_modes(self.model.wrapped(tubes.apex), inputs)
        bounds, sizes = np.array([inputs, inputs]), np.ones(len(tubes))
        if len(own := np.flatnonzero(good)) and self.loop.law is not None:
            good[own], bounds[:, :, own] = self._by_intervals(tubes[own])
        elif len(own):
            good[own], bounds[:, :, own], sizes[own] = self._at_samples(tubes[own], memory[:, own], samples, steps)
        if good.any():
            good[good] = self.is_clear(tubes.times(sizes)[good], (bounds[0][:, good], bounds[1][:, good]))
        if good.any() and self.loop.law is None:
            good[good] = self._hides_nothing(tubes.times(sizes)[good], (bounds[0][:, good], bounds[1][:, good]))
        if (lines := good & ~tubes.isolated).any():
            good[lines] = self._rest_at_both_ends(tubes[lines], memory[:, lines])
        return good

    def is_clear(self, tubes: Tubes, inputs: tuple[Floats, Floats]) -> Mask:
        """Whether the constraints hold with these inputs, and the dropped states go their way and move no others."""
        conditions, model, signs = self.conditions, self.model, tubes.signs.T
        clear, cone = np.ones(len(tubes), bool), None
        if signs.any() or (self.loop.law is not None and tubes.dropped.any()):
            box = conditions.ends(tubes.box(model), inputs)
            velocities, watched = conditions.velocities(*box), signs != 0 if self.loop.law is None else tubes.dropped.T
            clear = (keep_direction(model, signs, *velocities) | ~watched).all(0) & conditions.drop_out(
                signs != 0, *box
            )
            cone = np.where(signs != 0, velocities[0], 0.0), np.where(signs != 0, velocities[1], 0.0)
        apex = conditions.ends((tubes.apex, tubes.apex), inputs)
        ellipsoids = [axes * model.scales.state[:, None] for axes in (tubes.axes, tubes.flat_axes)]
        clear &= (conditions.rows_not_imposed.highest(*apex, ellipsoids, cone) <= TOLERANCE).all(0)
        if conditions.curved_imposed is not None and (own := np.flatnonzero(clear)).size:
            touched = ~(conditions.curved_imposed[0].highest(*apex, ellipsoids, cone) <= TOLERANCE)[:, own]
            if touched.any():
                walls = self._are_walls(tubes[own], (inputs[0][:, own], inputs[1][:, own]))
                clear[own] = (walls | ~touched).all(0)
        if cone is not None and conditions.predicted is not None:
            rows, reads = conditions.predicted
            slack = rows.highest(*apex, [_EXCURSION * axes for axes in ellipsoids], cone) <= 0
            clear &= (slack | ~(reads @ (signs != 0))).all(0)
        return clear

    def _are_walls(self, tubes: Tubes, inputs: tuple[Floats, Floats]) -> Mask:
        """(row, tube): whether a curved row rises one way all over a tube. An obstacle could hide between samples."""
        assert self.conditions.curved_imposed is not None
        scale = np.append(self.model.scales.state, self.model.scales.input)
        gradients = (
            self.conditions.curved_imposed[1].slopes(*self.conditions.ends(tubes.box(self.model), inputs)) * scale
        )
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray((gradients * gradients.mean(1, keepdims=True)).min(1).sum(2) > 0).T

    def _by_intervals(self, tubes: Tubes) -> tuple[Mask, Floats]:
        """The mean-value form: with z = level e, |z'| <= |z'(centre)| + |level J axes| + |level J flat_axes| <= 1.

        The law reads an angle within its window, so a tube across the seam must pass on the turns to both sides.
        """
        model, n = self.model, tubes.centre.shape[1]
        (low, high), good = tubes.box(model), np.ones(len(tubes), bool)
        bounds = np.stack([np.full((len(model.bounds), len(tubes)), side * np.inf) for side in (1, -1)])
        for turns in itertools.product((0, -1, 1), repeat=len(model.periodic)):
            shift = np.zeros((n, 1))
            shift[model.periodic, 0] = np.ptp(model.window[model.periodic], axis=1) * turns
            start, end = (model.window[:, side, None] - shift for side in (0, 1))
            met = ((high >= start) & (low < end))[model.periodic].all(0) & good
            if met.any():
                box = (low + shift)[:, met], (high + shift)[:, met]
                good[met] = self._contracts(tubes[met], (tubes.apex + shift)[:, met], box)
                least, most = self.conditions.inputs(*box)
                bounds[:, :, met] = np.minimum(bounds[0][:, met], least), np.maximum(bounds[1][:, met], most)
        return good & (bounds[0] <= bounds[1]).all(0), bounds

    def _contracts(self, tubes: Tubes, centre: Floats, box: tuple[Floats, Floats]) -> Mask:
        scale, w = self.model.scales.state, self.conditions.disturbances[0][:, None].repeat(len(tubes), 1)
        kept = (~tubes.dropped[:, :, None] & ~tubes.dropped[:, None])[:, None]
        J = (
            np.where(kept, self.conditions.step.slopes(*(np.vstack([end, w]) for end in box)), 0.0)
            * scale
            / scale[:, None]
        )
        moved = np.array(self.conditions.step.plain(*[np.vstack([centre, w])] * 2)) - centre
        moved = np.where(tubes.dropped, 0.0, np.abs(moved).max(0).T / scale)[:, :, None]
        bounded = np.isfinite(J).all((1, 2, 3)) & np.isfinite(moved).all((1, 2))
        J[~bounded], moved[~bounded] = 0.0, 0.0
        middle, radius = J.mean(1), (J[:, 1] - J[:, 0]) / 2 + 1e-14 * np.abs(J).max(1)

        def gain(rows: Floats, matrix: Floats, columns: Floats) -> Floats:
            return _size(rows @ matrix @ columns) + _size(np.abs(rows) @ radius @ np.abs(columns))

        rate, spill = gain(tubes.level, middle, tubes.axes), gain(tubes.level, middle, tubes.flat_axes)
        good = bounded & (rate + spill + _size(np.abs(tubes.level) @ moved) <= 1)
        return good & (4 * gain(tubes.neutral, middle - np.eye(len(scale)), tubes.axes) <= 1 - rate)

    def _at_samples(self, tubes: Tubes, memory: Memory, samples: Floats, steps: int) -> tuple[Mask, Floats, Floats]:
        """Each sample must get to a lower level, having moved along N by at most half of what it lost.

        Also gives bounds on the inputs, and how many times its size each tube was left by.
        """
        scale, count = self.model.scales.state, len(tubes)
        offsets = np.einsum("rab,sb->rsa", tubes.axes, samples)
        tube, sample = np.nonzero(offsets.any(2))
        e, memory = offsets[tube, sample], memory[:, tube]
        first = np.linalg.norm(np.einsum("sab,sb->sa", tubes.level[tube], e), axis=1)
        good, sizes = np.isin(np.arange(count), tube), np.ones(count)
        least, most = np.full((2, count, len(self.model.bounds)), np.inf) * np.array([1, -1])[:, None, None]
        for _ in range(steps):
            if not len(tube):
                break
            motion, inputs, memory = probe(self.loop, tubes.apex.T[tube] + e * scale, memory)
            np.fmin.at(least, tube, inputs)
            np.fmax.at(most, tube, inputs)
            standing = tubes.dropped[tube] & (tubes.signs[tube] == 0)
            e = e + np.where(tubes.dropped[tube], 0.0, motion)
            level, along = (
                np.linalg.norm(np.einsum("sab,sb->sa", m[tube], e), axis=1) for m in (tubes.level, tubes.neutral)
            )
            good[tube[~(level <= _EXCURSION * first) | (standing & (motion != 0)).any(1)]] = False
            np.fmax.at(sizes, tube, level / first)
            out = good[tube] & ~(2 * along < first - level)
            tube, e, first, memory = tube[out], e[out], first[out], memory[:, out]
        good[tube] = False
        least, most = (np.where(good[:, None], end, 0.0).T for end in (least, most))
        room = (most - least) / 4  # the samples need not hit the largest input
        return good, np.clip([least - room, most + room], *self.model.bounds.T[:, :, None]), sizes

    def _hides_nothing(self, tubes: Tubes, inputs: tuple[Floats, Floats]) -> Mask:
        """Whether samples can speak for the plant: bounds on its Jacobian find no jump or bump that they would miss."""
        model, (n, count) = self.model, tubes.apex.shape
        if model.plant.is_linear:
            return np.ones(count, bool)
        low, high = self.conditions.ends(tubes.box(model), inputs)
        size, scale = n + len(model.bounds), np.append(model.scales.state, model.scales.input)
        middle = np.vstack([tubes.apex, np.mean(inputs, 0)])
        ends = np.where(np.isfinite([low[:size], high[:size]]), [low[:size], high[:size]], middle)
        points = np.hstack([np.where(axis[:, None], end, middle) for end in ends for axis in np.eye(size, dtype=bool)])
        seen = self._jacobian(points[:n], points[n:], low[size:, 0]).reshape(size, n, 2 * size, count).T * scale
        with np.errstate(invalid="ignore"):
            width = np.diff(self._jacobian_bounds.slopes(low, high), axis=1)[:, 0] * scale
            explained = 4 * np.ptp(seen, axis=1) + np.abs(seen).max((1, 3))[:, :, None] / 10
        fixed = np.pad(tubes.dropped, [(0, 0), (0, size - n)])[:, None]
        return np.asarray(((width <= explained) | fixed).all((1, 2)))

    @cached_property
    def _jacobian(self) -> Kernel:
        return self.model.kernel(ca.vec(ca.jacobian(self.conditions.drifts[0], ca.vertcat(self.model.x, self.model.u))))

    @cached_property
    def _jacobian_bounds(self) -> Enclosure:
        return enclosure(self.conditions.z, self.conditions.drifts[0], self.model.x.numel() + self.model.u.numel())

    def _rest_at_both_ends(self, tubes: Tubes, memory: Memory) -> Mask:
        """Whether no motion is left once the contracting modes are taken out. A slow drift would remain."""
        scales, n = self.model.scales, tubes.centre.shape[1]
        along = tubes.flat_axes @ (tubes.flat_axes.mT @ np.linspace(1, 2, n)[:, None])
        along = along[:, :, 0] / np.maximum(np.linalg.norm(tubes.neutral @ along, axis=1), 1e-300)
        tube, e = np.tile(np.arange(len(tubes)), 2), np.vstack([along, -along])
        resting, memory = np.zeros(len(tubes), int), memory[:, tube]
        for _ in range(_NEWTON_STEPS):
            motion, _, memory = probe(self.loop, tubes.apex.T[tube] + e * scales.state, memory)
            size = np.abs(np.where(tubes.signs[tube] == 0, motion, 0.0)).max(1)
            inside = np.linalg.norm(np.einsum("sab,sb->sa", tubes.level[tube], e), axis=1) <= 1
            np.add.at(resting, tube[inside & (size <= scales.noise)], 1)
            if not (moving := inside & (size > scales.noise)).any():
                break
            e = (e + np.einsum("sab,sb->sa", tubes.to_limit[tube], motion))[moving]
            tube, memory = tube[moving], memory[:, moving]
        return np.asarray(resting == 2)
