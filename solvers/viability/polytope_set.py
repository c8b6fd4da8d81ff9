"""The largest EFR of a linear plant with polyhedral constraints."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp

from feasym.solvers.control.controller import Action, Status
from feasym.solvers.control.mpc.regions.mpc import LinearMPC
from feasym.solvers.control.mpc.regulator import any_regulator
from feasym.solvers.control.mpc.terminal import relations
from feasym.solvers.core.affine import affine_system, scaled, scaled_view
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.polyhedra import Shape, box, values
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.core.recursion import largest_invariant
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.input_program import InputProgram
from feasym.solvers.viability.safe_set import SafeSet
from feasym.symbolic.algebra import exact
from feasym.symbolic.mpc import MPC
from feasym.symbolic.problem import Problem

_PLAN_HORIZON = 60
_STRETCH = 1e-3
_ENTRIES_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False, repr=False)
class PolytopeSet(SafeSet):
    """`inner` is invariant, and nothing beyond `outer` is safe. They are equal where the set is exact.

    Where the facets were too many to close the gap, `horizon` is not 0. A state in the gap is then inside if a plan
    of that length takes it into `inner`, and lost if no plan of that length keeps the constraints.
    """

    problem: Problem
    inner: Polytope
    outer: Polytope
    horizon: int = 0
    polyhedral = True

    @property
    def polytopes(self) -> tuple[Polytope, Polytope]:
        return self.inner, self.outer

    @classmethod
    def of(cls, model: Model, states: Floats | None) -> PolytopeSet:
        """Besides the window, an inner bound must serve these `states`."""
        system, view, scales = affine_system(model), scaled_view(model, states), model.scales
        bounds = largest_invariant(system, view, scales.noise)
        if bounds.exact:
            polytope = Polytope.of(bounds.outer, scales)
            return cls(model.problem, polytope, polytope)
        inner, horizon = bounds.inner, 0
        if inner is None and (regulator := any_regulator(system)):
            inner = largest_invariant(system.closed(regulator.law), view, scales.noise).inner
            if inner is None and not system.spread.any():
                inner = Shape.of(box(regulator.rest, regulator.rest))
            horizon = 0 if inner is None or inner.empty or system.spread.any() else _PLAN_HORIZON
        inside = Polytope.of(inner or Shape.nothing(system.n), scales, "inner")
        return cls(model.problem, inside, Polytope.of(bounds.outer, scales, "outer"), horizon)

    def margin(self, states: Floats) -> Floats:
        margin = self.inner.excess(states)
        if self.horizon:
            # The set is convex, so a state is deep if one a little further from the centre is inside.
            depth = float(self.inner.excess(self._centre)[0]) * _STRETCH / (1 + _STRETCH)
            for level, points in ((depth, self._stretched(states)), (0.0, states)):
                gap = np.flatnonzero((margin > level) & (self.outer.excess(points) <= 0))
                margin[gap[_plans(self._arriving, points[:, gap]).status == Status.SOLVED]] = level
        return margin

    def decide(self, states: Floats) -> tuple[Mask, Mask]:
        inside = self.margin(states) <= 0
        # An outer bound that has converged is off by round-off, and the states on it may be inside.
        lost = self.outer.excess(states) > (0.0 if self.outer.exact else TOLERANCE / 10)
        if self.horizon:
            gap = ~(inside | lost)
            lost[gap] = self.lasting(states[:, gap]).status == Status.PROVEN_INFEASIBLE
        return inside, lost

    def lasting(self, states: Floats) -> Action:
        """Plans that keep the constraints for `horizon` steps."""
        return _plans(self._lasting, states)

    def safest(self, states: Floats) -> Floats:
        program, block = InputProgram(lowered(self.problem)), max(1, _ENTRIES_AT_ONCE // (1 + len(self._rows)))
        inputs = np.empty((len(program.scale), states.shape[1]))
        for start in range(0, states.shape[1], block):
            rows = self.rows_at(states[:, start : start + block])
            inputs[:, start : start + block] = program.inputs(program.deepest(*rows, self.input_rows))
        if self.horizon:
            gap = np.flatnonzero(self.inner.excess(states) > 0)
            if len(gap):  # a plan rides the boundary; a blend with the centre's input keeps off it
                beyond, central = _plans(self._arriving, self._stretched(states[:, gap])), self.safest(self._centre)
                deep = beyond.status == Status.SOLVED
                inputs[:, gap[deep]] = ((beyond.inputs + _STRETCH * central) / (1 + _STRETCH))[:, deep]
                own, gap = _plans(self._arriving, states[:, gap[~deep]]), gap[~deep]
                inputs[:, gap] = np.where(own.status == Status.SOLVED, own.inputs, inputs[:, gap])
        return inputs

    def rows_at(self, states: Floats) -> tuple[Floats, Floats]:
        """Offsets and slopes in the scaled input: `inner` at the worst next state, then the `input_rows`."""
        n = len(states)
        offsets = values(self._rows[:, [*range(n), -1]], scaled(lowered(self.problem), states))
        return offsets, self._rows[None, :, n:-1]

    @property
    def input_rows(self) -> int:
        return len(self._rows) - len(self.inner.b)

    @property
    def _centre(self) -> Floats:
        return np.asarray(self.inner.centre)[:, None]

    def _stretched(self, states: Floats) -> Floats:
        return states + _STRETCH * (states - self._centre)

    @cached_property
    def _rows(self) -> Floats:
        model = lowered(self.problem)
        system = affine_system(model)
        return np.vstack([system.after(self.inner.rows), system.limits[: len(model.limits)][~model.on_state]])

    @cached_property
    def _arriving(self) -> LinearMPC:
        return self._planner(relations(self.problem, self.inner))

    @cached_property
    def _lasting(self) -> LinearMPC:
        return self._planner([])

    def _planner(self, terminal: list[sp.Basic]) -> LinearMPC:
        plant, scales = self.problem.plant, lowered(self.problem).scales
        origins, sizes = [*scales.centre, *scales.input_origin], [*scales.state, *scales.input]
        terms = zip(plant.x + plant.u, origins, sizes, strict=True)
        problem = self.problem.replace(cost=sum(((z - exact(o)) / exact(s)) ** 2 for z, o, s in terms), mpc=None)
        return LinearMPC(lowered(problem), MPC(self.horizon, terminal=terminal))


def _plans(mpc: LinearMPC, states: Floats) -> Action:
    if not states.shape[1]:
        return Action(np.empty((len(mpc.model.bounds), 0)), np.empty(0, int), mpc.start(0))
    return mpc.act(states, mpc.start(states.shape[1]))
