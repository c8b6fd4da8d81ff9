"""dx/dt = f(x) + g(x)u, from the model or from a fit to a log, with its linearisation and its LQR."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.riccati import optimal_gain
from feasym.solvers.core.setpoint import Setpoint
from feasym.solvers.hjb.regulator import Graph, RegulationProblem
from feasym.symbolic.hjb import affine_split


@dataclass(frozen=True, eq=False)
class Lqr:
    """V = (x - x*)'P(x - x*), and -R⁻¹g'∇V/2 = actor'(x - x*)."""

    riccati: Floats
    actor: Floats
    poles: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Flow:
    """`drift` and `gains` are graphs in the regulator's x. `domain` has one row (low, high) a state."""

    regulator: RegulationProblem
    goal: Setpoint
    domain: Floats
    drift: ca.SX
    gains: ca.SX

    @classmethod
    def of_model(cls, regulator: RegulationProblem) -> Flow:
        drift, gains = affine_split(regulator.plant)
        goal = regulator.goal(with_dynamics=True)
        matrix = ca.reshape(regulator.lower(gains.T), *gains.shape)
        return cls(regulator, goal, regulator.window(goal), regulator.lower(drift), matrix)

    @cached_property
    def reach(self) -> Floats:
        """How far the domain extends from the goal."""
        return np.abs(self.domain - self.goal.x[:, None]).max(1)

    def scaled(self, states: Floats) -> Floats:
        return (states - self.goal.x[:, None]) / self.reach[:, None]

    def rate(self, inputs: ca.SX) -> ca.SX:
        return self.drift + ca.mtimes(self.gains, inputs)

    def jacobian(self, inputs: ca.SX) -> Graph:
        """The Jacobian of the loop that these inputs close."""
        return Graph([self.regulator.x], ca.jacobian(self.rate(inputs), self.regulator.x))

    @cached_property
    def open_jacobian(self) -> Graph:
        return self.jacobian(ca.DM(self.goal.u))

    @cached_property
    def linearised(self) -> tuple[Floats, Floats]:
        return self.open_jacobian.at(self.goal.x), Graph([self.regulator.x], self.gains).at(self.goal.x)

    @cached_property
    def weight(self) -> Floats:
        return self.regulator.weight(self.goal)

    @cached_property
    def lqr(self) -> Lqr | None:
        """None if the linearisation has no stabilising optimal gain."""
        a, b = self.linearised
        if (gain := optimal_gain(a, b, self.regulator.curvature(self.goal), self.reach, discrete=False)) is None:
            return None
        return Lqr(gain.P, -np.linalg.solve(self.weight, b.T @ gain.P).T.astype(float), gain.poles)

    def growth(self, states: Floats) -> float:
        """The fastest rate at which the uncontrolled plant spreads, at any of these states."""
        n = len(states)
        jacobians = self.open_jacobian(states).T.reshape(-1, n, n)
        return float(np.linalg.eigvals(jacobians[np.isfinite(jacobians).all((1, 2))]).real.max(initial=0.0))

    @cached_property
    def rates(self) -> tuple[float, float]:
        """The slowest decay and the fastest motion to expect of a good loop."""
        if self.lqr is not None:
            return float(-self.lqr.poles.real.max()), float(np.abs(self.lqr.poles).max())
        edges = self.goal.x[:, None] + np.hstack([np.diag(self.reach), -np.diag(self.reach)]) / 2
        effort = np.sqrt(np.abs(self.regulator.state_cost(edges)).max() / self.weight.diagonal())
        speeds = Graph([self.regulator.x], self.rate(ca.DM(self.goal.u + effort)))(edges) / self.reach[:, None]
        speed = float(np.abs(speeds[np.isfinite(speeds)]).max(initial=0.0)) or 1.0
        return speed, speed

    def actor_inputs(self, demand: ca.SX) -> ca.SX:
        """The inputs of an actor, which stands for -R⁻¹g'∇V/2."""
        return self.regulator.greedy.casadi(self.regulator.x, ca.mtimes(ca.DM(-2 * self.weight), demand))

    def greedy_inputs(self, value: ca.SX) -> ca.SX:
        x = self.regulator.x
        return self.regulator.greedy.casadi(x, ca.mtimes(self.gains.T, ca.gradient(value, x)))

    def lqr_inputs(self, lqr: Lqr) -> ca.SX:
        """Within the bounds, as every policy here is."""
        return self.actor_inputs(ca.mtimes(ca.DM(lqr.actor.T), self.regulator.x - self.goal.x))
