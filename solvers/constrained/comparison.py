"""Several controllers, run from the same starts."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from feasym.solvers.constrained.result import ConstrainedSolution
from feasym.solvers.constrained.task import Task
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.feasibility.mapping import solve_map
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.setup import Setup
from feasym.solvers.loop.trajectory import run_sampled
from feasym.symbolic.errors import SolverError
from feasym.symbolic.problem import Problem

STEPS = 300


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """One entry, or one row, for each of `names`.

    inside: which starts are in its region. costs: of the run from each of those, over `STEPS` steps.
    violations: how many of those runs broke a constraint or stopped.
    step_time: seconds for one step of one run in a batch. failures: why a method gave no policy.
    """

    problem: Problem
    starts: Floats
    names: tuple[str, ...]
    inside: Mask
    costs: Floats
    violations: Ints
    step_time: Floats
    failures: tuple[str, ...]

    @property
    def share(self) -> Floats:
        return np.asarray(self.inside.mean(1))

    @property
    def common(self) -> Mask:
        """The starts that are in every region but the empty ones."""
        return np.asarray(self.inside[self.inside.any(1)].all(0))

    @property
    def cost(self) -> Floats:
        """The mean over the common starts."""
        return self.costs[:, self.common].mean(1) if self.common.any() else np.full(len(self.names), np.nan)

    def __repr__(self) -> str:
        shares = ", ".join(f"{name} {share:.1%}" for name, share in zip(self.names, self.share, strict=True))
        return f"Comparison({self.problem.name!r}, region shares: {shares})"


def compare(
    task: Task, starts: Floats, methods: Sequence[str], solve: Callable[[str], ConstrainedSolution]
) -> Comparison:
    problem, entries, failures = task.problem, [], []
    for method in methods:
        try:
            solution = solve(method)
        except SolverError as error:
            failures.append(f"{method}: {error}")
            continue
        entries.append((method, Setup.of(problem, solution), solution.law.apply(starts)[1]))
    if not entries:
        raise SolverError(failures[0])
    if problem.mpc:
        setup = Setup.of(problem)
        entries.append(("mpc", setup, solve_map(setup, starts.T).efr))
    names, setups, inside = zip(*entries, strict=True)
    runs = (_run(task, setup.close(), starts, mask) for setup, mask in zip(setups, inside, strict=True))
    costs, violations, seconds = map(np.array, zip(*runs, strict=True))
    return Comparison(problem, starts.T, names, np.array(inside), costs, violations, seconds, tuple(failures))


def _run(task: Task, loop: ClosedLoop, starts: Floats, inside: Mask) -> tuple[Floats, int, float]:
    costs, count, dt = np.full(len(inside), np.nan), int(inside.sum()), task.model.dt
    if not count:
        return costs, 0, np.nan
    run_sampled(loop, starts[:, inside], dt)  # so that compiling is not timed
    began = time.perf_counter()
    record = run_sampled(loop, starts[:, inside], STEPS * dt)
    seconds = (time.perf_counter() - began) / (STEPS * count)
    costs[inside] = record.at_each_step(task.model.kernel(task.stage)) @ task.discount ** np.arange(STEPS)
    return costs, int(((record.violated_at >= 0) | (record.stopped_at >= 0)).sum()), seconds
