"""What every kind of set must be shown to keep, and bounds on the loop over boxes that may be unbounded."""

from functools import cached_property
from typing import TYPE_CHECKING

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.clearance import Clearance, enclosure
from feasym.solvers.loop.closed_loop import ClosedLoop

if TYPE_CHECKING:
    from feasym.codegen.intervals.enclosure import Enclosure


def reads(graph: ca.SX, symbols: ca.SX) -> Mask:
    """(row, symbol): whether the row holds the symbol. Derivatives would not show a jump."""
    names = [symbol.element_hash() for symbol in symbols.elements()]
    rows = [{symbol.element_hash() for symbol in ca.symvar(row)} for row in ca.densify(graph).elements()]
    return np.array([[name in row for name in names] for row in rows], bool).reshape(len(rows), len(names))


class Conditions:
    """Boxes here are of states, then inputs, then disturbances: `z`."""

    def __init__(self, loop: ClosedLoop) -> None:
        self.loop, self.model = loop, loop.model
        self.z = ca.vertcat(loop.model.x, loop.model.u, loop.model.w)
        plant, given = loop.model.plant, loop.disturbance
        self.disturbances = plant.ranges(plant.disturbances).T if callable(given) else np.array([given, given])

    def ends(self, states: tuple[Floats, Floats], inputs: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        """The ends of boxes of `z`."""
        w = self.disturbances[:, :, None].repeat(states[0].shape[1], 2)
        return np.vstack([states[0], inputs[0], w[0]]), np.vstack([states[1], inputs[1], w[1]])

    @cached_property
    def rows(self) -> ca.SX:
        """The scaled constraints. A set ends a run that has a target only if it never meets that, which is one more."""
        model, rows = self.model, [ca.SX(0, 1)]
        rows += [model.h / ca.DM(model.limit_scales)] if model.limits else []
        rows += [3 * TOLERANCE - ca.mmax(self.loop.goal.distance(model))] if self.loop.goal.target else []
        return model.bound(ca.vertcat(*rows), model.w)

    def clearance(self, which: Mask) -> Clearance:
        return Clearance(self.model, self.rows[np.flatnonzero(which).tolist(), 0], self.z[len(self.model.window) :, 0])

    @cached_property
    def every_row(self) -> Clearance:
        return self.clearance(np.ones(self.rows.numel(), bool))

    @cached_property
    def rows_not_imposed(self) -> Clearance:
        return self.clearance(~self._imposed)

    @cached_property
    def curved_imposed(self) -> tuple[Clearance, Enclosure] | None:
        """With bounds on their gradients in the states and inputs."""
        curved = self._imposed & ~np.pad(self.model.flat, (0, self.rows.numel() - len(self.model.limits)))
        if not curved.any():
            return None
        rows, varying = self.rows[np.flatnonzero(curved).tolist(), 0], self.model.x.numel() + self.model.u.numel()
        return self.clearance(curved), enclosure(self.z, rows, varying)

    @cached_property
    def _imposed(self) -> Mask:
        """The rows that hold after any step for which an MPC has a plan."""
        virtual, found = self.loop.controller.virtual, np.zeros(self.rows.numel(), bool)
        if virtual is not None and self.loop.as_predicted:
            first = (row for row in virtual.rows if row.step == (not virtual.limits[row.limit].has_input))
            imposed = {virtual.limits[row.limit] for row in first if row.weight is None}
            found[: len(self.model.limits)] = [limit in imposed for limit in self.model.limits]
        return found

    @cached_property
    def predicted(self) -> tuple[Clearance, Mask] | None:
        """Rows that keep an MPC's own from binding where they hold, and the states that each reads.

        A barrier's row h(x') <= (1 - rate) h(x) cannot bind where h is negative and does not rise.
        """
        if (virtual := self.loop.controller.virtual) is None:
            return None
        own = self.loop.controller.model
        rows = own.lower(limit.h for limit in virtual.limits)
        barriers = rows[sorted({row.limit for row in virtual.rows if row.decay}), 0]
        discrete = own.plant.kind == "discrete"
        rises = ca.substitute(barriers, own.x, own.f) - barriers if discrete else ca.jtimes(barriers, own.x, own.f)
        graph, states = self._ours(ca.vertcat(rows, rises)), reads(ca.vertcat(rows, barriers), own.x)
        return Clearance(self.model, graph, self.z[len(own.window) :, 0]), states

    @cached_property
    def drifts(self) -> list[ca.SX]:
        """The plant's; and if an MPC predicts with another, that one too."""
        true, own = self.model.bound(self.model.drift, self.model.w), self.loop.controller.model
        return [true] if self.loop.as_predicted or self.predicted is None else [true, self._ours(own.drift)]

    @cached_property
    def sensed(self) -> ca.SX | None:
        """Besides the drifts and the predicted rows, all that the input depends on. None if that is not known."""
        if self.loop.law is not None or self.predicted is None:
            return self.loop.law
        own = self.loop.controller.model
        return self._ours(own.lower([own.problem.cost.stage, own.problem.cost.terminal]))

    def inputs(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Bounds on an explicit law."""
        return self._law.plain(low, high)

    def velocities(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Bounds on the drifts over boxes of `z`; NaN where they may be undefined."""
        shape = len(self.drifts), len(self.model.window), low.shape[1]
        least, most = self._drifts.plain(low, high)
        return least.reshape(shape).min(0), most.reshape(shape).max(0)

    def drop_out(self, states: Mask, low: Floats, high: Floats) -> Mask:
        """Whether, over each box of `z`, these (state, box) move neither the other states nor the input."""
        moved = (self._dependence.slopes(low, high) != 0).any(1) & states.T[:, None]
        moved[:, : len(self.drifts) * len(states)] &= ~np.tile(states.T, len(self.drifts))[:, :, None]
        return np.asarray(~moved.any((1, 2)))

    @cached_property
    def step(self) -> Enclosure:
        """Of an explicit loop's next state, in the states and the disturbances."""
        model = self.model
        return enclosure(ca.vertcat(model.x, model.w), self.loop.closed(self.loop.next_state), len(model.window))

    def _ours(self, graph: ca.SX) -> ca.SX:
        """A graph of the controller's model, with its values, in the true plant's symbols."""
        own = self.loop.controller.model
        return own.function(graph)(self.model.x, self.model.u, own.nominal, own.values, 0.0)

    @cached_property
    def _law(self) -> Enclosure:
        return enclosure(self.model.x, self.loop.law)

    @cached_property
    def _drifts(self) -> Enclosure:
        return enclosure(self.z, ca.vertcat(*self.drifts))

    @cached_property
    def _dependence(self) -> Enclosure:
        return enclosure(self.z, ca.vertcat(*self.drifts, self.sensed), len(self.model.window))
