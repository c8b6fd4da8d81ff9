"""From the best common gain to the cheapest policy found that agrees in time."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from feasym.solvers.consensus.gains import with_feedforward
from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.running import Course
from feasym.solvers.consensus.system import LoweredNetwork
from feasym.solvers.consensus.trials import PolicyScore, Training
from feasym.solvers.core.arrays import Floats
from feasym.symbolic.errors import ModelError

Improver = Callable[[Training, NetworkPolicy, float, int], Iterator[PolicyScore]]

MAX_TAPE = 30_000_000  # steps times followers times states and inputs, in one training run
_FINE_WORK = 1_000_000  # the same over all starts, up to which training ends at the model's own step
_ROUGH_ITERATIONS, _FINE_ITERATIONS = 30, 10
# The price of a second of lateness, in mean costs of a second, and the share of the tolerance that it counts from.
# Events make the cost rough, so a price alone would leave the policy a hair late.
_URGENCIES = ((0.1, 1.0), (1, 1.0), (10, 0.98), (100, 0.95), (300, 0.88), (1e3, 0.8), (3e3, 0.65), (1e4, 0.5))
_FINALISTS, _OCTAVES, _BISECTIONS = 4, 9, 7


class Learner:
    """Most of the work is done in `steps` coarse steps with no trigger, and the rest as the network really runs."""

    def __init__(self, system: LoweredNetwork, starts: Floats, steps: int, improve: Improver) -> None:
        width = system.size * (system.n + system.m)
        if steps * width > MAX_TAPE:
            raise ModelError(
                f"[network] duration: learning would keep {steps:,} steps of {system.size:,} followers, which is "
                "too many; shorten it, or give a gain."
            )
        self.system, self.starts, self.steps, self.improve = system, starts, steps, improve
        self.fine_steps = system.steps if system.steps * width * len(starts) <= _FINE_WORK else steps
        self.fine = Training(Course(system, self.fine_steps), starts)
        self.delay = (system.network.deadline or 0.0) / 3 if system.order < 1 else 0.0
        self.found: list[PolicyScore] = []
        self.history: list[float] = []

    def learn(self, policy: NetworkPolicy) -> PolicyScore:
        """The cheapest of the policies met that agree in time from the most starts. `policy` is one of them."""
        first = self._try(policy)
        cheapest = self._descend(policy, 0.0, 1.0)
        if math.isfinite(cheapest.cost) and not cheapest.agreed.all():
            unit = abs(cheapest.cost) / self.system.network.duration
            hurried = self._hurry(cheapest, unit, _URGENCIES)
            # Descent is local, so a higher gain, or one with the whole feed-forward, may agree where it cannot get to.
            seeds = [replace(policy, gain=policy.gain * 2.0**k) for k in range(_OCTAVES)]
            seeds += [with_feedforward(self.system, seed, self.delay) for seed in seeds if self.delay]
            stronger = [self._try(seed) for seed in seeds]
            if (strong := min(stronger, key=self._rank)).agreed.sum() > hurried.agreed.sum():
                self._hurry(strong, unit, _URGENCIES[3:])
            self._relax()
        finalists = sorted(self.found, key=self._rank)
        if self.fine_steps == self.system.steps:
            return finalists[0]
        # A policy that is just in time in coarse steps may be just late in the real ones.
        real = Training(Course(self.system), self.starts)
        earlier: list[PolicyScore] = []
        for trial in finalists:
            if not earlier or trial.time < earlier[-1].time:
                earlier.append(trial)
        checked = []
        for trial in dict.fromkeys([first, *finalists[:_FINALISTS], *earlier]):
            checked.append(real.score(trial.policy))
            if trial is not first and checked[-1].agreed.sum() >= finalists[0].agreed.sum():
                break
        return min(checked, key=self._rank)

    def _try(self, policy: NetworkPolicy) -> PolicyScore:
        self.found.append(self.fine.score(policy))
        return self.found[-1]

    def _rank(self, trial: PolicyScore) -> tuple[int, float, float]:
        """Lowest for the best. Of policies that all miss a deadline, that is the least late."""
        missed = self.system.network.deadline is not None and not trial.agreed.any()
        return -int(trial.agreed.sum()), trial.time if missed else 0.0, trial.cost

    def _descend(self, policy: NetworkPolicy, price: float, aim: float) -> PolicyScore:
        """Lower J + price · lateness."""
        coarse = Training(Course(self.system, self.steps, triggered=False, aim=aim), self.starts)
        fine = Training(Course(self.system, self.fine_steps, aim=aim), self.starts)
        rough = list(self.improve(coarse, policy, price, _ROUGH_ITERATIONS))
        both = [fine.score(rough[-1].policy), fine.score(policy)]
        better = min(both, key=lambda trial: trial.merit(price))
        polished = list(self.improve(fine, better.policy, price, _FINE_ITERATIONS))
        self.found += [both[0], *polished]
        self.history += [trial.cost for trial in rough + polished]
        return polished[-1]

    def _hurry(self, trial: PolicyScore, unit: float, urgencies: Iterable[tuple[float, float]]) -> PolicyScore:
        """Raise the price of lateness until the policy is in time, or gains no more by it."""
        deadline = self.system.network.deadline
        trial = replace(trial, policy=replace(trial.policy, delay=self.delay))
        for price, aim in urgencies:
            before, trial = trial, self._descend(trial.policy, unit * price, aim)
            if trial.agreed.all() or (deadline is None and price > 10 and trial.agreed.sum() <= before.agreed.sum()):
                break
        return trial

    def _relax(self) -> None:
        """Give back the time to spare: bisect from the best policy toward the nearest one that is cheaper but late."""
        best = min(self.found, key=self._rank)
        cheaper = [trial for trial in self.found if trial.cost < best.cost]
        if not (cheaper and best.agreed.any()):
            return
        late = min(cheaper, key=lambda trial: (-trial.agreed.sum(), trial.time)).policy
        early = best.policy
        for _ in range(_BISECTIONS):
            middle = self._try(early.halfway_to(late))
            early, late = (middle.policy, late) if middle.agreed.sum() >= best.agreed.sum() else (early, middle.policy)
