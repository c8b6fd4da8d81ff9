"""A safe set that the user gives as a barrier function."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Kernel, lowered
from feasym.solvers.core.solutions import PlainData
from feasym.solvers.viability.game import worst_limit
from feasym.solvers.viability.safe_set import MARGIN
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError, located
from feasym.symbolic.expressions import Constraint, adopt
from feasym.symbolic.problem import Problem


@dataclass(frozen=True, eq=False)
class Barrier(PlainData):
    """The states that keep the constraints and B(x) <= 0, for each B of `functions`.

    A step must keep B(x') <= (1 - rate) B(x). A plant with no step must keep dB/dt <= -rate B.
    """

    problem: Problem
    functions: tuple[sp.Expr, ...]
    rate: float
    usual_margin = MARGIN

    @classmethod
    def of(cls, problem: Problem, given: Any, rate: Any) -> Barrier:
        """From relations, or from expressions that are at most 0 inside."""
        plant, functions = problem.plant, []
        with located("safe_set"):
            for item in given if isinstance(given, list | tuple) else [given]:
                value = plant.expand(adopt(item, plant.scope))
                rows = Constraint.of("", value <= 0 if isinstance(value, sp.Expr) else value, plant.scope).rows
                functions += [plant.finite(h) for h, _ in rows]
            used = symbols_in(*functions)
            if others := used - {*plant.x, *plant.p}:
                raise ModelError(f"it uses {min(map(str, others))}, but it may use only states and parameters.")
            if not used & set(plant.x):
                raise ModelError('it holds no state; give a largest EFR, or a relation such as "d >= v**2/20".')
        with located("rate"):
            rate, most = plant.number(1 if rate is None else rate), np.inf if plant.dt is None else 1
            if not (0 < rate <= most and np.isfinite(rate)):
                raise ModelError(f"got {rate:g}, but it must be above 0{' and at most 1' * (most == 1)}.")
        return cls(problem, tuple(functions), rate)

    def margin(self, states: Floats) -> Floats:
        model = lowered(self.problem)
        margin = np.maximum(self._now(states).max(0), worst_limit(model, states))
        return np.where(np.isnan(margin), np.inf, margin)

    @cached_property
    def scaled(self) -> ca.SX:
        model = lowered(self.problem)
        rows = model.lower(self.functions)
        return rows / ca.DM(model.row_scales(rows))

    @cached_property
    def _now(self) -> Kernel:
        return lowered(self.problem).kernel(self.scaled)

    @cached_property
    def conditions(self) -> tuple[ca.SX, ca.SX, ca.SX, ca.SX]:
        """Scaled rows to keep at most 0: constraints with an input, the next state's, the rate's, and this state's."""
        model, B = lowered(self.problem), self.scaled
        h = (model.h / ca.DM(model.limit_scales)).elements() if model.limits else []
        alone, mixed = (
            ca.vertcat(*(row for row, on in zip(h, model.on_state, strict=True) if on == k)) for k in (1, 0)
        )
        if model.plant.dt is None:
            slowing, staying = ca.SX(0, 1), ca.jtimes(B, model.x, model.f) / self.rate + B
        else:
            staying = ca.substitute(ca.vertcat(B, alone), model.x, model.wrap(model.next_state))
            slowing = (staying[: B.numel()] - (1 - self.rate) * B) / self.rate if self.rate < 1 else ca.SX(0, 1)
        return mixed, staying, slowing, ca.vertcat(B, alone)
