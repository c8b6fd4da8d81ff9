"""A problem as graphs to bound. Parameters are put in by exact algebra first, so each number is rounded once."""

import itertools
from collections.abc import Iterable
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.codegen.intervals.enclosure import Enclosure
from feasym.codegen.lowering import lower
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import lowered
from feasym.solvers.proofs.checker import claims
from feasym.symbolic.errors import ModelError
from feasym.symbolic.problem import Problem
from feasym.symbolic.sampling import advance


class IntervalModel:
    """`sampled` chooses the step map of a continuous plant in place of its differential equation."""

    def __init__(self, problem: Problem, sampled: bool) -> None:
        self.problem, self.plant, model = problem, problem.plant, lowered(problem)
        plant = self.plant
        if plant.kind == "caputo" or not model.timeless:
            raise ModelError("proofs need a plant with no memory and no time t; make t a state, or certify another.")
        if sampled and plant.dt is None:
            raise ModelError("[time] step: sets and runs are proven for a sampled plant; give a step.")
        self.continuous = plant.kind == "continuous" and not sampled
        self.sampling = claims.CONTINUOUS if self.continuous else model.sampling
        self.x, self.u, self.w = model.x, model.u, model.w
        self.disturbances = claims.outward(plant.ranges(plant.disturbances))
        self.nominal = claims.outward(np.repeat(plant.nominal[:, None], 2, 1))
        self.rate = self.function(map(plant.bind, plant.f))
        self.state_rows, self.input_rows = (self.function(claims.rows(problem, kind)) for kind in (False, True))

    def function(self, expressions: Iterable[sp.Expr]) -> ca.Function:
        """A column as a function of (x, u, w)."""
        plant, arguments = self.plant, [self.x, self.u, self.w]
        bindings = dict(zip([*plant.x, *plant.u, *plant.w], ca.vertcat(*arguments).elements(), strict=True))
        return ca.Function("rows", arguments, [lower(expressions, bindings)])

    def of_states(self, expressions: Iterable[sp.Expr]) -> ca.Function:
        return ca.Function("of_states", [self.x], [self.function(expressions)(self.x, self.u, self.w)])

    def rows(self, x: ca.SX, u: ca.SX) -> ca.SX:
        return ca.vertcat(self.state_rows(x, u, self.w), self.input_rows(x, u, self.w))

    def moved(self, x: ca.SX, u: ca.SX) -> ca.SX:
        """The derivative, or the next state."""
        method, substeps = self.sampling
        if method in ("continuous", "discrete"):
            return self.rate(x, u, self.w)
        if method == "exact":
            after = x + ca.mtimes(ca.sparsify(ca.DM(claims.hold(self.plant))), self.rate(x, u, self.w))
        else:
            after = advance(method, substeps, lambda _, state: self.rate(state, u, self.w), 0.0, x, self.plant.dt)
        for index, held in self.plant.held.items():
            after[index] = u[held]
        return after

    def bounds(
        self, varying: ca.SX, outputs: list[Any], *others: ca.SX, acting: Floats | None = None
    ) -> DisturbedEnclosure:
        """Of `varying` and `others`, under the disturbances in `acting`, or the nominal ones."""
        column = ca.densify(ca.vertcat(ca.SX(0, 1), *outputs))
        function = ca.Function("bounded", [ca.vertcat(varying, *others, self.w)], [column])
        return DisturbedEnclosure(Enclosure(function, varying.numel()), self.nominal if acting is None else acting)

    def lattice(self, count: int) -> Floats:
        """Rows of inputs spread over the bounds, ends included. An unbounded input rests."""
        axes = [
            np.unique(np.linspace(low, high, count)) if np.isfinite(high - low) else [np.clip(0.0, low, high)]
            for low, high in self.plant.bounds
        ]
        return np.array(list(itertools.islice(itertools.product(*axes), 729)), float)


class DisturbedEnclosure:
    """An enclosure whose last inputs, the disturbances, are the same for every box."""

    def __init__(self, enclosure: Enclosure, acting: Floats) -> None:
        self.enclosure, self.acting = enclosure, acting

    def __call__(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """On slightly wider boxes, so that nothing is settled by less than the checker's balls can resolve."""
        low, high = self._ends(low, high)
        room = 1e-7 * (high - low)
        return self.enclosure(low - room, high + room)

    def plain(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return self.enclosure.plain(*self._ends(low, high))

    def jacobians(self, low: Floats, high: Floats) -> Floats:
        return self.enclosure.slopes(*self._ends(low, high))

    def _ends(self, low: Floats, high: Floats) -> list[Floats]:
        return [stacked(end, acting) for end, acting in zip((low, high), self.acting.T, strict=True)]


def stacked(columns: Floats, shared: Floats) -> Floats:
    """The columns, each with the same entries below it."""
    return np.vstack([columns, np.broadcast_to(shared[:, None], (len(shared), columns.shape[1]))])


def around(values: Floats) -> tuple[Floats, Floats]:
    """Ends that hold the exact numbers which these were rounded from."""
    low, high = np.moveaxis(claims.outward(values[..., None]), -1, 0)
    return low, high
