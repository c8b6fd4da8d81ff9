"""A solution, with the baselines that it stands beside."""

from dataclasses import dataclass
from typing import Any

from feasym.solvers.consensus.network_run import Baseline, NetworkRun, verdict
from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.core.arrays import Floats, Mask
from feasym.symbolic.problem import Problem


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
        from feasym.solvers.consensus.evaluation import run_policy  # reading a result needs no Numba

        return run_policy(self.problem, self.policy, start, samples)

    def _baselines(self) -> tuple[Baseline, Baseline]:
        if self.baselines is not None:
            return self.baselines
        from feasym.solvers.consensus.evaluation import find_baselines

        found = self.__dict__["baselines"] = find_baselines(self.problem)
        return found

    def __repr__(self) -> str:
        beside = zip(("no control", "best common gain"), self.baselines or (), strict=False)
        others = "".join(f"; {name}: cost {baseline.cost:.6g}" for name, baseline in beside)
        return f"ConsensusSolution({self.problem.name!r}, {self.method}, {verdict(self.trajectory)}{others})"
