"""Whether a log can show what the inputs do, and if not, what it confuses."""

from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.setpoint import Setpoint
from feasym.solvers.hjb.features import monomials
from feasym.solvers.hjb.least_squares import LeastSquaresSystem
from feasym.solvers.hjb.result import Diagnostics
from feasym.solvers.hjb.surrogate import affordable_degree
from feasym.solvers.hjb.windows import Windows
from feasym.symbolic.errors import SolverError
from feasym.symbolic.plant import Plant

_CHECKED_SAMPLES = 2000
_DEPENDENT = 1e-7
_UNEXPLORED = 1e-4  # the share of an input that is left when feedback explains it
_ABOVE_NOISE = 2.0
_MEDIAN_DEVIATION = 0.6745 * 1.5**0.5  # of unit white noise, from the line through its two neighbours


def poor_excitation(fault: str, remedy: str, **evidence: Any) -> SolverError:
    return SolverError(f"Poor excitation: {fault}; {remedy}.", Diagnostics("poor excitation", **evidence))


def require_excited(plant: Plant, goal: Setpoint, windows: Windows) -> None:
    """Each state and input must vary by itself, and each input must be more than a function of the states.

    Feedback alone would pass for exploration otherwise, by way of sensor noise or the delay of a held input.
    """
    samples, random = windows.samples, np.random.default_rng(0)
    some = random.integers(len(windows), size=_CHECKED_SAMPLES)
    at = windows.first[some] + random.integers(windows.intervals[some])
    x, u = samples.x.take(at, axis=1), samples.u.take(at, axis=1) - goal.u[:, None]
    linear, n = LeastSquaresSystem(np.vstack([x - goal.x[:, None], u]), u[0]), len(x)
    values = linear.spectrum()[0]
    rank = int((values > _DEPENDENT * values[0]).sum())
    evidence = {"rank": rank, "unknowns": len(values), "singular_values": values}
    if rank < len(values):
        names = linear.confused([*plant.x, *plant.u], len(values) - rank)
        raise poor_excitation(
            f"the data cannot tell apart {names}, which move together" if "," in names else f"{names} never moves",
            "add independent exploration to each input, and start runs from different states",
            **evidence,
        )
    degree = affordable_degree(n, 1, min(len(np.unique(at)), 300), 7)
    features, noise = monomials(plant, goal.x, 0, degree).values(x), _sensor_noise(windows, at)
    for k, symbol in enumerate(plant.u):
        others = np.delete(u, k, axis=0)
        feedback = LeastSquaresSystem(np.vstack([features, others]), u[k])
        left = feedback.misfit(feedback.solve()[0])
        gains = LeastSquaresSystem(np.vstack([features[1 : n + 1], others]), u[k]).solve()[0][:n]
        if left < max(_UNEXPLORED, _ABOVE_NOISE * np.linalg.norm(gains * noise) / np.sqrt(np.mean(u[k] ** 2))):
            names = ", ".join(str(each) for each in (*plant.x, *plant.u) if each != symbol)
            raise poor_excitation(
                f"the data cannot tell {symbol} from a function of {names}",
                f"add independent exploration to {symbol}, well above the sensor noise",
                **evidence,
            )


def require_near(plant: Plant, goal: Setpoint, extent: Floats) -> None:
    for state, centre, (low, high) in zip(plant.x, goal.x, extent, strict=True):
        if max(low - centre, centre - high) > (high - low) / 2:
            fault = f"{state} stays from {low:.3g} to {high:.3g}, far from its setpoint {centre:g}"
            raise poor_excitation(fault, "record runs that pass near the setpoint", domain=extent)


def _sensor_noise(windows: Windows, at: Any) -> Floats:
    """Each state's standard deviation, from the samples that have both neighbours."""
    t, x, at = windows.samples.t, windows.samples.x, at[~np.isin(at, windows.first)]
    if not len(at):
        return np.zeros(len(x))
    share = (t[at] - t[at - 1]) / (t[at + 1] - t[at - 1])
    return np.median(np.abs(x[:, at] - (1 - share) * x[:, at - 1] - share * x[:, at + 1]), axis=1) / _MEDIAN_DEVIATION
