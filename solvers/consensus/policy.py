"""What each follower does with its local error."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False)
class NetworkPolicy:
    """u_i = -gain_i δ_i - outer_i tanh(inner_i δ_i), computed at events. Each array has one matrix a follower.

    With a `delay`, - lead_i (x_i(0) - x_0(0)) (1 + t/delay)^(-α) is added at every working step. That cancels
    the slow tail which a Caputo plant's memory of its start leaves, and needs no transmission after the first.
    """

    gain: Floats
    outer: Floats
    inner: Floats
    lead: Floats
    delay: float = 0.0

    @classmethod
    def linear(cls, gain: Floats) -> NetworkPolicy:
        followers, m, n = gain.shape
        return cls(gain, np.zeros((followers, m, 0)), np.zeros((followers, 0, n)), np.zeros(gain.shape))

    def with_units(self, inner: Floats) -> NetworkPolicy:
        """The same law, with hidden units that have no say yet."""
        return replace(self, inner=inner, outer=np.zeros((*self.gain.shape[:2], inner.shape[1])))

    def __call__(self, errors: Any) -> Floats:
        """The feedback (..., follower, input) for local errors (..., follower, state), before the bounds."""
        errors = np.asarray(errors, dtype=float)[..., None]
        return -(self.gain @ errors + self.outer @ np.tanh(self.inner @ errors))[..., 0]

    @property
    def weights(self) -> Floats:
        """The matrices that u is linear in, side by side."""
        return np.concatenate([self.gain, self.outer, self.lead], axis=2)

    def moved(self, step: Floats, length: float = 1.0) -> NetworkPolicy:
        weights = self.weights + length * step
        gain, outer, lead = np.split(weights, np.cumsum([self.gain.shape[2], self.outer.shape[2]]), axis=2)
        return replace(self, gain=gain, outer=outer, lead=lead)

    def halfway_to(self, other: NetworkPolicy) -> NetworkPolicy:
        middle = self.moved(other.weights - self.weights, 0.5)
        return replace(middle, inner=(self.inner + other.inner) / 2, delay=self.delay or other.delay)

    def __repr__(self) -> str:
        lead = ", with feed-forward" if self.delay else ""
        return f"NetworkPolicy({len(self.gain)} followers, {self.inner.shape[1]} tanh units each{lead})"
