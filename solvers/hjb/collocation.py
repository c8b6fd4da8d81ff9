"""The step's equation with a model: one weighted row for each collocation point."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, describe
from feasym.solvers.hjb.features import Features
from feasym.solvers.hjb.flow import Flow
from feasym.solvers.hjb.least_squares import LeastSquaresSystem
from feasym.solvers.hjb.regulator import Graph
from feasym.solvers.hjb.runs import TEST_RUNS, closed_loop_runs
from feasym.solvers.hjb.settings import LARGE
from feasym.symbolic.errors import ModelError

_POINTS_A_FEATURE = 10
_NEAR_GOAL = 0.01  # keeps the weights of rows near the goal finite


def spread(domain: Floats, count: int, seed: int) -> Floats:
    """Scrambled Sobol points over a box, as columns."""
    from scipy.stats import qmc  # slow to import, and learning from a log never needs it

    unit = qmc.Sobol(len(domain), rng=seed).random_base2(math.ceil(math.log2(count)))[:count]
    return np.ascontiguousarray((domain[:, 0] + unit * np.ptp(domain, axis=1)).T)


class Collocation:
    """(∇φ'(f + gκ) - γφ)'c = -l(x, κ) - γφ'cref.  A policy is its inputs at the points.

    Rows are weighted by the squared distance from the goal, to the power of -`focus`.
    """

    def __init__(self, flow: Flow, critic: Features, points: Floats, focus: int = 1) -> None:
        self.flow, self.critic, self.points, self.names = flow, critic, points, list(critic.basis)
        regulator, n = flow.regulator, len(points)
        fields = Graph([regulator.x], ca.vec(ca.horzcat(flow.drift, flow.gains)))(points).reshape(
            -1, n, points.shape[1]
        )
        self.features, self.state_cost = critic.values(points), regulator.checked_state_cost(points)
        self.weights = ((flow.scaled(points) ** 2).sum(0) + _NEAR_GOAL) ** -focus
        self.drift, *self.gains = (critic.along(points, field) for field in fields)
        for what, values in (("[dynamics]", fields), ("[bases] critic", self.features + self.drift)):
            if not (finite := np.isfinite(values.reshape(-1, points.shape[1])).all(0)).all():
                state = describe(regulator.plant.x, points[:, np.argmin(finite)])
                raise ModelError(f"{what}: it is not finite at {state}; narrow the window in [states].")

    def system(self, policy: Floats, gamma: float, reference: Floats) -> LeastSquaresSystem:
        columns = self.drift - gamma * self.features
        for gain, inputs in zip(self.gains, policy, strict=True):
            columns += gain * inputs
        columns *= self.weights
        cost = self.flow.regulator.stage(self.points, policy)[0]
        return LeastSquaresSystem(columns, -self.weights * (cost + gamma * reference @ self.features))

    def improve(self, unknowns: Floats) -> Floats:
        return self.flow.regulator.greedy(self.points, np.array([unknowns @ gain for gain in self.gains]))

    def first_policy(self, demand: ca.SX) -> Floats:
        return Graph([self.flow.regulator.x], self.flow.actor_inputs(demand))(self.points)

    def inputs(self, unknowns: Floats) -> ca.SX:
        return self.flow.greedy_inputs(self.critic.combined(unknowns, self.flow.regulator.x))

    def actor(self, unknowns: Floats) -> None:
        """The policy is the greedy one."""


class ModelJob:
    """Where the equation is fitted and tested, when the dynamics are known. `points` are the user's, if any."""

    tolerance = 1e-8
    exact_below = 1e-9
    placements = 2
    reading = None

    def __init__(self, flow: Flow, points: Floats | None, seed: int) -> None:
        self.flow, self.points, self.seed = flow, points, seed

    @cached_property
    def starts(self) -> Floats:
        if self.points is None:
            return spread(self.flow.domain, TEST_RUNS, self.seed + 1)
        return self._some_points(TEST_RUNS)

    @cached_property
    def checks(self) -> Floats:
        return spread(self.flow.domain, 1024, self.seed + 2) if self.points is None else self._some_points(1024)

    def equations(self, critic: Features, actor: Features | None) -> Iterator[Collocation]:
        """On the user's points, or else on each of our placements in turn."""
        if self.points is not None:
            yield Collocation(self.flow, critic, self.points)
            return
        count = 2 ** math.ceil(math.log2(max(256, _POINTS_A_FEATURE * len(critic))))
        box = spread(self.flow.domain, count, self.seed)
        ball, goal = self._rounded(box), self.flow.goal.x[:, None]
        yield Collocation(self.flow, critic, box)
        yield Collocation(self.flow, critic, ball)
        # The rest are for a V that is too steep to fit far out, as where bounded inputs cannot recover.
        visited = [] if self._visited is None or self._visited.shape[1] < count / 4 else [self._visited[:, :count]]
        rescues = [(points, 1) for points in visited]
        if len(critic) <= LARGE:
            rescues += [(points, 2) for points in (*visited, box, 2 * box - goal)]
            rescues += [(goal + share * (box - goal), 1) for share in (1.5, 2)]
            rescues += [(goal + share * (ball - goal), 1) for share in (1 / 2, 1 / 8)]
        for points, focus in rescues:
            with suppress(ModelError):  # beyond the window the model need not be defined
                yield Collocation(self.flow, critic, points, focus)

    def residual(self, critic: Features, weights: Floats) -> float:
        """‖H‖/‖l‖ on points that the fit has not seen, unless they are the user's."""
        fresh = Collocation(self.flow, critic, self.checks, focus=0)
        return fresh.system(fresh.improve(weights), 0.0, weights).misfit(weights)

    def _some_points(self, count: int) -> Floats:
        assert self.points is not None
        away = self.points[:, self.flow.scaled(self.points).any(0)]
        return away[:, np.random.default_rng(self.seed).permutation(away.shape[1])[:count]]

    def _rounded(self, box: Floats) -> Floats:
        """The points drawn in to the box's inscribed ellipsoid."""
        z, goal = self.flow.scaled(box), self.flow.goal.x[:, None]
        return goal + (box - goal) * np.abs(z).max(0) / np.linalg.norm(z, axis=0)

    @cached_property
    def _visited(self) -> Floats | None:
        """States along LQR's runs from the window, which often leave it."""
        flow = self.flow
        if flow.lqr is None:
            return None
        runs = closed_loop_runs(flow, flow.lqr_inputs(flow.lqr), spread(flow.domain, 128, self.seed + 3), 0.0, 1e-4)
        states = runs.x[runs.settled].reshape(-1, len(flow.reach)).T
        states = states[:, np.linalg.norm(flow.scaled(states), axis=0) > 0.1]
        return states[:, np.random.default_rng(self.seed).permutation(states.shape[1])]
