"""Least-squares policy iteration on the costate."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from feasym.solvers.consensus.kernels import EVENT, RESTING
from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.running import Episode
from feasym.solvers.consensus.trials import PolicyScore, Training
from feasym.solvers.core.arrays import Floats, Ints

_RIDGE = 1e-3
_LEAST_FALL = 1e-4


def policy_iteration(training: Training, policy: NetworkPolicy, price: float, most: int) -> Iterator[PolicyScore]:
    """Fit u = -Wφ to the input that the costate p asks for, u - (2S)⁻¹ (∂r/∂u + (∂f/∂u)ᵀ p), and step toward it.

    The first trial is the given policy's, and each later one has a lower J + price · lateness. Successive steps
    are made conjugate, by the rule of Polak and Ribière.
    """
    system, current, length = training.course.system, training.score(policy), 1.0
    yield current
    earlier: tuple[Floats, Floats, Floats] | None = None
    for _ in range(most if math.isfinite(current.cost) else 0):
        policy = current.policy
        pull, gram = normal_equations(training, policy, price)
        ridge = _RIDGE * np.einsum("ikk->ik", gram) + 1e-12 * np.einsum("ikk->i", gram)[:, None] + 1e-300
        step = fit = system.compliance @ np.linalg.solve(gram + ridge[..., None] * np.eye(gram.shape[1]), pull.mT).mT
        if earlier is not None:
            last_pull, last_fit, last_step = earlier
            step = fit + max(0.0, float(np.vdot(fit, pull - last_pull) / np.vdot(last_fit, last_pull))) * last_step
        lengths = np.ldexp(length, -np.arange(-2, 12))
        found, taken = training.search(current, partial(policy.moved, step), lengths, price)
        stalled = current.merit(price) - found.merit(price) <= _LEAST_FALL * abs(current.merit(price))
        if taken:
            current, length = found, min(taken, 1.0)
            yield current
        if stalled and earlier is None:
            return
        earlier = None if stalled else (pull, fit, step)


def normal_equations(training: Training, policy: NetworkPolicy, price: float) -> tuple[Floats, Floats]:
    """For each follower, the sums over starts and working steps of (∂J/∂u) φᵀ / h = -(∂J/∂W) / h, and of φφᵀ."""
    followers, _, width = policy.weights.shape
    pull, gram = np.zeros(policy.weights.shape), np.zeros((followers, width, width))
    for start in training.starts:
        episode = Episode(training.course, policy, start, stride=1)
        phases = episode.phases()
        features = _features(episode, phases)
        pull += episode.input_gradients(phases, price).transpose(1, 2, 0) @ features
        gram += features.mT @ features
    return pull, gram


def _features(episode: Episode, phases: Ints) -> Floats:
    """φ as (follower, step, feature), as it was held; zero at rest."""
    policy, course, steps = episode.policy, episode.course, np.arange(len(phases))
    held = episode.recording.error[np.maximum.accumulate(np.where(phases == EVENT, steps, 0))].transpose(1, 0, 2)
    fading = (1 + steps * course.h / policy.delay) ** -course.system.order if policy.delay else 0.0 * steps
    offsets = (episode.start[1:] - episode.start[0])[:, None] * fading[:, None]
    return np.concatenate([held, np.tanh(held @ policy.inner.mT), offsets], axis=2) * (phases != RESTING)[:, None]
