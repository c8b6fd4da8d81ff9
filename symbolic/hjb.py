"""The control-affine split, the greedy policy, and the residuals of the HJB and Bellman equations.

Parameters take their values here, and disturbances their nominal ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from feasym.symbolic.algebra import degree, exact, substitute, symbols_in
from feasym.symbolic.basis import derivative
from feasym.symbolic.errors import ModelError, located
from feasym.symbolic.expressions import Expression
from feasym.symbolic.feedback import feedback, state_function
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem, require_problem
from feasym.symbolic.saturation import Saturation, clip

MAX_COUPLED_INPUTS = 4  # the bounded minimiser has a branch for each of 3^m faces
_ROUNDING = sp.Rational(1, 10**11)


def nominal(plant: Plant, value: sp.Expr) -> sp.Expr:
    return substitute(plant.bind(value), dict(zip(plant.w, map(exact, plant.nominal), strict=True)))


def of_states(value: object, plant: Plant) -> sp.Expr:
    """A user's expression of the states, at the parameters' values."""
    return plant.bind(state_function(value, plant))


def bound_feedback(policy: Any, plant: Plant) -> list[sp.Expr]:
    """A user's policy, at the parameters' values."""
    return [plant.bind(formula) for formula in feedback(policy, plant)]


def require_stationary(problem: Problem) -> None:
    """Refuse a problem whose value is not a function of the state alone."""
    plant = require_problem(problem).plant
    if plant.kind == "caputo":
        raise ModelError("[time] kind: a Caputo plant remembers its past, so it has no HJB equation in its state.")
    if plant.uses_time(*plant.dynamics.values(), problem.cost.stage):
        raise ModelError("the model uses the time t, but this HJB equation is stationary; take t out of the model.")


def affine_split(plant: Plant) -> tuple[sp.Matrix, sp.Matrix]:
    """f(x) and g(x) of dx/dt = f + g u."""
    rates = [nominal(plant, rate) for rate in plant.f]
    gains = [[_without(derivative(rate, u), plant.u) for u in plant.u] for rate in rates]
    for state, rate, row in zip(plant.x, rates, gains, strict=True):
        if symbols_in(*row) & set(plant.u) or _jumps(rate, plant.u):
            raise ModelError(
                f"[dynamics] {state}: it is not affine in the inputs, but the HJB methods need f(x) + g(x) u, to solve "
                "a model or to learn from its log; make the input a state and its rate the new input."
            )
    idle = dict.fromkeys(plant.u, sp.S.Zero)
    return sp.Matrix([substitute(rate, idle) for rate in rates]), sp.Matrix(gains)


@dataclass(frozen=True)
class InputCost:
    """A cost  Q(x) + (u - c(x))'R(x)(u - c(x))  on bounded inputs, which may trade theirs for a saturation's."""

    u: tuple[sp.Symbol, ...]
    quadratic: sp.Expr
    weight: sp.Matrix
    cheapest: sp.Matrix
    bounds: tuple[tuple[sp.Expr, sp.Expr], ...]
    saturations: tuple[Saturation | None, ...]

    @classmethod
    def of(cls, problem: Problem, stage: sp.Expr | None = None) -> InputCost:
        plant, u = problem.plant, problem.plant.u
        stage = nominal(plant, problem.cost.stage) if stage is None else stage
        if not u:
            raise ModelError("[inputs]: a policy needs at least one; add it with its bounds, such as u = [-inf, inf].")
        gradient = sp.Matrix([derivative(stage, each) for each in u])
        weight = sp.Matrix([[_without(derivative(entry, each) / 2, u) for each in u] for entry in gradient])
        if symbols_in(*weight) & set(u) or _jumps(stage, u):
            raise ModelError(
                "[cost] stage: it is not quadratic in the inputs, so the greedy policy has no formula; "
                f"price them with terms such as {u[0]}**2."
            )
        if any(weight[k, k] == 0 for k in range(len(u))) or (not weight.free_symbols and not _positive(weight)):
            raise ModelError(
                "[cost] stage: its weight on the inputs is not positive definite; "
                f"add a term such as {' + '.join(f'{each}**2' for each in u)}."
            )
        cheapest = _solved(weight, -gradient.xreplace(dict.fromkeys(u, sp.S.Zero)) / 2)
        bounds = tuple((plant.bind(each.low), plant.bind(each.high)) for each in plant.inputs)
        with located("[cost] saturation"):
            saturations = _saturations(problem.cost.saturation, u, weight, cheapest, bounds)
        return cls(u, stage, weight, cheapest, bounds, saturations)

    @property
    def is_bounded(self) -> bool:
        return any(end.is_finite for ends in self.bounds for end in ends)

    @property
    def is_plain(self) -> bool:
        """Whether the greedy policy is linear in g'∇V with constant coefficients."""
        return not (self.is_bounded or self.weight.free_symbols or self.cheapest.free_symbols)

    @property
    def state_cost(self) -> sp.Expr:
        """Q(x)."""
        return substitute(self.quadratic, dict(zip(self.u, self.cheapest, strict=True)))

    def stage(self, inputs: Sequence[sp.Expr]) -> sp.Expr:
        """The cost that is minimised, at these inputs."""
        if not any(self.saturations):
            return substitute(self.quadratic, dict(zip(self.u, inputs, strict=True)))
        terms = zip(self.saturations, inputs, self.cheapest, self.weight.diagonal(), strict=True)
        return self.state_cost + sum(r * (limit.cost(u) if limit else (u - c) ** 2) for limit, u, c, r in terms)

    def greedy(self, pull: sp.Matrix) -> list[sp.Expr]:
        """The inputs within their bounds that minimise  stage + pull'u,  where pull = g'∇V."""
        demand = _solved(self.weight, -pull / 2)
        free = self.cheapest + demand
        if self.is_bounded and not self.weight.is_diagonal():
            free = self._on_best_face(free)
        terms = zip(self.saturations, demand, free, self.bounds, strict=True)
        return [limit(wanted) if limit else clip(u, *ends) for limit, wanted, u, ends in terms]

    def least(self, pull: sp.Matrix) -> sp.Expr:
        """The minimum that `greedy` attains."""
        inputs = self.greedy(pull)
        if not any(self.saturations):
            return self.stage(inputs) + pull.dot(inputs)
        terms = zip(self.saturations, pull, self.weight.diagonal(), strict=True)
        gains = (r * limit.least(-y / (2 * r)) if limit else -(y**2) / (4 * r) for limit, y, r in terms)
        return self.state_cost + pull.dot(self.cheapest) + sum(gains)

    def _on_best_face(self, free: sp.Matrix) -> sp.Matrix:
        """The point of the box nearest to `free` in the norm of R: the face whose KKT conditions hold."""
        m = len(self.u)
        if m > MAX_COUPLED_INPUTS:
            raise ModelError(
                f"[cost] stage: it couples {m} bounded inputs, and the limit is {MAX_COUPLED_INPUTS}; "
                "remove the products of different inputs."
            )
        target, branches = sp.Matrix(sp.symbols(f"v:{m}", cls=sp.Dummy)), []
        for face in product(*([None, *(side for side in (0, 1) if ends[side].is_finite)] for ends in self.bounds)):
            loose = [k for k in range(m) if face[k] is None]
            u = sp.Matrix([target[k] if side is None else self.bounds[k][side] for k, side in enumerate(face)])
            if loose:
                move = _solved(self.weight[loose, loose], (self.weight * (target - u))[loose, :])
                for k, change in zip(loose, move, strict=True):
                    u[k] += change
            gradient, tests = self.weight * (u - target), []
            for k, (side, (low, high)) in enumerate(zip(face, self.bounds, strict=True)):
                if side is None:  # with some slack, so that rounding leaves no crack between two faces
                    tests += [u[k] >= low - _ROUNDING * (1 + abs(low))] if low.is_finite else []
                    tests += [u[k] <= high + _ROUNDING * (1 + abs(high))] if high.is_finite else []
                else:
                    tests.append(gradient[k] <= 0 if side else gradient[k] >= 0)
            branches.append((u, sp.And(*tests)))
        cases = (
            sp.Piecewise(*((u[k], test) for u, test in branches), (target[k], True), evaluate=False) for k in range(m)
        )
        with sp.evaluate(False):
            chosen = [case.xreplace(dict(zip(target, free, strict=True))) for case in cases]
        return sp.Matrix(chosen)


def pull_of(plant: Plant, value: sp.Expr) -> sp.Matrix:
    """g'∇V."""
    gains = affine_split(plant)[1]
    return gains.T * sp.Matrix([derivative(value, x) if any(gains[i, :]) else 0 for i, x in enumerate(plant.x)])


def greedy_policy(problem: Problem, value: Expression) -> list[sp.Expr]:
    """The inputs within their bounds that minimise the residual of `value`, one expression an input."""
    require_stationary(problem)
    plant = problem.plant
    with located("value"):
        value = of_states(value, plant)
    if plant.kind != "discrete":
        return InputCost.of(problem).greedy(pull_of(plant, value))
    total = nominal(plant, problem.cost.stage) + _after_a_step(plant, value)
    if degree([total], plant.u) > 2 or problem.cost.saturation:
        raise ModelError(
            "policy: the cost plus the next value is not quadratic in the inputs, "
            "so the greedy policy has no formula; give a policy."
        )
    return InputCost.of(problem, total).greedy(sp.zeros(len(plant.u), 1))


def hjb_residual(problem: Problem, value: Expression, policy: Any = None) -> sp.Expr:
    """∇V'f(x, u) + l(x, u), or for a discrete plant l(x, u) + V(f(x, u)) - V(x). It is zero for the optimal V.

    `policy` gives u, and is the greedy one by default.
    """
    require_stationary(problem)
    plant = problem.plant
    with located("value"):
        value = of_states(value, plant)
    gradient = sp.Matrix([derivative(value, x) for x in plant.x])
    if policy is None and plant.u and plant.kind != "discrete":
        drift, gains = affine_split(plant)
        return gradient.dot(drift) + InputCost.of(problem).least(gains.T * gradient)
    if policy is None:
        inputs = greedy_policy(problem, value) if plant.u else []
    else:
        with located("policy"):
            inputs = bound_feedback(policy, plant)
    applied = dict(zip(plant.u, inputs, strict=True))
    if plant.kind == "discrete":
        change = _after_a_step(plant, value) - value
    else:
        change = gradient.dot([nominal(plant, rate) for rate in plant.f])
    if problem.cost.saturation:
        return substitute(change, applied) + InputCost.of(problem).stage(inputs)
    return substitute(change + nominal(plant, problem.cost.stage), applied)


def _after_a_step(plant: Plant, value: sp.Expr) -> sp.Expr:
    return substitute(value, {x: nominal(plant, after) for x, after in zip(plant.x, plant.f, strict=True)})


def _without(value: sp.Expr, u: Sequence[sp.Symbol]) -> sp.Expr:
    """`value`, multiplied out if it mentions the inputs, which may then cancel."""
    return sp.expand_mul(value) if symbols_in(value) & set(u) else value


def _jumps(value: sp.Expr, u: Sequence[sp.Symbol]) -> bool:
    """Whether the inputs pass through a kink or a step, which derivatives do not show."""
    return any(part.has(*u) for part in value.atoms(sp.Abs, sp.sign, sp.Heaviside, sp.core.relational.Relational))


def _positive(weight: sp.Matrix) -> bool:
    matrix = np.array(weight.tolist(), dtype=float)
    scale = np.sqrt(np.abs(matrix.diagonal()))
    return bool(np.linalg.eigvalsh(matrix / scale / scale[:, None]).min() > 1e-12)


def _solved(matrix: sp.Matrix, column: sp.Matrix) -> sp.Matrix:
    if matrix.is_diagonal():
        return sp.Matrix([entry / pivot for entry, pivot in zip(column, matrix.diagonal(), strict=True)])
    return matrix.inv("LU") * column


def _saturations(
    name: str | None, u: Sequence[sp.Symbol], weight: sp.Matrix, cheapest: sp.Matrix, bounds: Sequence[Any]
) -> tuple[Saturation | None, ...]:
    if name is None:
        return (None,) * len(u)
    if not weight.is_diagonal() or cheapest.free_symbols:
        raise ModelError("it needs a cost with no product of an input and another variable; remove those, or this key.")
    found = []
    for symbol, rest, (low, high) in zip(u, cheapest, bounds, strict=True):
        if low.is_finite != high.is_finite:
            raise ModelError(f"{symbol} has only one bound; give it two, or remove this key.")
        if not low < rest < high:
            raise ModelError(f"{symbol} is cheapest at {float(rest):g}, not inside its bounds; widen them.")
        found.append(Saturation(name, low, high, rest) if low.is_finite else None)
    if not any(found):
        raise ModelError("no input is bounded; give bounds in [inputs], or remove this key.")
    return tuple(found)
