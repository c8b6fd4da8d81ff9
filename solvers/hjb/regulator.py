"""A problem as the HJB solvers see it: the goal, the cost and the greedy law. None of it needs the dynamics."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.codegen.lowering import lower
from feasym.codegen.targets.numpy import column_kernel
from feasym.solvers.core.arrays import Floats, Mask, describe
from feasym.solvers.core.model import lowered
from feasym.solvers.core.setpoint import Setpoint, complete, stated
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError
from feasym.symbolic.hjb import InputCost, require_stationary
from feasym.symbolic.problem import Problem

_AT_MINIMUM = 1e-6  # how far the cost's minimum may lie from the setpoint, in windows


class Graph:
    """A CasADi function with one output, which also runs on batches of columns."""

    def __init__(self, arguments: list[ca.SX], output: ca.SX) -> None:
        self.casadi = ca.Function("hjb", arguments, [ca.cse(ca.densify(output))])

    @cached_property
    def _kernel(self) -> Callable[..., Floats]:
        return column_kernel(self.casadi)

    def __call__(self, *columns: Floats) -> Floats:
        return self._kernel(*columns)

    def at(self, *point: Floats) -> Floats:
        return self.casadi(*point).full()


class RegulationProblem:
    """`greedy(x, g'∇V)` gives the inputs, `stage(x, u)` the cost that is minimised, and `state_cost(x)` its least."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.plant, self.model = problem, problem.plant, lowered(problem)
        self.cost = cost = InputCost.of(problem)
        self.x, self.u, self.pull = self.model.x, self.model.u, ca.SX.sym("y", len(self.plant.u))
        pull = sp.Matrix([sp.Dummy() for _ in self.plant.u])
        symbols = ca.vertcat(self.x, self.u, self.pull).elements()
        self._bindings = dict(zip([*self.plant.x, *self.plant.u, *pull], symbols, strict=True))
        self.greedy = Graph([self.x, self.pull], self.lower(cost.greedy(pull)))
        self.stage = Graph([self.x, self.u], self.lower([cost.stage(self.plant.u)]))
        self.state_cost = Graph([self.x], self.lower([cost.state_cost]))

    def lower(self, expressions: Any) -> ca.SX:
        return lower(expressions, self._bindings)

    def goal(self, with_dynamics: bool) -> Setpoint:
        """The setpoint, once it is known that resting there is free. With no dynamics the cost gives its inputs."""
        n, given = len(self.plant.x), stated(self.model)
        x = np.nan_to_num(given[:n])
        if self.problem.setpoint and (free := np.isnan(given[:n])).any():
            # A Newton step takes the states that are not stated to where the cost is least.
            newton = Graph([self.x], ca.horzcat(*ca.hessian(self.state_cost.casadi(self.x), self.x)))
            rows = np.nan_to_num(newton.at(x), posinf=0.0, neginf=0.0)[free]
            x[free] -= np.linalg.lstsq(rows[:, :n][:, free], rows[:, n])[0]
        u = np.where(np.isnan(given[n:]), Graph([self.x], self.lower(self.cost.cheapest)).at(x)[:, 0], given[n:])
        goal = complete(self.model, np.nan_to_num(np.append(x, u))) if with_dynamics else Setpoint(x, u)
        if not ((self.model.bounds[:, 0] <= goal.u) & (goal.u <= self.model.bounds[:, 1])).all():
            raise ModelError(f"[setpoint]: {describe(self.plant.u, goal.u)} is beyond the input bounds; widen them.")
        self._require_free(goal)
        return goal

    @cached_property
    def loose(self) -> Mask:
        """The states that only the dynamics can place: a partial [setpoint] leaves them out, and so does the cost."""
        used = symbols_in(self.cost.state_cost, *self.cost.cheapest)
        unpriced = np.array([bool(self.problem.setpoint) and x not in used for x in self.plant.x])
        return np.asarray(unpriced & np.isnan(stated(self.model)[: len(unpriced)]))

    def curvature(self, goal: Setpoint) -> Floats:
        """Half the cost's Hessian at the goal: [[Q, N], [N', R]]."""
        hessian = ca.hessian(self.lower([self.cost.quadratic]), ca.vertcat(self.x, self.u))[0]
        return np.nan_to_num(Graph([self.x, self.u], hessian / 2).at(goal.x, goal.u), posinf=0.0)

    def weight(self, goal: Setpoint) -> Floats:
        """R at the goal."""
        return Graph([self.x], self.lower(self.cost.weight)).at(goal.x).reshape(len(goal.u), -1)

    def window(self, goal: Setpoint) -> Floats:
        """The model's window, with each periodic state centred on the goal."""
        window = self.model.window.copy()
        for index, state in enumerate(self.plant.states):
            if state.periodic:
                window[index] += goal.x[index] - window[index].mean()
            if not window[index, 0] <= goal.x[index] <= window[index, 1]:
                raise ModelError(
                    f"[states] {state.name}: the setpoint {goal.x[index]:g} is outside its window; widen it."
                )
        return window

    def nearest_turn(self, states: Floats, goal: Setpoint) -> Floats:
        """The states with each periodic one brought within half a period of the goal."""
        periodic = [index for index, state in enumerate(self.plant.states) if state.periodic]
        if periodic:
            states, period = states.copy(), np.ptp(self.model.window[periodic], axis=1)[:, None]
            states[periodic] -= period * np.round((states[periodic] - goal.x[periodic, None]) / period)
        return states

    def checked_state_cost(self, states: Floats) -> Floats:
        """Q at these states, where it must be finite and not negative, and R positive definite."""
        cost = self.state_cost(states)[0]
        bad = ~(cost >= -1e-12 * np.abs(cost[np.isfinite(cost)]).max(initial=0.0)) | np.isinf(cost)
        if self.cost.weight.free_symbols:
            weights = Graph([self.x], self.lower(self.cost.weight))(states).T.reshape(-1, *self.cost.weight.shape)
            bad |= np.linalg.eigvalsh(np.nan_to_num(weights))[:, 0] <= 0
        if bad.any():
            raise ModelError(
                f"[cost] stage: at {describe(self.plant.x, states[:, np.argmax(bad)])} it can be negative or is not "
                "finite; make it positive away from the setpoint."
            )
        if not cost.any():
            raise ModelError(f"[cost] stage: it puts no price on the states; add a term such as {self.plant.x[0]}**2.")
        return np.maximum(cost, 0.0)

    def _require_free(self, goal: Setpoint) -> None:
        spans, cost = np.ptp(self.model.window, axis=1), self.lower([self.cost.quadratic])
        value, *gradient = Graph([self.x, self.u], ca.vertcat(cost, ca.gradient(cost, self.x))).at(goal.x, goal.u)[:, 0]
        nearby = self.state_cost(goal.x[:, None] + np.hstack([np.diag(spans), -np.diag(spans)]) / 2)
        size = np.abs(nearby[np.isfinite(nearby)]).max(initial=0.0)
        if not abs(value) <= _AT_MINIMUM**2 * size or (np.abs(gradient) * spans > _AT_MINIMUM * size).any():
            names, point = (*self.plant.x, *self.plant.u), np.append(goal.x, goal.u)
            example = [f"({s} {'-+'[int(v < 0)]} {abs(v):.12g})**2" for s, v in zip(names, point, strict=True) if v]
            raise ModelError(
                f"[cost] stage: it is not zero and least at the setpoint {describe(names, point)}, so no run has a "
                + (
                    f"finite cost; write it with {' and '.join(example)}."
                    if example
                    else "finite cost; add [setpoint]."
                )
            )


@lru_cache(maxsize=16)
def _regulator(problem: Problem) -> RegulationProblem:
    return RegulationProblem(problem)


def regulator(problem: Problem) -> RegulationProblem:
    """The problem lowered, if it is one for these solvers."""
    require_stationary(problem)
    remedy = "use fs.solve_constrained (feasym constrain)"
    if problem.constraints:
        raise ModelError(
            f"[constraints] {problem.constraints[0].name}: the HJB solvers keep only the bounds in [inputs]; {remedy}."
        )
    if problem.plant.kind == "discrete":
        raise ModelError(f"[time] kind: the HJB solvers need a continuous plant; for a discrete one {remedy}.")
    return _regulator(problem)
