"""A network's run, and a solution with the baselines that it stands beside."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.symbolic.problem import Problem


@dataclass(frozen=True, eq=False, repr=False)
class NetworkRun:
    """`x` is (time, agent, state) with the leader first; `u` and `errors` are (time, follower, ...).

    The arrays hold the kept samples; a held input has no last one. All other figures count every step.

    drift, threshold: ‖δ(last event) - δ‖, and the size at which it fires an event.
    bursts: rows (first, last + 1) of the steps at which events follow each other without a gap.
    costs: each follower's J_i.
    consensus_time: from when every follower stays within the tolerance of the leader to the end; else None.
    diverged_at: the time at which the states left all bounds, which ends the run; else None.
    """

    problem: Problem
    step: float
    t: Floats
    x: Floats
    u: Floats
    errors: Floats
    drift: Floats
    threshold: Floats
    bursts: Ints
    costs: Floats
    consensus_time: float | None
    diverged_at: float | None = None

    @property
    def cost(self) -> float:
        return float(self.costs.sum()) if self.diverged_at is None else math.inf

    @property
    def events(self) -> int:
        return int(np.diff(self.bursts).sum())

    @property
    def triggers(self) -> Floats:
        """The events' times."""
        lengths = np.diff(self.bursts)[:, 0]
        return self.step * (np.arange(self.events) + np.repeat(self.bursts[:, 1] - np.cumsum(lengths), lengths))

    @property
    def shortest_gap(self) -> float | None:
        """The least time between two events."""
        if self.events < 2:
            return None
        return self.step * (1 if self.events > len(self.bursts) else int(np.diff(self.bursts[:, 0]).min()))

    @property
    def distances(self) -> Floats:
        """Each follower's distance from the leader, as (time, follower)."""
        return np.linalg.norm(self.x[:, 1:] - self.x[:, :1], axis=2)

    def __repr__(self) -> str:
        return f"NetworkRun({self.problem.name!r}, x of shape {self.x.shape}, {_verdict(self)})"


@dataclass(frozen=True, eq=False)
class Baseline:
    """How u = -gain δ, with one matrix for all followers, does from the model's start. Diverging costs infinity."""

    gain: Floats
    cost: float
    consensus_time: float | None
    events: int


@dataclass(frozen=True, eq=False, repr=False)
class ConsensusSolution:
    """A policy and its run from the model's start. `history` is the training cost after each accepted step.

    `agreed` tells, for each training start, whether the policy reaches consensus from it, by any deadline.
    A single run, as with a fixed gain, finds its baselines when first asked for them: they take longer than it does.
    """

    problem: Problem
    method: str
    policy: NetworkPolicy
    trajectory: NetworkRun
    history: Floats
    agreed: Mask
    baselines: tuple[Baseline, Baseline] | None = None

    @property
    def uncontrolled(self) -> Baseline:
        return self._baselines()[0]

    @property
    def best_gain(self) -> Baseline:
        """The cheapest gain common to all followers, over the training starts."""
        return self._baselines()[1]

    @property
    def cost(self) -> float:
        return self.trajectory.cost

    @property
    def consensus_time(self) -> float | None:
        return self.trajectory.consensus_time

    @property
    def triggers(self) -> Floats:
        return self.trajectory.triggers

    @property
    def shortest_gap(self) -> float | None:
        return self.trajectory.shortest_gap

    def run(self, start: Any = None, *, samples: int | str | None = None) -> NetworkRun:
        """The policy's run from `start`, which is (agent, state) with the leader first. Nothing is learned."""
        from feasym.solvers.consensus.api import run_policy  # it imports Numba, which reading a result does not need

        return run_policy(self.problem, self.policy, start, samples)

    def _baselines(self) -> tuple[Baseline, Baseline]:
        if self.baselines is not None:
            return self.baselines
        from feasym.solvers.consensus.api import find_baselines

        found = self.__dict__["baselines"] = find_baselines(self.problem)
        return found

    def __repr__(self) -> str:
        beside = zip(("no control", "best common gain"), self.baselines or (), strict=False)
        others = "".join(f"; {name}: cost {baseline.cost:.6g}" for name, baseline in beside)
        return f"ConsensusSolution({self.problem.name!r}, {self.method}, {_verdict(self.trajectory)}{others})"


def _verdict(run: NetworkRun) -> str:
    agreement = "no consensus" if run.consensus_time is None else f"consensus at t = {run.consensus_time:g}"
    return f"{agreement}, {run.events} events, cost {run.cost:.6g}"
