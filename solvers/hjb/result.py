"""A solution of the HJB equation, and its evidence."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp
from numpy.typing import NDArray

from feasym.solvers.control.controller import ControllerSource
from feasym.solvers.control.policies import FunctionPolicy
from feasym.solvers.core.arrays import Floats, Mask, as_states
from feasym.solvers.core.model import Model
from feasym.solvers.core.setpoint import Setpoint
from feasym.solvers.core.solutions import PlainData, require_same_variables
from feasym.solvers.hjb.features import Features
from feasym.solvers.hjb.readable import readable
from feasym.solvers.hjb.regulator import Graph, RegulationProblem, regulator
from feasym.symbolic.algebra import exact
from feasym.symbolic.basis import Basis
from feasym.symbolic.hjb import affine_split, pull_of
from feasym.symbolic.problem import Problem

_ROUNDING = 1e-9


def _empty() -> Any:
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class IterationHistory:
    """One entry a linear solve.

    kind: "bootstrap", "outer", "inner" or "damped". change: of V, as the stop rule measures it. weights: the critic's.
    """

    kind: NDArray[np.str_] = field(default_factory=_empty)
    gamma: Floats = field(default_factory=_empty)
    beta: Floats = field(default_factory=_empty)
    change: Floats = field(default_factory=_empty)
    weights: Floats = field(default_factory=_empty)

    def __len__(self) -> int:
        return len(self.kind)


@dataclass(frozen=True, eq=False, repr=False)
class ValidationRuns:
    """Closed-loop runs: `x` is (run, time, state). The cost of one that does not reach the setpoint is infinite."""

    starts: Floats
    costs: Floats
    t: Floats
    x: Floats

    @property
    def settled(self) -> Mask:
        return np.isfinite(self.costs)

    def __repr__(self) -> str:
        return f"Runs({self.settled.sum()} of {len(self.costs)} reach the setpoint)"


@dataclass(frozen=True)
class BasisTrial:
    """One basis that was tried. `fault` says why it was refused; `cost` is the mean over the common test runs."""

    degree: int | None
    features: int
    cost: float
    fault: str


@dataclass(frozen=True)
class Reading:
    """How a log was read. `misfit` is the relative residual of a polynomial plant fitted to it."""

    hold: bool
    quadrature: str
    test_function: str
    samples: int
    stretches: int
    windows: int
    dropped: int
    misfit: float


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """What was checked. From a log, `poles` and the runs are those of a plant fitted to the log.

    rank, unknowns, singular_values, column_scales, regression_residual: of the last linear system.
    domain: one row (low, high) a state. least_value: min V/‖x - x*‖² over the check points.
    eigenvalues: of V's quadratic part. hjb_residual: ‖H‖/‖l‖ on fresh points, with a model.
    """

    stop_reason: str
    history: IterationHistory = field(default_factory=IterationHistory, repr=False)
    rank: int = 0
    unknowns: int = 0
    singular_values: Floats = field(default_factory=_empty)
    column_scales: Floats = field(default_factory=_empty)
    regression_residual: float = np.nan
    domain: Floats = field(default_factory=_empty)
    least_value: float = np.nan
    eigenvalues: Floats = field(default_factory=_empty)
    hjb_residual: float = np.nan
    poles: NDArray[Any] = field(default_factory=_empty)
    runs: ValidationRuns | None = None
    lqr_runs: ValidationRuns | None = None
    reading: Reading | None = None
    trials: tuple[BasisTrial, ...] = ()

    @property
    def solves(self) -> int:
        return len(self.history)

    @property
    def inner_solves(self) -> int:
        return sum(kind in ("bootstrap", "inner") for kind in self.history.kind)

    @property
    def outer_solves(self) -> int:
        return self.solves - self.inner_solves

    @property
    def quadrature(self) -> str:
        return self.reading.quadrature if self.reading else "collocation"

    @property
    def cost_over_lqr(self) -> float:
        """The ratio of the total costs, over the test runs that both bring to the setpoint."""
        if self.runs is None or self.lqr_runs is None or not (both := self.runs.settled & self.lqr_runs.settled).any():
            return np.nan
        return float(self.runs.costs[both].sum() / self.lqr_runs.costs[both].sum())


@dataclass(frozen=True, eq=False, repr=False)
class HjbSolution(PlainData, ControllerSource):
    """V = weights'critic. Call it on states to get the inputs.

    With no `actor` the policy is greedy for V. With one, actor_weights'actor stands for -R⁻¹g'∇V/2.
    `method` is "lqr" where nothing that was tried did better. `degree` is None for a user's basis.
    """

    problem: Problem
    setpoint: Setpoint
    method: str
    degree: int | None
    critic: tuple[sp.Expr, ...]
    weights: Floats
    actor: tuple[sp.Expr, ...] | None
    actor_weights: Floats | None
    diagnostics: Diagnostics

    @property
    def history(self) -> IterationHistory:
        return self.diagnostics.history

    @property
    def name(self) -> str:
        if self.method == "lqr":
            return "LQR"
        size = f"degree {self.degree}" if self.degree else f"{len(self.critic)} features"
        return f"{'learned' if self.diagnostics.reading else 'HJB'} policy, {size}"

    @cached_property
    def value(self) -> sp.Expr:
        return Basis(self.critic).combine(self.weights.tolist())

    @cached_property
    def policy(self) -> list[sp.Expr]:
        """One expression an input, bounds included."""
        return self.formulas(self.weights, self.actor_weights)[1]

    def formulas(self, weights: Floats, actor_weights: Floats | None) -> tuple[sp.Expr, list[sp.Expr]]:
        """The value and the policy with other weights, such as rounded ones."""
        value = Basis(self.critic).combine(weights.tolist())
        if self.actor is None or actor_weights is None:
            pull = pull_of(self.problem.plant, value)
        else:
            pulls = -2 * actor_weights @ self._regulator.weight(self.setpoint)
            pull = sp.Matrix([Basis(self.actor).combine(column) for column in pulls.T.tolist()])
        return value, self._regulator.cost.greedy(pull)

    def __call__(self, states: Any) -> Floats:
        """The inputs, on the last axis. It warns outside the domain, where nothing was fitted or checked."""
        if not self.in_domain(states).all():
            warnings.warn("The policy is used outside its domain; see .in_domain(states).", stacklevel=2)
        return self._on_batch(self._inputs, states)

    def value_at(self, states: Any) -> Floats:
        return self._on_batch(lambda x: self.weights[None] @ self._critic.values(x), states)[..., 0]

    def in_domain(self, states: Any) -> Mask:
        """Whether each state lies in the window, or the extent of the points or the log.

        This is no proof that a run from it converges.
        """
        turned, (low, high) = self._on_batch(lambda x: x, states), self.diagnostics.domain.T
        slack = _ROUNDING * (high - low)
        return np.asarray(((low - slack <= turned) & (turned <= high + slack)).all(-1))

    def as_controller(self, model: Model) -> FunctionPolicy:
        require_same_variables(self.problem.plant, model.plant)
        x = self._regulator.x
        law = ca.Function("policy", [x], [self._law.casadi(self._regulator.model.wrap(x, self.setpoint.x))])
        return FunctionPolicy(model, self._anywhere, law)

    def _anywhere(self, states: Floats) -> Floats:
        return self._inputs(self._regulator.nearest_turn(states.T, self.setpoint)).T

    def _on_batch(self, function: Any, states: Any) -> Floats:
        given = as_states(states, self.problem.plant, "states")
        found = function(self._regulator.nearest_turn(given.reshape(-1, given.shape[-1]).T, self.setpoint))
        return found.T.reshape(*given.shape[:-1], len(found))

    def _inputs(self, states: Floats) -> Floats:
        # On one state CasADi's interpreter is far quicker than a NumPy call for each operation.
        inputs = self._law.at(states) if states.shape[1] == 1 else self._law(states)
        return np.clip(inputs, *self._regulator.model.bounds.T[:, :, None])  # a saturation may round past its bound

    @cached_property
    def _regulator(self) -> RegulationProblem:
        return regulator(self.problem)

    @cached_property
    def _critic(self) -> Features:
        return self._features(self.critic)

    def _features(self, expressions: tuple[sp.Expr, ...]) -> Features:
        return Features(Basis(expressions), self.problem.plant.x)

    @cached_property
    def _law(self) -> Graph:
        x = self._regulator.x
        if self.actor is None or self.actor_weights is None:
            gains = affine_split(self.problem.plant)[1]
            transposed = ca.reshape(self._regulator.lower(gains), *gains.T.shape)
            pull = ca.mtimes(transposed, ca.gradient(self._critic.combined(self.weights, x), x))
        else:
            pull = self._features(self.actor).combined(
                -2 * self.actor_weights @ self._regulator.weight(self.setpoint), x
            )
        return Graph([x], self._regulator.greedy.casadi(x, pull))

    @property
    def value_name(self) -> str:
        """V, unless the model has one of its own, such as a voltage."""
        return "V*" if any(symbol.name == "V" for symbol in self.problem.plant.x + self.problem.plant.u) else "V"

    def __str__(self) -> str:
        """The formulas to six digits, without the terms that stay below a millionth of the largest."""
        low, high = self.diagnostics.domain.T[:, :, None]
        points = low + (high - low) * np.random.default_rng(0).random((len(low), 64))

        def shown(weights: Floats, features: Features) -> Floats:
            sizes = np.abs(weights.T) * np.abs(features.values(points)).max(1)
            return weights * (sizes > 1e-6 * sizes.max(-1, keepdims=True)).T

        actor = self.actor_weights
        if self.actor is not None and actor is not None:
            actor = shown(actor, self._features(self.actor))
        value, policy = self.formulas(shown(self.weights, self._critic), actor)
        centre = dict(zip(self.problem.plant.x, self.setpoint.x.tolist(), strict=True))
        lines = zip([self.value_name, *self.problem.plant.u], [value, *policy], strict=True)
        return "\n".join(f"{name} = {readable(formula, centre)}" for name, formula in lines)

    def __repr__(self) -> str:
        return f"HjbSolution({self.problem.name!r}, {self.name}, {self.diagnostics.stop_reason})"


def exported(solution: HjbSolution) -> tuple[Problem, dict[str, Any]]:
    """The policy and the value as functions of the state, with each periodic state taken to its nearest turn."""
    plant, turns = solution.problem.plant, {}
    for state, goal, period in zip(plant.states, solution.setpoint.x, np.ptp(plant.window, axis=1), strict=True):
        if state.periodic:
            x = state.symbol
            turns[x] = x - exact(period) * sp.floor((x - exact(goal)) / exact(period) + sp.S.Half)
    policy, value = [each.xreplace(turns) for each in solution.policy], solution.value.xreplace(turns)
    return solution.problem, {"policy": ({"x": plant.x}, policy), "value": ({"x": plant.x}, value)}
