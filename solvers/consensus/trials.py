"""Policies scored on the training starts."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.running import Course, Episode
from feasym.solvers.core.arrays import Floats, Mask


@dataclass(frozen=True, eq=False)
class PolicyScore:
    """A policy's mean cost, lateness and consensus time over the starts, and from which it agrees in time."""

    policy: NetworkPolicy
    cost: float
    lateness: float
    time: float
    agreed: Mask

    def merit(self, price: float) -> float:
        return self.cost + price * self.lateness


@dataclass(frozen=True, eq=False)
class Training:
    """`starts` is (start, agent, state)."""

    course: Course
    starts: Floats

    def score(self, policy: NetworkPolicy) -> PolicyScore:
        sums, agreed = np.zeros(3), np.zeros(len(self.starts), bool)
        for index, start in enumerate(self.starts):
            episode = Episode(self.course, policy, start)
            if episode.diverged:
                return PolicyScore(policy, math.inf, 0.0, math.inf, np.zeros_like(agreed))
            sums += (
                episode.cost,
                episode.lateness,
                math.inf if episode.consensus_time is None else episode.consensus_time,
            )
            agreed[index] = episode.agrees_by(self.course.target)
        cost, lateness, time = (sums / len(agreed)).tolist()
        return PolicyScore(policy, cost, lateness, time, agreed)

    def search(
        self, current: PolicyScore, moved: Callable[[float], NetworkPolicy], lengths: Iterable[float], price: float
    ) -> tuple[PolicyScore, float]:
        """The best of ever shorter steps and its length, or `current` and 0 if none lowers the merit."""
        best, chosen = current, 0.0
        for length in lengths:
            trial = self.score(moved(length))
            if trial.merit(price) < best.merit(price):
                best, chosen = trial, length
            elif chosen:
                break
        return best, chosen
