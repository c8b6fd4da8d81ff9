"""Plans to start a search from: extreme inputs held, switched once or released, and some fixed random ones."""

import itertools

import numpy as np

from feasym.solvers.core.arrays import Floats

_RANDOM_GUESSES = 12


def guessed_shares(m: int, horizon: int) -> Floats:
    """(guess, step, input), as shares of each range. The first is kept for the idle plan; the last is well inside."""
    rng = np.random.default_rng(0)
    corners = np.array(list(itertools.product((0.0, 1.0), repeat=m))) if m <= 3 else rng.integers(0, 2, (8, m))
    early = [(np.arange(horizon) < share * horizon)[:, None] for share in (1, 0.15, 0.3, 0.5, 0.7)]
    shares = [np.where(first, corner, 1 - corner) for first in early for corner in corners]
    shares += [np.where(early[2], corner, 0.5) for corner in corners]
    shares += [np.where(early[0] & (np.arange(m) == i), end, 0.5) for i in range(m) for end in (0.0, 1.0)]
    knots = rng.uniform(-0.3, 1.3, (_RANDOM_GUESSES, 4, m)).clip(0, 1)
    shares += list(knots[:, np.arange(horizon) * 4 // horizon])
    return np.concatenate([np.zeros((1, horizon, m)), np.unique(shares, axis=0), np.full((1, horizon, m), 0.7)])
