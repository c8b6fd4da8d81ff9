"""The sets that plans end in: ellipsoids about the plant's equilibria, shown by intervals to be invariant.

A state is free if the plant rests at any value of it, as at any position. With e the other states' distance from rest,
the LQR u = u* - K e and its level |W e|, bounds on the Jacobian over a cell of the free states show that

    level' <= ρ level   and   |z' - z| <= motion · level,   for z = [x, u] and every level up to 1.

So z never again moves by more than reach · level, with reach = motion / (1 - ρ). That bounds the constraints for ever.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model
from feasym.solvers.core.riccati import optimal_gain
from feasym.solvers.core.setpoint import complete
from feasym.solvers.core.threads import one_blas_thread
from feasym.solvers.loop.clearance import enclosure
from feasym.solvers.loop.invariant.conditions import reads
from feasym.solvers.viability.equilibria import safe_equilibria
from feasym.solvers.viability.safe_set import MARGIN
from feasym.symbolic.errors import ModelError

_HALVINGS = 16  # of a cell
_RADII = 1e-1, 1e-3, 1e-5, 1e-7  # scaled. A smaller set costs the terminal law only some more steps.
_STATE_WEIGHT = 10.0  # of the LQR, against 1 for an input, both scaled
_CANDIDATES = 8
_CELLS_KEPT = 2**14


class Cell(NamedTuple):
    """The states at a level up to 1 that are `reach` · level from `low` and `high`, and `rise` · level from each limit.

    `key` is how often the window was halved, and then the cell's place in that lattice. `rest` is [x*, u*].
    """

    key: Floats
    rest: Floats
    K: Floats
    W: Floats
    low: Floats
    high: Floats
    reach: Floats
    rise: Floats


class TerminalSets:
    """Each cell is verified when a plan first ends in it. None depends on which came before."""

    def __init__(self, model: Model, rest: Floats) -> None:
        self.model, self.rest, self.n = model, rest, len(model.window)
        z, step = ca.vertcat(model.x, model.u), model.bound(model.next_state)
        rows = model.bound(model.h) / ca.DM(model.limit_scales) if model.limits else ca.SX(0, 1)
        self._step, self._rows = (enclosure(z, graph, z.numel()) for graph in (step, rows))
        self._drift = enclosure(z, _motion(model))
        self.free = self._free_states()
        # A state that changes no derivative needs no lattice: one cell holds all its values.
        curved = reads(ca.vec(ca.jacobian(ca.vertcat(step, rows), z)), model.x).any(0)
        self._divided = np.flatnonzero(self.free & (curved | np.isin(range(self.n), model.periodic)))
        self._spacing = model.scales.state[self._divided]
        self.cell = lru_cache(_CELLS_KEPT)(self._verified)
        self._coarsest = 0
        self.first = self.near(rest[: self.n])
        self._coarsest = 0 if self.first is None else int(self.first.key[0])

    def near(self, state: Floats) -> Cell | None:
        """The largest verified cell that has these values of the free states in its middle half."""
        place = ((state - self.rest[: self.n])[self._divided] / self._spacing).tolist()
        if not abs(sum(place)) < np.inf:
            return None
        for halvings in range(self._coarsest, _HALVINGS if place else 1):
            if (cell := self.cell(halvings, *(round(share * 2**halvings) for share in place))) is not None:
                return cell
        return None

    def _free_states(self) -> Mask:
        free = np.zeros(self.n, bool)
        for index in range(self.n):
            free[index] = True
            free[index] = self._rests(*np.where(free, self.model.window.T, self.rest[: self.n]))
        return free

    def _rests(self, low: Floats, high: Floats) -> bool:
        """Whether the whole box stands still under u*, up to round-off."""
        ends = (np.append(end, self.rest[self.n :])[:, None] for end in (low, high))
        return bool(np.abs(self._drift.plain(*ends)).max() <= self.model.scales.noise)

    @one_blas_thread
    def _verified(self, halvings: int, *place: int) -> Cell | None:
        model, n, rest = self.model, self.n, self.rest.copy()
        width = np.where(self.free, np.inf, 0.0)
        width[self._divided] = self._spacing / 2**halvings
        rest[self._divided] += width[self._divided] * place
        # The plant reads an angle within its window, so no set may cross the seam.
        walls = np.where(np.isin(range(n), model.periodic), model.window.T, [[-np.inf], [np.inf]])
        low, high = np.clip([rest[:n] - width, rest[:n] + width], *walls)
        if not self._rests(low, high) or (regulator := self._regulator(rest)) is None:
            return None
        K, W, axes, linear_rate = regulator
        axes, origin = np.vstack([axes, -K @ axes]), np.array([np.r_[low, rest[n:]], np.r_[high, rest[n:]]])
        extent, limits = np.linalg.norm(axes, axis=1), np.hstack([walls, model.bounds.T])

        def at(radius: float) -> Cell | None:
            box = origin + np.outer([-radius, radius], extent)
            if (box[0] < limits[0]).any() or (box[1] > limits[1]).any():
                return None
            J, G = (bounds.slopes(*box[:, :, None])[0] for bounds in (self._step, self._rows))
            if not (np.isfinite(J).all() and np.isfinite(G).all()):
                return None
            image = J.mean(0) @ axes
            spread = ((J[1] - J[0]) / 2 + model.scales.noise * np.abs(J).max(0)) @ np.abs(axes)
            if (rate := _norm(W @ image) + _norm(np.abs(W) @ spread)) > (1 + linear_rate) / 2:
                return None
            change = np.abs(image - axes[:n]) + spread
            reach = radius * np.linalg.norm(np.vstack([change, np.abs(K) @ change]), axis=1) / (1 - rate)
            faces = np.where(self.free, [low, high], [[-np.inf], [np.inf]])
            key, rise = np.array([halvings, *place], float), np.abs(G).max(0) @ reach
            return Cell(key, rest, K, W / radius, faces[0], faces[1], reach, rise)

        smallest = at(_RADII[-1])
        return smallest and next(filter(None, map(at, _RADII[:-1])), smallest)

    def _regulator(self, rest: Floats) -> tuple[Floats, Floats, Floats, float] | None:
        """K, W, the half-axes of the level 1, and the linearised loop's ρ."""
        n, scales, moving = self.n, self.model.scales, np.flatnonzero(~self.free)
        m, size, pick = len(rest) - n, len(moving), np.eye(n)[moving] / scales.state
        if not size:
            return np.zeros((m, n)), pick, pick.T, 0.0
        if not np.isfinite(bounds := self._step.slopes(rest[:, None], rest[:, None])[0]).all():
            return None
        J = pick @ bounds.mean(0)
        A, B = J[:, moving] * scales.state[moving], J[:, n:] * scales.input if m else np.zeros((size, 1))
        if (
            gain := optimal_gain(A, B, np.diag([_STATE_WEIGHT] * size + [1] * max(m, 1)), np.ones(size), discrete=True)
        ) is None:
            return None
        W = np.linalg.cholesky(gain.P).T
        W *= np.linalg.norm(np.linalg.inv(W), axis=1).max()
        axes = np.linalg.inv(W)
        K, rate = scales.input[:, None] * gain.K[:m] @ pick, _norm(W @ (A - B @ gain.K) @ axes)
        return K, W @ pick, (np.eye(n)[moving] * scales.state).T @ axes, rate


@lru_cache(maxsize=16)
def terminal_sets(model: Model) -> TerminalSets | None:
    """About the first equilibrium at which a cell verifies."""
    return next((sets for rest in _equilibria(model) if (sets := TerminalSets(model, rest)).first is not None), None)


def _equilibria(model: Model) -> Iterator[Floats]:
    """[x, u] with room to every limit: the setpoint, and then those with the most room."""
    n, scales = len(model.window), model.scales
    z, size = ca.vertcat(model.x, model.u), np.append(scales.state, scales.input)
    motion = _motion(model)
    linearised = model.function(motion, ca.jacobian(motion, z))

    def polished(point: Floats, unknown: slice) -> Floats:
        for _ in range(4):
            value, J = (np.nan_to_num(out.full()) for out in linearised(point[:n], point[n:], [], model.values, 0))
            point[unknown] -= size[unknown] * np.linalg.lstsq((J * size)[:, unknown], value[:, 0])[0]
        return point

    def room(point: Floats) -> float:
        inputs = (model.bounds.T - point[n:]) * [[1], [-1]] / scales.input
        return -float(np.append(model.excess(point[:n, None], point[n:, None]), inputs).max(initial=-np.inf))

    with suppress(ModelError):
        setpoint = complete(model)
        if room(point := np.append(setpoint.x, setpoint.u)) > MARGIN:
            yield point
    found = [np.append(x, model.searched_bounds.mean(1)) for x in safe_equilibria(model).T]
    found = [polished(polished(point, slice(n, None)), slice(None)) for point in found]
    yield from sorted((point for point in found if room(point) > MARGIN), key=room, reverse=True)[:_CANDIDATES]


def _motion(model: Model) -> ca.SX:
    """How far a step moves each scaled state, to first order. It is zero just at an equilibrium."""
    return model.bound(model.drift) * (1.0 if model.plant.kind == "discrete" else model.dt) / ca.DM(model.scales.state)


def _norm(matrix: Floats) -> float:
    return float(np.linalg.norm(matrix, 2)) if matrix.size else 0.0
