"""The one tolerance that judges a failure, and the scales that make it free of units and origin."""

from dataclasses import dataclass

import numpy as np

from feasym.solvers.core.arrays import Floats, fixed_uniform

TOLERANCE = 1e-9
EPSILON = float(np.finfo(float).eps)
TIE_BREAK = 1e-8  # the weight, against the cost's own curvature, that picks the smallest of equal plans
_STEPS = 100
_SPAN = 1e3  # how far apart two natural scales of one variable may lie before the smaller takes over


@dataclass(frozen=True)
class Scales:
    """An origin and a typical size for each state and input."""

    state_origin: Floats
    state: Floats
    input_origin: Floats
    input: Floats
    centre: Floats

    @classmethod
    def of(cls, window: Floats, bounds: Floats, a: Floats, b: Floats) -> Scales:
        """From the ranges, and the step map's Jacobians `a` and `b`."""
        a, b = (np.abs(np.nan_to_num(matrix, posinf=0.0, neginf=0.0)) for matrix in (a, b))
        # Zero is the origin where a range holds it, so that an equilibrium at zero stays exact.
        state_origin, input_origin = np.clip(0.0, *window.T), np.clip(0.0, *bounds.T)
        state, half_range = np.diff(window)[:, 0] / 2, np.diff(bounds)[:, 0] / 2

        # A huge window must not loosen the tolerance, so what the inputs and the other states move caps the scale.
        push, coupling = b @ np.where(np.isfinite(half_range), half_range, 0.0), a - np.diag(np.diag(a))
        widest = state
        for _ in window:
            reach = _STEPS * (push + coupling @ state)
            state = np.where(reach > 0, np.clip(reach, widest / _SPAN**2, widest), widest)
        state = np.maximum(state, np.abs(state_origin) / _SPAN)  # far from zero, round-off sets the scale

        effect = (b / state[:, None]).max(0, initial=0.0)
        sweeping = np.divide(1.0, effect, out=np.full(len(bounds), np.inf), where=effect > 0)
        usable = (half_range > 0) & (half_range <= _SPAN * sweeping) & np.isfinite(half_range)
        inputs = np.where(usable, half_range, np.where(effect > 0, sweeping, 1.0))
        return cls(state_origin, state, input_origin, np.maximum(inputs, np.abs(input_origin) / _SPAN), window.mean(1))

    def samples(self, count: int = 32) -> tuple[Floats, Floats]:
        """Fixed states and inputs of typical size."""
        unit = 2 * fixed_uniform(len(self.state) + len(self.input), count) - 1
        states, inputs = np.split(unit, [len(self.state)])
        return self.centre[:, None] + self.state[:, None] * states, self.input_origin[:, None] + self.input[
            :, None
        ] * inputs

    def of_rows(self, slopes: Floats) -> Floats:
        """Each row's scale, from its slopes (variable, row, sample) at the samples."""
        sizes = np.einsum("vrs,v->rs", np.abs(slopes), np.concatenate([self.state, self.input]))
        # The lower quartile: a row such as exp(x) is steep far from where it binds.
        usable = [row[np.isfinite(row) & (row > 0)] for row in sizes]
        return np.array([np.sort(row)[len(row) // 4] if len(row) else 1.0 for row in usable])

    @property
    def noise(self) -> float:
        """The round-off of a scaled state."""
        return 64 * EPSILON * (1 + float(np.max(np.abs(self.state_origin) / self.state)))
