"""Policies scored on the training starts."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.running import Course, Episode
from feasym.solvers.core.arrays import Floats, Mask


@dataclass(frozen=True, eq=False)
class Trial:
    """A policy's mean cost and lateness over the starts, and from which of them it agrees in time."""

    policy: NetworkPolicy
    cost: float
    lateness: float
    agreed: Mask

    def merit(self, price: float) -> float:
        return self.cost + price * self.lateness


@dataclass(frozen=True, eq=False)
class Training:
    """`starts` is (start, agent, state)."""

    course: Course
    starts: Floats

    def score(self, policy: NetworkPolicy) -> Trial:
        cost, lateness, agreed = 0.0, 0.0, np.zeros(len(self.starts), bool)
        for index, start in enumerate(self.starts):
            episode = Episode(self.course, policy, start)
            if episode.diverged:
                return Trial(policy, math.inf, 0.0, np.zeros_like(agreed))
            cost, lateness, agreed[index] = cost + episode.cost, lateness + episode.lateness, episode.in_time
        return Trial(policy, cost / len(agreed), lateness / len(agreed), agreed)

    def search(
        self, current: Trial, moved: Callable[[float], NetworkPolicy], lengths: Iterable[float], price: float
    ) -> tuple[Trial, float]:
        """The best of ever shorter steps and its length, or `current` and 0 if none lowers the merit."""
        best, chosen = current, 0.0
        for length in lengths:
            trial = self.score(moved(length))
            if trial.merit(price) < best.merit(price):
                best, chosen = trial, length
            elif chosen:
                break
        return best, chosen
