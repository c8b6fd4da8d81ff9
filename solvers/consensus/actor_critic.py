"""The three-layer actor-critic, with a critic that learns the costate."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from feasym.solvers.consensus.kernels import RESTING
from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.running import Episode
from feasym.solvers.consensus.trials import PolicyScore, Training
from feasym.solvers.core.arrays import Floats

UNITS = 8
_ADAM_STEPS, _ADAM_RATE = 100, 0.02
_SAMPLES = 500
_PATIENCE = 5  # episodes in a row without a gain


def random_layer(random: np.random.Generator, followers: int, rows: int, columns: int) -> Floats:
    """Uniform weights, with each follower's matrix scaled to unit norm."""
    weights = random.uniform(-1, 1, (followers, rows, columns))
    return weights / np.linalg.norm(weights, axis=(1, 2), keepdims=True)


class ActorCritic:
    """Each follower has an actor, u = -Kδ - outer tanh(inner δ), and a critic of the same shape."""

    def __init__(self, random: np.random.Generator, followers: int, m: int, n: int) -> None:
        self.random = random
        self.critic = [random_layer(random, followers, m, UNITS), random_layer(random, followers, UNITS, n)]

    def improve(self, training: Training, policy: NetworkPolicy, price: float, most: int) -> Iterator[PolicyScore]:
        """In each episode, fit the critic to what the costate asks of the actor, and move the actor toward it."""
        current, failures = training.score(policy), 0
        yield current
        for _ in range(most if math.isfinite(current.cost) else 0):
            actor = current.policy
            errors, wanted = self._experience(training, actor, price)
            self._fit_critic(errors, wanted)
            advice = np.tanh(errors @ self.critic[1].mT) @ self.critic[0].mT
            gradients = _gradient([actor.outer, actor.inner], errors, advice)
            current, taken = training.search(current, partial(_descended, actor, gradients), 0.5 ** np.arange(8), price)
            failures = 0 if taken else failures + 1
            if taken:
                yield current
            if failures == _PATIENCE:
                return

    def _experience(self, training: Training, actor: NetworkPolicy, price: float) -> tuple[Floats, Floats]:
        """Local errors (follower, sample, state), and the hidden layer's best output at each."""
        errors, wanted = [], []
        for start in training.starts:
            episode = Episode(training.course, actor, start, stride=1)
            phases = episode.phases()
            working = np.flatnonzero(phases != RESTING)
            stride = max(1, len(working) * math.isqrt(len(training.starts)) // _SAMPLES)
            steps = working[self.random.integers(min(stride, len(working))) :: stride]
            gradients = episode.input_gradients(phases, price)[steps].transpose(1, 0, 2)
            errors.append(episode.recording.error[steps].transpose(1, 0, 2))
            present = np.tanh(errors[-1] @ actor.inner.mT) @ actor.outer.mT
            wanted.append(present + gradients @ training.course.system.compliance)
        return np.concatenate(errors, axis=1), np.concatenate(wanted, axis=1)

    def _fit_critic(self, errors: Floats, wanted: Floats) -> None:
        """Adam on the mean squared error."""
        means, squares = ([np.zeros_like(layer) for layer in self.critic] for _ in range(2))
        for count in range(1, _ADAM_STEPS + 1):
            gradients = _gradient(self.critic, errors, wanted)
            for layer, gradient, mean, square in zip(self.critic, gradients, means, squares, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.001 * (gradient**2 - square)
                layer -= _ADAM_RATE * mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)


def _gradient(layers: list[Floats], errors: Floats, wanted: Floats) -> list[Floats]:
    """Of half the mean of ‖outer tanh(inner δ) - wanted‖², in `outer` and `inner`."""
    outer, inner = layers
    hidden = np.tanh(errors @ inner.mT)
    miss = (hidden @ outer.mT - wanted) / errors.shape[1]
    return [miss.mT @ hidden, ((miss @ outer) * (1 - hidden**2)).mT @ errors]


def _descended(actor: NetworkPolicy, gradients: list[Floats], length: float) -> NetworkPolicy:
    """Each follower's actor, moved this far down its gradient."""
    scale = length / (np.sqrt(sum((gradient**2).sum((1, 2), keepdims=True) for gradient in gradients)) + 1e-300)
    return replace(actor, outer=actor.outer - scale * gradients[0], inner=actor.inner - scale * gradients[1])
