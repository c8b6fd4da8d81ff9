"""`solve_consensus`."""

from typing import Any

import numpy as np

from feasym.solvers.consensus import gains
from feasym.solvers.consensus.actor_critic import UNITS, ActorCritic, random_layer
from feasym.solvers.consensus.costate import policy_iteration
from feasym.solvers.consensus.evaluation import as_starts, find_baselines, require_finite, stride_for
from feasym.solvers.consensus.learning import Improver, Learner
from feasym.solvers.consensus.paper import EventLearner
from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.result import ConsensusSolution
from feasym.solvers.consensus.running import Course, Episode
from feasym.solvers.consensus.system import LoweredNetwork, lowered_network
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.options import positive, seed_of
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.consensus import network_of
from feasym.symbolic.errors import ModelError, SolverError, choice, located, whole_number
from feasym.symbolic.problem import Problem

METHODS = ("costate", "actor-critic", "paper")
MAX_STARTS = 10_000
_PAPER_RATE = 0.01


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
    stride, starts = stride_for(system, samples), _training_starts(system, starts, random)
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
    require_finite(solution.trajectory, solution)
    if system.network.deadline is not None and not agreed[0]:
        raise SolverError(_missed(solution, system.network.deadline), solution)
    return solution


def _method(system: LoweredNetwork, method: str | None, gain: Any, starts: Any, rate: Any) -> str:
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


def _training_starts(system: LoweredNetwork, given: Any, random: np.random.Generator) -> Floats:
    """The model's own start, and then the others."""
    if given is None:
        return system.start[None]
    if np.isscalar(given):
        with located("starts"):
            count, (low, high) = whole_number(given, 1, MAX_STARTS), system.model.window.T
        given = random.uniform(low, high, (count, *system.start.shape))
    return np.concatenate([system.start[None], as_starts(system, given, "starts")])


def _first_policy(
    system: LoweredNetwork, common: NetworkPolicy, method: str, random: np.random.Generator
) -> tuple[NetworkPolicy, Improver]:
    """The best common gain with idle hidden units, and what improves it."""
    if method == "actor-critic":
        actor = common.with_units(random_layer(random, system.size, UNITS, system.n))
        return actor, ActorCritic(random, system.size, system.m, system.n).improve
    # The units level off at ten tolerances, so that small errors can have a gain of their own.
    inner = np.eye(system.n) / (10 * system.network.tolerance)
    return common.with_units(np.tile(inner, (system.size, 1, 1))), policy_iteration


def _missed(solution: ConsensusSolution, deadline: float) -> str:
    time = solution.consensus_time
    outcome = "never agrees" if time is None else f"agrees at t = {time:g}"
    if solution.method in ("gain", "paper"):
        return f"This run misses the deadline of {deadline:g}: it {outcome}; try the default method."
    return (
        f"No policy was found that agrees by the deadline of {deadline:g}: the nearest {outcome}; "
        "allow more time, a wider tolerance, larger inputs, a tighter trigger or a smaller step."
    )
