"""The runs of a given policy, and of the baselines."""

from typing import Any

import numpy as np

from feasym.solvers.consensus import gains
from feasym.solvers.consensus.network_run import Baseline, NetworkRun
from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.running import Course, Episode
from feasym.solvers.consensus.system import MAX_STEPS, LoweredNetwork, lowered_network
from feasym.solvers.core.arrays import Floats, as_states
from feasym.solvers.loop.trajectory import MAX_RECORDED
from feasym.symbolic.errors import ModelError, SolverError, located, whole_number
from feasym.symbolic.problem import Problem

_DEFAULT_SAMPLES, _DEFAULT_NUMBERS = 20_001, 3_000_000


def run_policy(problem: Problem, policy: NetworkPolicy, start: Any, samples: int | str | None) -> NetworkRun:
    system = lowered_network(problem)
    states = system.start[None] if start is None else as_starts(system, start, "start")
    if len(states) != 1:
        raise ModelError(f"start: got {len(states)} starts; give one, and call this again for each other.")
    run = Episode(Course(system), policy, states[0], stride_for(system, samples)).result()
    require_finite(run, run)
    return run


def find_baselines(problem: Problem, common: NetworkPolicy | None = None) -> tuple[Baseline, Baseline]:
    """No control and the best common gain, from the model's start."""
    system = lowered_network(problem)
    common = common or gains.best_common(system, system.start[None])[0].policy
    return _baseline(system, NetworkPolicy.linear(np.zeros_like(common.gain))), _baseline(system, common)


def stride_for(system: LoweredNetwork, samples: int | str | None) -> int:
    width = (system.size + 1) * (2 * system.n + system.m)
    with located("samples"):
        if samples is None:
            samples = max(2, min(_DEFAULT_SAMPLES, _DEFAULT_NUMBERS // width))
        count = system.steps + 1 if samples == "all" else min(whole_number(samples, 2, MAX_STEPS), system.steps + 1)
        if count * width > MAX_RECORDED:
            raise ModelError(f"{count:,} samples of {system.size:,} followers are too many to keep; ask for fewer.")
    return -(-system.steps // (count - 1))


def as_starts(system: LoweredNetwork, given: Any, what: str) -> Floats:
    """(start, agent, state). With one state an agent, the last axis may be left out."""
    agents = system.size + 1
    if system.n == 1 and np.asarray(given, dtype=object).shape[-1:] == (agents,):
        given = np.asarray(given)[..., None]
    states = as_states(given, system.problem.plant, what)
    if states.shape[-2:] != system.start.shape:
        raise ModelError(f"{what}: got the shape {states.shape}; give {agents} states a start, the leader's first.")
    return states.reshape(-1, *system.start.shape)


def _baseline(system: LoweredNetwork, policy: NetworkPolicy) -> Baseline:
    run = Episode(Course(system), policy, system.start).result()
    return Baseline(policy.gain[0], run.cost, run.consensus_time, run.events if policy.gain.any() else 0)


def require_finite(run: NetworkRun, diagnostics: Any) -> None:
    if run.diverged_at is not None:
        raise SolverError(
            f"The run diverged at t = {run.diverged_at:g}; try a smaller [time] step, another gain, "
            "or a shorter rest or tighter trigger.",
            diagnostics,
        )
