"""A network lowered once: its wiring as arrays, and its cost and gradients compiled."""

from functools import cached_property, lru_cache
from typing import Any

import casadi as ca
import numpy as np

from feasym.codegen.lowering import lower
from feasym.codegen.targets.native import point_function
from feasym.solvers.consensus.kernels import Wiring
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.caputo import order_of
from feasym.solvers.core.goal import steps_in
from feasym.solvers.core.model import lowered
from feasym.symbolic.consensus import follower_cost, network_of
from feasym.symbolic.errors import ModelError
from feasym.symbolic.problem import Problem

MAX_STEPS = 1_000_000_000


@lru_cache(maxsize=8)
def lowered_network(problem: Problem) -> LoweredNetwork:
    return LoweredNetwork(problem)


class LoweredNetwork:
    """`start` is (agent, state) with the leader first. A follower's input cost counts `1 + shares` times in all."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.network = problem, network_of(problem)
        self.model = model = lowered(problem)
        self.order, self.steps = order_of(model), steps_in(self.network.duration, model.dt)
        self.start = np.array([self.network.leader, *self.network.followers])
        self.size, self.n, self.m = self.network.size, len(model.window), len(model.bounds)
        self._refuse_what_would_be_ignored()

        pins = [(0, listener, weight) for listener, weight in enumerate(self.network.pinning, 1) if weight]
        speaker, listener, weight = np.array(sorted([*pins, *self.network.edges], key=lambda edge: edge[1])).T
        self.speaker, self.listener = speaker.astype(np.int64), listener.astype(np.int64)
        self.shares = self.network.neighbour_weight * np.bincount(self.speaker, minlength=self.size + 1)[1:]
        own = np.column_stack([*(row for _, row in self.network.weights), self.shares])
        first = np.searchsorted(self.listener, np.arange(1, self.size + 2))
        self.wiring = Wiring(first, self.speaker, weight.copy(), own, model.bounds)

        symbols, *costs = follower_cost(problem)
        self._error, self._own = ca.SX.sym("error", self.n), ca.SX.sym("own", len(symbols) + 1)
        plant = problem.plant
        values = [*self._error.elements(), *model.u.elements(), *map(ca.SX, model.nominal), *self._own.elements()[:-1]]
        bindings = dict(zip([*plant.x, *plant.u, *plant.w, *symbols], values, strict=True))
        self._costs = lower(costs, bindings | ({} if plant.time is None else {plant.time: model.t}))
        self._arguments = [self._error, model.u, model.t, self._own]
        self._total = self._costs[0] + self._own[-1] * self._costs[1]

    @cached_property
    def cost(self) -> Any:
        """(δ, u, t, own) → the stage cost, and the part that listeners share."""
        return point_function(ca.Function("cost", self._arguments, [self._costs]))

    @cached_property
    def gradients(self) -> Any:
        """(x, p, δ, u, t, own) → the gradient of r + p·f in δ, x and u."""
        model, costate = self.model, ca.SX.sym("costate", self.n)
        f = model.function(model.f)(model.x, model.u, model.nominal, model.values, model.t)
        gradient = ca.gradient(self._total + ca.dot(costate, f), ca.vertcat(self._error, model.x, model.u))
        return point_function(ca.Function("gradients", [model.x, costate, *self._arguments], [ca.densify(gradient)]))

    def curvature(self, of_inputs: bool) -> Floats:
        """Each follower's second derivative of the cost in u or in δ, made positive definite."""
        variable = self.model.u if of_inputs else self._error
        hessian = ca.Function("curvature", self._arguments, [ca.hessian(self._total, variable)[0]]).map(self.size)
        size, t = variable.numel(), self.network.duration / 2
        # Two points, since a cost such as u**4 is flat at zero.
        found = sum(hessian(at, at, t, self.wiring.own.T).full() for at in (0.0, 0.5)) / 2
        blocks = np.nan_to_num(found, posinf=0.0, neginf=0.0).reshape(size, self.size, size).transpose(1, 0, 2)
        units = self.model.scales.input if of_inputs else np.ptp(self.model.window, axis=1)
        units = units * units[:, None]  # so that what counts as flat does not depend on them
        values, vectors = np.linalg.eigh(blocks * units)
        largest = values.max(1, keepdims=True)
        values = np.where(largest > 0, np.maximum(values, 1e-6 * largest), 1.0)
        return (vectors * values[:, None]) @ vectors.mT / units

    @cached_property
    def compliance(self) -> Floats:
        """The inverse of each follower's curvature in u: (2 S_i)⁻¹ for a quadratic cost."""
        return np.linalg.inv(self.curvature(of_inputs=True)).astype(float)

    def costs(self, paid: Floats) -> Floats:
        """J_i, from each follower's own stage cost and input cost."""
        heard = np.bincount(self.listener, np.append(0.0, paid[:, 1])[self.speaker], self.size + 1)[1:]
        return paid[:, 0] + self.network.neighbour_weight * heard

    def _refuse_what_would_be_ignored(self) -> None:
        model, network = self.model, self.network
        if not self.m:
            raise ModelError("[inputs]: followers need at least one; add it with its bounds, such as u = [-inf, inf].")
        if model.limits:
            raise ModelError("[constraints]: a consensus policy cannot keep them; remove them, or bound the inputs.")
        if self.problem.cost.saturation:
            raise ModelError("[cost] saturation: a consensus policy is cut to the input bounds; remove the key.")
        if not ((model.bounds[:, 0] <= 0) & (model.bounds[:, 1] >= 0)).all():
            raise ModelError(
                "[inputs]: the leader and resting followers have the input 0; widen the bounds to hold it."
            )
        if self.steps > MAX_STEPS:
            raise ModelError(f"[network] duration: it takes more than {MAX_STEPS:,} steps; shorten it.")
        if network.rest and network.period * min(network.rest, 1 - network.rest) < model.dt * (1 - 1e-9):
            raise ModelError("[network] period: its work or its rest is shorter than a step; use a smaller step.")
