"""For how long an affine loop ξ' = M ξ is sure to keep rows @ ξ <= 0.

The motion splits into a polynomial drift (the eigenvalue 1) and modes, so that a row's value after k steps is

    Σ_j C(k, j) drift_j + Σ_i amplitude_i λ_i^k.

Bounding each term bounds the row for ever, or up to the step at which the drift has used up the margin.
"""

import math
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask

_LONGEST_LEAP = 1e12


class Forecast:
    amplitudes: Any  # complex where the modes are
    gains: Any

    def __init__(self, M: Floats, rows: Floats, noise: float) -> None:
        self.noise = noise = noise * max(1.0, np.abs(M).max())
        basis, nilpotent, coupling, rest = _split_drift(M, noise)
        size = len(nilpotent)
        powers = [np.linalg.matrix_power(nilpotent, j) for j in range(size)]
        powers = [power for power in powers if power.any()]
        inverse = np.linalg.inv(rest)
        shear = sum(
            (power @ coupling @ np.linalg.matrix_power(inverse, j + 1) for j, power in enumerate(powers)), 0 * coupling
        )

        # ξ = drifts[0] ξ + embed q, where q = project ξ moves by q' = modal q.
        self.project, self.embed = basis[:, size:].T, basis[:, size:] + basis[:, :size] @ shear
        self.modal = np.eye(len(rest)) + rest
        self.drifts = [basis[:, :size] @ power @ (basis[:, :size].T - shear @ self.project) for power in powers]
        self.noise = noise = noise * max(1.0, np.abs(shear).max(initial=0.0))
        floor = noise * np.maximum(1.0, np.abs(rows).max(1, keepdims=True))
        self.level = rows @ self.drifts[0]
        self.rates = [
            np.where(np.abs(rate := rows @ drift) > floor * np.abs(nilpotent).max() ** j, rate, 0.0)
            for j, drift in enumerate(self.drifts[1:])
        ]

        self.values, vectors = np.linalg.eig(self.modal)
        self.growing = np.abs(self.values) > 1 + noise
        self.defective = bool(len(rest)) and np.linalg.cond(vectors) > 1e5
        seen = rows @ self.embed
        if not self.defective:
            self.amplitudes = np.linalg.solve(vectors, self.project)
            self.gains = np.where(np.abs(gains := seen @ vectors) > floor, gains, 0.0)
        elif np.abs(self.values).max() < 1 - 1e-6:
            root = np.linalg.cholesky(_lyapunov(self.modal)).T
            self.amplitudes = root @ self.project
            self.gains = np.linalg.norm(np.linalg.solve(root.T, seen.T), axis=0)[:, None]
        else:
            raise np.linalg.LinAlgError("repeated modes that do not decay")

    def safe_steps(self, xi: Floats) -> Floats:
        """The steps that each state is sure to last."""
        reach, escapes = self._modes(xi)
        margin = -(self.level @ xi + reach)
        steps = np.where((margin >= 0).all(0) & ~escapes, np.inf, 0.0)
        size = np.abs(xi).max(0)
        for j, rate in enumerate(self.rates, 1):
            moving = rate.any(1)
            closing = rate[moving] @ xi
            closes = closing > self.noise * np.abs(rate[moving]).sum(1, keepdims=True) * size
            # C(k, j) <= k^j / j!, and each order of the drift gets an equal share of the margin.
            room = np.divide(margin[moving], closing, out=np.full(closing.shape, np.inf), where=closes)
            room = np.maximum(room.min(0, initial=np.inf), 0.0) * math.factorial(j) / len(self.rates)
            steps = np.minimum(steps, room ** (1 / j))
        leaps = 0.0 if self.growing.any() else np.floor(np.clip(steps - 1, 0.0, _LONGEST_LEAP))
        return np.where(np.isinf(steps), np.inf, leaps)

    def highest(self, xi: Floats, sectors: int) -> Floats:
        """The most that each row ever reaches, as (row, sector, state), in each sector of the slowest swing's phase."""
        reach, escapes = self._modes(xi)
        most = self.level @ xi + reach
        for rate in self.rates:
            most[rate @ xi > self.noise * np.abs(rate).sum(1, keepdims=True) * np.abs(xi).max(0)] = np.inf
        most[:, escapes] = np.inf
        swings = np.flatnonzero((self.values.imag > 0) & ~self.growing)
        if sectors == 1 or self.defective or not len(swings):
            return most[:, None]
        mode = swings[np.abs(self.values[swings]).argmax()]
        middles = np.angle(self.gains[:, mode, None] * np.exp(2j * np.pi * np.arange(sectors) / sectors))
        shares = np.cos(np.maximum(np.abs(middles) - np.pi / sectors, 0.0))
        shares = np.maximum(shares, -1.0 if np.abs(self.values[mode]) >= 1 - self.noise else 0.0)
        swing = 2 * np.outer(np.abs(self.gains[:, mode]), np.abs(self.amplitudes[mode] @ xi))
        return most[:, None] + swing[:, None] * (shares - 1)[:, :, None]

    def advance(self, xi: Floats, steps: Floats) -> Floats:
        """Each state after its own number of steps."""
        moved, ways = np.zeros_like(xi), np.ones_like(steps)
        for j, drift in enumerate(self.drifts):
            moved += ways * (drift @ xi)
            ways = ways * (steps - j) / (j + 1)
        q, power, left = self.project @ xi, self.modal, steps.astype(np.int64)
        while len(q) and left.any():
            q, power, left = np.where(left & 1, power @ q, q), power @ power, left >> 1
        return moved + self.embed @ q

    def _modes(self, xi: Floats) -> tuple[Floats, Mask]:
        """The most that the modes ever add to each row, and whether a growing one escapes, or may by round-off."""
        amplitudes, never = self.amplitudes @ xi, np.zeros(xi.shape[1], bool)
        if self.defective:
            return self.gains * np.linalg.norm(amplitudes, axis=0), never
        steady = (self.values.imag == 0) & (self.values.real >= 0)

        def most(modes: Mask) -> Floats:
            gains, sizes = self.gains[:, modes & steady].real, amplitudes[modes & steady].real
            weights = np.hstack([np.maximum(gains, 0), np.maximum(-gains, 0), np.abs(self.gains[:, modes & ~steady])])
            return weights @ np.vstack(
                [np.maximum(sizes, 0), np.maximum(-sizes, 0), np.abs(amplitudes[modes & ~steady])]
            )

        if not self.growing.any():
            return most(~self.growing), never
        away, seen = self.growing & steady, self.growing & self.gains.any(0)
        reach = most(~self.growing) + self.gains[:, away].real @ amplitudes[away].real
        terms = np.abs(self.amplitudes[seen]) @ np.abs(xi)
        fragile = (np.abs(amplitudes[seen]) < 100 * self.noise * terms).any(0)
        return reach, (most(self.growing) > 0).any(0) | fragile


def _split_drift(M: Floats, noise: float) -> tuple[Floats, Floats, Floats, Floats]:
    """Orthogonal Q with Qᵀ (M - I) Q = [[N, E], [0, R]], where N is nilpotent and R is regular. Gives Q, N, E, R.

    Ranks decide what drifts: eigenvalues cannot, as round-off scatters a repeated 1 widely.
    """
    basis, form, size = np.eye(len(M)), M - np.eye(len(M)), 0
    while size < len(M):
        _, singular, directions = np.linalg.svd(form[size:, size:])
        null = int((singular <= noise).sum())
        if not null:
            break
        turn = np.eye(len(M))
        turn[size:, size:] = directions[::-1].T
        basis, form = basis @ turn, turn.T @ form @ turn
        form[size:, size : size + null] = 0.0
        size += null
    return basis, form[:size, :size], form[:size, size:], form[size:, size:]


def _lyapunov(A: Floats) -> Floats:
    """P = Σ (Aᵏ)ᵀ Aᵏ for a stable A, by doubling. No step raises qᵀ P q."""
    P = np.eye(len(A))
    for _ in range(32):
        P, A = P + A.T @ P @ A, A @ A
    return P
