"""From the best common gain to the cheapest policy found that agrees in time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.running import Course
from feasym.solvers.consensus.system import System
from feasym.solvers.consensus.trials import Training, Trial
from feasym.solvers.core.arrays import Floats
from feasym.symbolic.errors import ModelError

Improver = Callable[[Training, NetworkPolicy, float, int], Iterator[Trial]]

MAX_TAPE = 30_000_000  # steps times followers times states and inputs, in one training run
_FINE_WORK = 1_000_000  # the same over all starts, up to which training ends at the model's own step
_ROUGH_ITERATIONS, _FINE_ITERATIONS = 30, 10
_PRICES = 10.0 ** np.arange(-1, 6)  # of a second of lateness, in mean costs of a second
_FINALISTS = 4
_OCTAVES = 9


class Learner:
    """Most of the work is done in `steps` coarse steps with no trigger, and the rest as the network really runs."""

    def __init__(self, system: System, starts: Floats, steps: int, improve: Improver) -> None:
        width = system.size * (system.n + system.m)
        if steps * width > MAX_TAPE:
            raise ModelError(
                f"[network] duration: learning would keep {steps:,} steps of {system.size:,} followers, which is "
                "too many; shorten it, or give a gain."
            )
        fine = system.steps if system.steps * width * len(starts) <= _FINE_WORK else steps
        self.system, self.improve = system, improve
        self.rough = Training(Course(system, steps, triggered=False), starts)
        self.fine, self.real = Training(Course(system, fine), starts), Training(Course(system), starts)
        self.found: list[Trial] = []
        self.history: list[float] = []

    def learn(self, policy: NetworkPolicy) -> Trial:
        """The cheapest of the policies met that agree in time from the most starts. `policy` is one of them."""
        first = self.fine.score(policy)
        self.found.append(first)
        cheapest = self._descend(first, 0.0)
        if math.isfinite(cheapest.cost) and not cheapest.agreed.all():
            unit = abs(cheapest.cost) / self.system.network.duration
            hurried = self._hurry(cheapest, unit * _PRICES)
            # Descent is local, so a much higher gain may agree where it cannot get to.
            stronger = [self.fine.score(replace(policy, gain=policy.gain * 2.0**k)) for k in range(1, _OCTAVES)]
            self.found += stronger
            if (strong := min(stronger, key=self._rank)).agreed.sum() > hurried.agreed.sum():
                self._hurry(strong, unit * _PRICES[2:])
        finalists = sorted(self.found, key=self._rank)
        if self.fine.course.steps == self.real.course.steps:
            return finalists[0]
        # A policy that is just in time in coarse steps may be just late in the real ones.
        safest = min(self.found, key=lambda trial: (math.isinf(trial.cost), trial.lateness))
        kept = dict.fromkeys([*finalists[:_FINALISTS], safest, first])
        return min((self.real.score(trial.policy) for trial in kept), key=self._rank)

    def _rank(self, trial: Trial) -> tuple[bool, int, float]:
        """Lowest for the best. Of policies that all miss a deadline, that is the least late."""
        missed = self.system.network.deadline is not None and not trial.agreed.any()
        return math.isinf(trial.cost), -int(trial.agreed.sum()), trial.lateness if missed else trial.cost

    def _descend(self, start: Trial, price: float) -> Trial:
        """Lower J + price · lateness."""
        rough = list(self.improve(self.rough, start.policy, price, _ROUGH_ITERATIONS))
        better = min(self.fine.score(rough[-1].policy), start, key=lambda trial: trial.merit(price))
        fine = list(self.improve(self.fine, better.policy, price, _FINE_ITERATIONS))
        self.found += fine
        self.history += [trial.cost for trial in rough + fine]
        return fine[-1]

    def _hurry(self, trial: Trial, prices: Floats) -> Trial:
        """Raise the price of lateness until the policy is in time, or gains no more by it."""
        deadline = self.system.network.deadline
        if deadline and self.system.order < 1:
            trial = replace(trial, policy=replace(trial.policy, delay=deadline / 3))
        for rung, price in enumerate(prices):
            before, trial = trial, self._descend(trial, price)
            if trial.agreed.all() or (deadline is None and rung and trial.lateness > 0.9 * before.lateness):
                break
        return trial
