"""A network's local errors, costs and Bellman equations, derived from its model."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from feasym.symbolic.algebra import substitute, symbols_in
from feasym.symbolic.errors import ModelError, located, whole_number
from feasym.symbolic.expressions import Expression, expression
from feasym.symbolic.network import Network, bound, parameter_values
from feasym.symbolic.problem import Problem, require_problem

MAX_TERMS = 100


def network_of(problem: Problem) -> Network:
    """The problem's network, in numbers."""
    network = require_problem(problem).network
    if network is None:
        raise ModelError("[network]: the model has none; add the table, with a graph and the starting states.")
    return bound(network, problem.plant)


def follower_cost(problem: Problem) -> tuple[tuple[sp.Symbol, ...], sp.Expr, sp.Expr]:
    """The parameters that differ between followers, the stage cost in them, and the part that listeners pay too."""
    plant = problem.plant
    own = tuple(plant.scope.find(name) for name, _ in network_of(problem).weights)
    stage = substitute(plant.expand(problem.cost.stage), parameter_values(plant, own))
    in_step = substitute(stage, dict.fromkeys(plant.x, sp.S.Zero))
    return own, stage, in_step - substitute(in_step, dict.fromkeys(plant.u, sp.S.Zero))


@dataclass(frozen=True)
class CaputoExpansion:
    """The Caputo derivative of order α through first derivatives. With y = x - x(0) and p = 2..`terms`:

        D^α x ≈ A t^(-α) y + B t^(1-α) dx/dt - Σ C_p t^(1-p-α) M_p,     dM_p/dt = (1-p) t^(p-2) y,  M_p(0) = 0.

    It serves analysis. It is singular at t = 0 and a few percent off, so nothing is simulated with it.
    """

    order: sp.Expr
    a: sp.Expr
    b: sp.Expr
    c: tuple[sp.Expr, ...]

    @classmethod
    def of(cls, order: Any, terms: int = 2) -> CaputoExpansion:
        with located("terms"):
            terms = whole_number(terms, 2, MAX_TERMS)
        if order == 1:
            return cls(sp.S.One, sp.S.Zero, sp.S.One, ())
        order = sp.S.One * order
        # Γ(p - 1 + α)/Γ(α - 1) is a rising factorial, so two values of Γ serve all the terms.
        rising = {p: sp.rf(order - 1, p) / sp.factorial(p - 1) for p in range(1, terms + 1)}
        a = (1 + sum(rising[p] for p in range(2, terms + 1)) / (order - 1)) / sp.gamma(1 - order)
        b = (1 + sum(value / p for p, value in rising.items())) / sp.gamma(2 - order)
        return cls(order, a, b, tuple(rising[p] / sp.gamma(2 - order) for p in range(2, terms + 1)))

    def memory(self, t: sp.Expr, y: sp.Expr, moments: list[sp.Expr]) -> sp.Expr:
        """The terms that hold no derivative."""
        tail = sum(c * t ** (1 - p - self.order) * moments[p - 2] for p, c in enumerate(self.c, 2))
        return self.a * t**-self.order * y - tail

    def inertia(self, t: sp.Expr) -> sp.Expr:
        """The factor of dx/dt."""
        return self.b * t ** (1 - self.order)

    def derivative(self, x: sp.Expr, t: sp.Symbol) -> sp.Expr:
        """The approximation for a function x of t."""
        s, y = sp.Dummy("s", positive=True), x - x.subs(t, 0)
        moments = [sp.integrate((1 - p) * s ** (p - 2) * y.subs(t, s), (s, 0, t)) for p, _ in enumerate(self.c, 2)]
        return self.memory(t, y, moments) + self.inertia(t) * sp.diff(x, t)


class NetworkEquations:
    """Agent k has the states `x_k`, the inputs `u_k` and the moments `M2_x_k`, ...; the leader is agent 0.

    A value function is an expression of the time and the plant's states, which stand for the local error.
    """

    def __init__(self, problem: Problem, terms: int = 2) -> None:
        self.problem, self.plant, self.network = problem, problem.plant, network_of(problem)
        self.t = sp.Dummy("t") if self.plant.time is None else self.plant.time
        self.expansion = CaputoExpansion.of(1 if self.plant.order is None else self.plant.bind(self.plant.order), terms)

    def states(self, agent: int) -> sp.Matrix:
        return sp.Matrix([sp.Symbol(f"{symbol}_{agent}") for symbol in self.plant.x])

    def inputs(self, agent: int) -> sp.Matrix:
        return sp.Matrix([sp.Symbol(f"{symbol}_{agent}") if agent else 0 for symbol in self.plant.u])

    def local_error(self, follower: int) -> sp.Matrix:
        """δ_i = Σ_j a_ij (x_i - x_j) + b_i (x_i - x_0)."""
        return self._differences(follower, self.states)

    def rate(self, agent: int) -> sp.Matrix:
        """dx/dt of one agent, from the expansion of its Caputo derivative."""
        x, start = self.states(agent), (self.network.leader, *self.network.followers)[agent]
        rates = []
        for state, first, f in zip(x, start, self.plant.f, strict=True):
            moments = [sp.Symbol(f"M{p}_{state}") for p, _ in enumerate(self.expansion.c, 2)]
            memory = self.expansion.memory(self.t, state - self._exact(first), moments)
            rates.append((self._at(self.plant.bind(f), x, agent) - memory) / self.expansion.inertia(self.t))
        return sp.Matrix(rates)

    def running_cost(self, follower: int) -> sp.Expr:
        """r_i: the follower's own stage cost, and its share of the input costs of those it hears."""
        own, stage, effort = follower_cost(self.problem)

        def paid(cost: sp.Expr, agent: int) -> sp.Expr:
            values = (self._exact(row[agent - 1]) for _, row in self.network.weights)
            return self._at(substitute(cost, dict(zip(own, values, strict=True))), self.local_error(agent), agent)

        shared = sum(paid(effort, agent) for agent in self._heard(follower) if agent)
        return paid(stage, follower) + self._exact(self.network.neighbour_weight) * shared

    def bellman_residual(self, follower: int, value: Expression) -> sp.Expr:
        """r_i + ∂V/∂t + ∂V/∂δ · dδ_i/dt."""
        with located("value"):
            v = self.plant.bind(expression(value, self.plant.scope))
            if symbols_in(v) - {*self.plant.x, self.t}:
                raise ModelError("it may use only the states, the parameters and the time; take the rest out.")
        error, drift = self.local_error(follower), self._differences(follower, self.rate)
        change = sum(self._at(v.diff(x), error, follower) * rate for x, rate in zip(self.plant.x, drift, strict=True))
        return self.running_cost(follower) + self._at(v.diff(self.t), error, follower) + change

    def optimal_input(self, follower: int, value: Expression) -> sp.Matrix:
        """The u_i that minimises the Bellman residual, with the bounds left aside."""
        u = self.inputs(follower)
        gradient = sp.Matrix([self.bellman_residual(follower, value)]).jacobian(u).T
        hessian = gradient.jacobian(u)
        if hessian.has(*u) or hessian.is_positive_definite is False:
            raise ModelError(
                "[cost] stage: the optimal input needs dynamics affine in the inputs and a cost that is "
                "quadratic and positive in them; add a term such as u**2."
            )
        return -hessian.LUsolve(gradient.xreplace(dict.fromkeys(u, sp.S.Zero)))

    def _heard(self, follower: int) -> dict[int, sp.Expr]:
        with located("follower"):
            follower = whole_number(follower, 1, self.network.size)
        weights = {speaker: weight for speaker, listener, weight in self.network.edges if listener == follower}
        return {agent: self._exact(a) for agent, a in ({0: self.network.pinning[follower - 1]} | weights).items() if a}

    def _differences(self, follower: int, of: Any) -> sp.Matrix:
        terms = [weight * (of(follower) - of(agent)) for agent, weight in self._heard(follower).items()]
        return sum(terms[1:], terms[0])

    def _at(self, value: sp.Expr, states: sp.Matrix, agent: int) -> sp.Expr:
        plant = self.plant
        numbers = [*states, *self.inputs(agent), *map(self._exact, plant.nominal)]
        return substitute(value, dict(zip([*plant.x, *plant.u, *plant.w], numbers, strict=True)))

    def _exact(self, number: float) -> sp.Expr:
        return expression(number, self.plant.scope)
