"""The linear-quadratic regulator, in continuous or discrete time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feasym.solvers.core.arrays import Floats

_LEAST_DAMPING = 1e-7  # as a share of the fastest pole
_LEAST_DECAY = 1e-6  # in a step


@dataclass(frozen=True, eq=False)
class Gain:
    """u = -K x has the cost x'P x, and its loop has the `poles`."""

    P: Floats
    K: Floats
    poles: NDArray[Any]


def optimal_gain(A: Floats, B: Floats, H: Floats, scales: Floats, *, discrete: bool) -> Gain | None:
    """For the stage cost [x, u]' H [x, u], or None if no optimal gain stabilises the plant.

    `scales` are the states' typical sizes, in which the equation is solved so that units do not matter.
    """
    from scipy.linalg import solve_continuous_are, solve_discrete_are  # slow to import

    n, solve = len(A), solve_discrete_are if discrete else solve_continuous_are
    Q, N, R, rows = (H[:n, :n] + H[:n, :n].T) / 2, H[:n, n:], (H[n:, n:] + H[n:, n:].T) / 2, scales[:, None]
    try:
        with np.errstate(all="ignore"):
            P = solve(A * scales / rows, B / rows, Q * scales * rows, R, s=N * rows) / scales / rows
        K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A + N.T) if discrete else np.linalg.solve(R, B.T @ P + N.T)
        poles = np.linalg.eigvals(A - B @ K)
    except ValueError:  # as is LinAlgError
        return None
    fastest = np.abs(poles).max()
    stable = fastest < 1 - _LEAST_DECAY if discrete else poles.real.max() < -_LEAST_DAMPING * fastest
    return Gain(P, np.asarray(K, float), poles) if stable else None
