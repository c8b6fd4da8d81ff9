"""`solve_consensus`."""

from typing import Any

import numpy as np

from feasym.solvers.consensus import gains
from feasym.solvers.consensus.actor_critic import UNITS, ActorCritic, random_layer
from feasym.solvers.consensus.costate import policy_iteration
from feasym.solvers.consensus.learning import Improver, Learner
from feasym.solvers.consensus.paper import EventLearner
from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.result import Baseline, ConsensusSolution, NetworkRun
from feasym.solvers.consensus.running import Course, Episode
from feasym.solvers.consensus.system import MAX_STEPS, System, lowered_network
from feasym.solvers.core.arrays import Floats, as_states
from feasym.solvers.core.options import positive, seed_of
from feasym.solvers.loop.trajectory import MAX_RECORDED
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.consensus import network_of
from feasym.symbolic.errors import ModelError, SolverError, choice, located, whole_number
from feasym.symbolic.problem import Problem

METHODS = ("costate", "actor-critic", "paper")
MAX_STARTS = 10_000
_PAPER_RATE = 0.01
_DEFAULT_SAMPLES, _DEFAULT_NUMBERS = 20_001, 3_000_000


def solve_consensus(
    problem: Problem,
    *,
    method: str | None = None,
    gain: Any = None,
    seed: int | None = 0,
    deadline: float | str | None = None,
    starts: Any = None,
    samples: int | str | None = None,
    feedforward: float | str | None = None,
    learning_rate: float | str | None = None,
) -> ConsensusSolution:
    """Learn how the followers can track the leader at least cost, and run that from the model's start.

    method: "costate" (the default), "actor-critic", or "paper", which takes a `learning_rate`.
    gain: run u = -gain δ and learn nothing. A number or a matrix (input, state), for all followers or for each.
    feedforward: with a gain, the delay τ of an input that cancels the memory of the start; see `NetworkPolicy`.
    deadline: replaces the model's. If no policy found agrees by then, the `SolverError` carries the nearest.
    starts: train on these too: an array (start, agent, state), or how many to draw from the states' windows.
    samples: how many times the trajectory keeps at most, or "all". By default, up to 20,001.
    """
    network_of(problem)
    if deadline is not None and problem.network is not None:
        problem = problem.replace(network=problem.network.replace(deadline=deadline))
    system = lowered_network(problem)
    method = _method(system, method, gain, starts, learning_rate)
    random = np.random.default_rng(None if seed is None else seed_of(seed))
    stride, starts = _stride(system, samples), _training_starts(system, starts, random)
    policy = None if gain is None else gains.fixed(system, gain)
    if feedforward is not None:
        if policy is None:
            raise ModelError("feedforward: it goes with a fixed gain; give a deadline to have one learned.")
        policy = gains.with_feedforward(system, policy, positive("feedforward", feedforward, problem.plant))
    at_event = None
    if method == "paper":
        rate = positive("learning_rate", _PAPER_RATE if learning_rate is None else learning_rate, problem.plant)
        at_event = EventLearner(system, random, rate)
        policy = at_event.policy

    history, others, baselines = [], [], None
    if policy is None:
        common, steps = gains.best_common(system, starts)
        first, improve = _first_policy(system, common.policy, method, random)
        learner = Learner(system, starts, steps, improve)
        best, baselines = learner.learn(first), find_baselines(problem, common.policy)
        policy, history, others = best.policy, learner.history, list(best.agreed[1:])
    episode = Episode(Course(system), policy, system.start, stride, at_event)
    agreed = np.array([episode.agrees_by(system.network.deadline), *others])
    solution = ConsensusSolution(problem, method, policy, episode.result(), np.array(history), agreed, baselines)
    _require_finite(solution.trajectory, solution)
    if system.network.deadline is not None and not agreed[0]:
        raise SolverError(_missed(solution, system.network.deadline), solution)
    return solution


def run_policy(problem: Problem, policy: NetworkPolicy, start: Any, samples: int | str | None) -> NetworkRun:
    system = lowered_network(problem)
    states = system.start[None] if start is None else _as_starts(system, start, "start")
    if len(states) != 1:
        raise ModelError(f"start: got {len(states)} starts; give one, and call this again for each other.")
    run = Episode(Course(system), policy, states[0], _stride(system, samples)).result()
    _require_finite(run, run)
    return run


def find_baselines(problem: Problem, common: NetworkPolicy | None = None) -> tuple[Baseline, Baseline]:
    """No control and the best common gain, from the model's start."""
    system = lowered_network(problem)
    common = common or gains.best_common(system, system.start[None])[0].policy
    return _baseline(system, NetworkPolicy.linear(np.zeros_like(common.gain))), _baseline(system, common)


def _method(system: System, method: str | None, gain: Any, starts: Any, rate: Any) -> str:
    if gain is not None and method is not None:
        raise ModelError("method: a fixed gain learns nothing; leave out the method or the gain.")
    with located("method"):
        name = "gain" if gain is not None else choice(str(method or METHODS[0]).replace("_", "-"), METHODS)
    if starts is not None and name in ("gain", "paper"):
        raise ModelError('starts: only the methods "costate" and "actor-critic" train on them; leave them out.')
    if rate is not None and name != "paper":
        raise ModelError('learning_rate: only the method "paper" has one; leave it out.')
    plant = system.problem.plant
    if gain is None and not symbols_in(plant.expand(system.problem.cost.stage)) & set(plant.x):
        raise ModelError(f"[cost] stage: it puts no price on the local error; add a term such as {plant.x[0]}**2.")
    return name


def _stride(system: System, samples: int | str | None) -> int:
    width = (system.size + 1) * (2 * system.n + system.m)
    with located("samples"):
        if samples is None:
            samples = max(2, min(_DEFAULT_SAMPLES, _DEFAULT_NUMBERS // width))
        count = system.steps + 1 if samples == "all" else min(whole_number(samples, 2, MAX_STEPS), system.steps + 1)
        if count * width > MAX_RECORDED:
            raise ModelError(f"{count:,} samples of {system.size:,} followers are too many to keep; ask for fewer.")
    return -(-system.steps // (count - 1))


def _as_starts(system: System, given: Any, what: str) -> Floats:
    """(start, agent, state). With one state an agent, the last axis may be left out."""
    agents = system.size + 1
    if system.n == 1 and np.asarray(given, dtype=object).shape[-1:] == (agents,):
        given = np.asarray(given)[..., None]
    states = as_states(given, system.problem.plant, what)
    if states.shape[-2:] != system.start.shape:
        raise ModelError(f"{what}: got the shape {states.shape}; give {agents} states a start, the leader's first.")
    return states.reshape(-1, *system.start.shape)


def _training_starts(system: System, given: Any, random: np.random.Generator) -> Floats:
    """The model's own start, and then the others."""
    if given is None:
        return system.start[None]
    if np.isscalar(given):
        with located("starts"):
            count, (low, high) = whole_number(given, 1, MAX_STARTS), system.model.window.T
        given = random.uniform(low, high, (count, *system.start.shape))
    return np.concatenate([system.start[None], _as_starts(system, given, "starts")])


def _first_policy(
    system: System, common: NetworkPolicy, method: str, random: np.random.Generator
) -> tuple[NetworkPolicy, Improver]:
    """The best common gain with idle hidden units, and what improves it."""
    if method == "actor-critic":
        actor = common.with_units(random_layer(random, system.size, UNITS, system.n))
        return actor, ActorCritic(random, system.size, system.m, system.n).improve
    # The units level off at ten tolerances, so that small errors can have a gain of their own.
    inner = np.eye(system.n) / (10 * system.network.tolerance)
    return common.with_units(np.tile(inner, (system.size, 1, 1))), policy_iteration


def _baseline(system: System, policy: NetworkPolicy) -> Baseline:
    run = Episode(Course(system), policy, system.start).result()
    return Baseline(policy.gain[0], run.cost, run.consensus_time, run.events if policy.gain.any() else 0)


def _require_finite(run: NetworkRun, diagnostics: Any) -> None:
    if run.diverged_at is not None:
        raise SolverError(
            f"The run diverged at t = {run.diverged_at:g}; try a smaller [time] step, another gain, "
            "or a shorter rest or tighter trigger.",
            diagnostics,
        )


def _missed(solution: ConsensusSolution, deadline: float) -> str:
    time = solution.consensus_time
    outcome = "never agrees" if time is None else f"agrees at t = {time:g}"
    if solution.method in ("gain", "paper"):
        return f"This run misses the deadline of {deadline:g}: it {outcome}; try the default method."
    return (
        f"No policy was found that agrees by the deadline of {deadline:g}: the nearest {outcome}; "
        "allow more time, a wider tolerance, larger inputs, a tighter trigger or a smaller step."
    )
