"""The actor-critic of Ma, Liu and Liu as we reconstruct it: one gradient step at each event of a single run."""

import numpy as np

from feasym.solvers.consensus.actor_critic import UNITS, random_layer
from feasym.solvers.consensus.kernels import Live
from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.system import LoweredNetwork
from feasym.solvers.core.arrays import Floats


class EventLearner:
    """Call it at each event. With Z = (δ_i, u_i, the heard u_j), V = Wc·tanh(Yc Z) and u_i = Wa tanh(Ya δ_i):

    e_c = ∫ r_i dt since the last event + V(Z) - V(Z at the last event),     (Wc, Yc) -= β e_c ∇e_c
    e_a = V(Z),                                                              (Wa, Ya) -= β e_a (∂V/∂u_i) ∇u_i
    """

    def __init__(self, system: LoweredNetwork, random: np.random.Generator, rate: float) -> None:
        size, m, n = system.size, system.m, system.n
        self.system, self.rate = system, rate
        # Rows of the heard agents, filled up with the leader, whose input is zero.
        place = np.arange(len(system.speaker)) - system.wiring.first[system.listener - 1]
        self.heard = np.zeros((size, place.max() + 1), np.int64)
        self.heard[system.listener - 1, place] = system.speaker
        used = np.hstack([np.ones((size, n + m)), np.repeat(self.heard > 0, m, axis=1)])
        self.readout = random_layer(random, size, 1, UNITS)[:, 0]
        self.hidden = random_layer(random, size, UNITS, used.shape[1]) * used[:, None]
        self.hidden /= np.linalg.norm(self.hidden, axis=(1, 2), keepdims=True)
        none = np.zeros((size, m, n))
        self.policy = NetworkPolicy(
            none, random_layer(random, size, m, UNITS), random_layer(random, size, UNITS, n), none
        )
        self.last: tuple[Floats, Floats] | None = None

    def __call__(self, live: Live) -> None:
        system, actor, error = self.system, self.policy, live.error
        with np.errstate(all="ignore"):  # weights that overflow make the run diverge, which is reported
            u = np.clip(actor(error), *system.model.bounds.T)
            heard = np.vstack([np.zeros(system.m), u])[self.heard].reshape(system.size, -1)
            z, paid = np.hstack([error, u, heard]), system.costs(live.paid)
            if self.last is not None:
                self._update_critic(z, self.last[0], paid - self.last[1])
                self._update_actor(z, error)
            self.last = z, paid

    def _critic(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """V, its hidden units, and its gradient in their sums."""
        units = np.tanh(np.einsum("ikz,iz->ik", self.hidden, z))
        return (self.readout * units).sum(1), units, self.readout * (1 - units**2)

    def _update_critic(self, z: Floats, before: Floats, paid: Floats) -> None:
        (value, units, gradient), (old_value, old_units, old_gradient) = self._critic(z), self._critic(before)
        step = self.rate * (paid + value - old_value)[:, None]
        self.readout -= step * (units - old_units)
        self.hidden -= (step * gradient)[..., None] * z[:, None] - (step * old_gradient)[..., None] * before[:, None]

    def _update_actor(self, z: Floats, error: Floats) -> None:
        n, m, outer, inner = self.system.n, self.system.m, self.policy.outer, self.policy.inner
        value, _, gradient = self._critic(z)
        step = self.rate * value[:, None] * np.einsum("ik,ika->ia", gradient, self.hidden[:, :, n : n + m])
        units = np.tanh(np.einsum("ikj,ij->ik", inner, error))
        back = np.einsum("ia,iak->ik", step, outer) * (1 - units**2)
        outer += step[..., None] * units[:, None]  # the policy's `outer` is -Wa
        inner += back[..., None] * error[:, None]
