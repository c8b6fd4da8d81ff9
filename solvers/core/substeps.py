"""How many RK4 substeps sample a plant accurately over its window."""

from collections.abc import Callable

import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.symbolic.errors import ModelError
from feasym.symbolic.sampling import advance
from feasym.symbolic.timing import MAX_SUBSTEPS

ACCURACY = 1e-6  # of the window's half-width, in one step
_STABLE = 2.5  # RK4 is stable for |λ dt| up to 2.78 on the real axis and 2.83 on the imaginary one
_COUNTS = (1, 2, 3, *(base * 2**k for k in range(9) for base in (4, 6) if base * 2**k <= MAX_SUBSTEPS))
_ENOUGH_FOR_KINKS = 16


def require_stable(method: str, substeps: int, slopes: Floats, dt: float) -> None:
    """Refuse a stated method that turns a fast decay into growth. `slopes` is the Jacobian in mid-window."""
    poles = np.linalg.eigvals(np.nan_to_num(slopes, posinf=0.0, neginf=0.0))
    fastest, limit = -poles.real.min(initial=0.0), 2.0 if method == "euler" else 2.79
    if fastest * dt / substeps > limit * (1 + 1e-9):
        raise ModelError(
            f'[time] method: "{method}" with a step of {dt / substeps:g} makes a mode that decays at the rate '
            f"{fastest:.3g} grow instead; remove the key for accurate sampling, or shorten the step."
        )


def accurate_substeps(
    f: Callable[..., Floats], slope: Callable[..., Floats], window: Floats, inputs: Floats, dt: float, switches: bool
) -> int:
    """The fewest substeps that are stable, and agree with twice as many, at corners and inner points of the ranges.

    `f` and its Jacobian `slope` are kernels of the state and of the rest, whose ranges are `inputs`. No count is
    accurate across a jump in f, so from 16 substeps on, the worst tenth of the points need only be stable; with
    `switches`, on which a run may stick, all of them. Runs refine such steps as they meet them.
    """
    ranges, rng, n = np.vstack([window, inputs]), np.random.default_rng(0), len(window)
    shares = np.hstack([rng.random((len(ranges), 128)), rng.integers(0, 2, (len(ranges), 64))])
    points = ranges[:, :1] + shares * np.diff(ranges)
    slopes = slope(points[:n], points[n:]).T.reshape(-1, n, n)
    defined = np.isfinite(f(points[:n], points[n:])).all(0) & np.isfinite(slopes).all((1, 2))
    if not defined.any():
        raise ModelError(
            "[dynamics]: they are not finite anywhere in the window; check the roots, logarithms and divisors."
        )
    x, u = points[:n, defined], points[n:, defined]
    fastest = np.abs(np.linalg.eigvals(slopes[defined])).max()

    def step(count: int) -> Floats:
        return advance("rk4", count, lambda _, state: f(state, u), 0.0, x, dt)

    for count in _COUNTS:
        if fastest * dt / count <= _STABLE:
            with np.errstate(all="ignore"):
                fine = step(2 * count)
                errors = (np.abs(step(count) - fine) / (np.diff(window) / 2)).max(0)
            # A point that leaves the domain of f within the step says nothing of accuracy.
            accurate = (errors <= ACCURACY)[np.isfinite(fine).all(0)]
            if len(accurate) and (
                accurate.all() or (count >= _ENOUGH_FOR_KINKS and (switches or accurate.mean() >= 0.9))
            ):
                return count
    raise ModelError(
        f"[time] step: {MAX_SUBSTEPS} RK4 substeps do not sample this plant accurately over its window; "
        'shorten the step, keep the window off its singular states, or set method = "rk4" and substeps yourself.'
    )
