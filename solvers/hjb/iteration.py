"""Bias-PI (Zhang, Jiang and Zhou, Automatica 185, 112821), with classic and discounted policy iteration as its cases.

One step freezes a policy κ, solves for V, and takes the greedy policy of V:

    ∇V'(f + gκ) - γV + l(x, κ) + γ·Vref = 0

An outer step has the previous V as Vref, so the limit solves the undiscounted equation. An inner step has Vref = 0.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.solvers.hjb.least_squares import LeastSquaresSystem
from feasym.solvers.hjb.result import IterationHistory

METHODS = ("bias_pi", "policy_iteration", "discounted")
CONVERGED, LEAST_RESIDUAL = "converged", "converged to the least residual"
RANK_DEFICIENT, DIVERGED = "rank deficient", "diverged"
_MOST_INNER_STEPS = 50
_CYCLING_AFTER = 50
_PATIENCE = 8  # steps without progress that show a cycle sooner


class Equation(Protocol):
    """A step's linear system. Its unknowns are the critic's weights, and from data the next actor's after them."""

    features: Floats
    """The critic's features at the check points."""
    state_cost: Floats
    """Q at the check points."""

    def system(self, policy: Floats, gamma: float, reference: Floats) -> LeastSquaresSystem: ...

    def improve(self, unknowns: Floats) -> Floats:
        """The next policy, in the form that `system` takes."""
        ...


@dataclass(frozen=True)
class Schedule:
    """gamma: γ0. adapt: let γ follow the rate of convergence. thresholds: (δlo, δhi).

    stop: "value" tests the relative change of V over the check points, and "weights" the change of its weights.
    """

    method: str
    gamma: float
    adapt: bool
    thresholds: tuple[float, float] | None
    tolerance: float
    stop: str
    max_steps: int


class _Stopped(Exception):
    """Its argument is the reason."""


class Iteration:
    """Runs on creation. `unknowns` solves `system`, the last one."""

    system: LeastSquaresSystem

    def __init__(self, equation: Equation, schedule: Schedule, policy: Floats, critic: Floats | None) -> None:
        self.equation, self.schedule, self.policy, self.gamma = equation, schedule, policy, schedule.gamma
        self.critic = np.zeros(len(equation.features)) if critic is None else critic
        self.unknowns, self.rank, self.beta, self.moved = self.critic, 0, math.nan, math.nan
        self._steps: list[tuple[str, float, float, float, Floats]] = []
        try:
            with np.errstate(all="ignore"):
                self.reason = self._bias_pi(critic is None) if schedule.method == "bias_pi" else self._unbiased()
        except _Stopped as stop:
            self.reason = str(stop)

    @property
    def converged(self) -> bool:
        return self.reason in (CONVERGED, LEAST_RESIDUAL)

    @property
    def history(self) -> IterationHistory:
        return IterationHistory(*(np.array([step[column] for step in self._steps]) for column in range(5)))

    def _bias_pi(self, bootstrap: bool) -> str:
        low, high = self.schedule.thresholds or (math.inf, math.inf)
        if bootstrap:
            self._step("bootstrap")
        self._restart_beta()
        pace = math.nan
        while True:
            if self._ratio() > high:
                self.gamma *= (self.beta - 1) / self.beta
                self._shrink_value(low)
                self._restart_beta()
            if self._step("outer"):
                return CONVERGED
            if math.isfinite(low):
                self.beta = 1 + (self.beta - 1) * self.gamma * low / (1 + self.gamma * low)
            if self.schedule.adapt:
                if len(self._steps) >= _CYCLING_AFTER or (not bootstrap and self._has_stalled()):
                    return self._damped()
                pace, before = self.gamma * self.moved, pace
                if before > 0:
                    wanted = self.gamma * min(max(pace / before, 0.5), 2.0)
                    self.gamma = min(max(wanted, self.schedule.gamma / 10), self.schedule.gamma)

    def _unbiased(self) -> str:
        while not self._step("inner" if self.gamma else "outer"):
            if not self.gamma and len(self._steps) >= _CYCLING_AFTER:
                return self._damped()
        return CONVERGED

    def _has_stalled(self) -> bool:
        changes = [step[3] for step in self._steps]
        return len(changes) >= 2 * _PATIENCE and min(changes[-_PATIENCE:]) > 0.7 * min(changes[:-_PATIENCE])

    def _shrink_value(self, low: float) -> None:
        for _ in range(_MOST_INNER_STEPS):
            self._step("inner")
            if self._ratio() <= low:
                return
        raise _Stopped(f"V/Q stayed above the lower threshold for {_MOST_INNER_STEPS} inner steps")

    def _damped(self) -> str:
        """The way out of a cycle: undiscounted steps, each halved until the residual falls."""
        self.gamma = 0.0
        residual = self._residual(self.unknowns)
        while True:
            before = self.unknowns
            if self._step("damped"):
                return CONVERGED
            move = self.unknowns - before
            for share in 0.5 ** np.arange(12):
                if (found := self._residual(before + share * move)) < residual:
                    break
            self._accept(before + share * move)
            if not found < residual * (1 - 1e-6):
                return LEAST_RESIDUAL
            residual = found

    def _residual(self, unknowns: Floats) -> float:
        system = self.equation.system(self.equation.improve(unknowns), 0.0, self.critic)
        return float(np.linalg.norm(unknowns @ system.columns - system.target))

    def _step(self, kind: str) -> bool:
        """Take one step, and tell whether it changed V by less than the tolerance."""
        if len(self._steps) >= self.schedule.max_steps:
            raise _Stopped(f"no convergence in {self.schedule.max_steps} steps")
        before, features = self.critic, self.equation.features
        self.system = self.equation.system(self.policy, self.gamma, before * (kind == "outer"))
        unknowns, self.rank = self.system.solve()
        if not np.isfinite(unknowns).all() or (self.rank < len(unknowns) and self._steps):
            raise _Stopped(DIVERGED)
        self._accept(unknowns)
        self.moved = float(np.linalg.norm((self.critic - before) @ features))
        change = self.moved / np.linalg.norm(self.critic @ features)
        if self.schedule.stop == "weights":
            change = np.linalg.norm(self.critic - before)
        self._steps.append((kind, self.gamma, self.beta, float(change), self.critic))
        if self.rank < len(unknowns):
            raise _Stopped(RANK_DEFICIENT)
        return bool(change < self.schedule.tolerance)

    def _accept(self, unknowns: Floats) -> None:
        self.unknowns, self.critic = unknowns, unknowns[: len(self.critic)]
        self.policy = self.equation.improve(unknowns)

    def _restart_beta(self) -> None:
        self.beta = 1 + self.gamma * self._ratio()
        if self._steps:
            kind, gamma, _, change, critic = self._steps[-1]
            self._steps[-1] = (kind, gamma, self.beta, change, critic)

    def _ratio(self) -> float:
        priced = self.equation.state_cost > 0
        return float(((self.critic @ self.equation.features)[priced] / self.equation.state_cost[priced]).max())
