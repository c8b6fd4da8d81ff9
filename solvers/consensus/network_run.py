"""A network's run, and a baseline to set beside it."""

import math
from dataclasses import dataclass

import numpy as np

from feasym.solvers.core.arrays import Floats, Ints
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
        return f"NetworkRun({self.problem.name!r}, x of shape {self.x.shape}, {verdict(self)})"


@dataclass(frozen=True, eq=False)
class Baseline:
    """How u = -gain δ, with one matrix for all followers, does from the model's start. Diverging costs infinity."""

    gain: Floats
    cost: float
    consensus_time: float | None
    events: int


def verdict(run: NetworkRun) -> str:
    agreement = "no consensus" if run.consensus_time is None else f"consensus at t = {run.consensus_time:g}"
    return f"{agreement}, {run.events} events, cost {run.cost:.6g}"
