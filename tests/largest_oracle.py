"""Largest EFRs in closed form, each at most 0 inside, and one by linear programs."""

import numpy as np
from scipy.optimize import linprog


def braking(states):
    d, v, k = states[..., :1], states[..., 1:], np.arange(200)
    return (0.1 * k * v - 0.05 * k * (k - 1) - d).max(-1)


def unstable(states):
    return np.maximum(np.abs(states[..., 0] + 2 * states[..., 1] / 3) - 1, np.abs(states[..., 1]) - 10)


def dubins(states, radius=1):
    """Outside the disc, and heading away from it or with a turning circle that clears it."""
    x, y, theta = np.moveaxis(states, -1, 0)
    cos, sin, clearance = np.cos(theta), np.sin(theta), radius - np.hypot(x, y)
    turning = 1 + radius - np.maximum(np.hypot(x - sin, y + cos), np.hypot(x + sin, y - cos))
    return np.where(x * cos + y * sin >= 0, clearance, np.maximum(clearance, turning))


def pendulum(states):
    def fastest(angle):
        energy = np.cos(np.pi / 6) + np.pi / 12 - np.cos(angle) - angle / 2
        return np.sign(np.pi / 6 - angle) * np.sqrt(2 * np.maximum(energy, 0))

    angle, rate = np.moveaxis(states, -1, 0)
    return np.maximum.reduce([rate - fastest(angle), -fastest(-angle) - rate, np.abs(angle) - 1])


def least_peak(A, B, x, steps):
    """The least that the largest |x_i| can be held to over some steps, with one input and |u| <= 1."""
    free, forced = [x], [np.zeros((len(x), steps))]
    for step in range(steps):
        free.append(A @ free[-1])
        forced.append(A @ forced[-1] + np.outer(B, np.eye(steps)[step]))
    G, c = np.vstack(forced), np.concatenate(free)
    rows = np.column_stack([np.vstack([G, -G]), -np.ones(2 * len(c))])
    return linprog(np.eye(steps + 1)[-1], rows, np.concatenate([-c, c]), bounds=[(-1, 1)] * steps + [(0, None)]).fun
