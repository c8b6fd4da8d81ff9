"""Where episodes start."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feasym._storage.kinds import is_a
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.memories import completed, resting
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.symbolic.errors import ModelError

Starts = Callable[[np.random.Generator, int], Floats]
"""So many random states, one a column."""

_FIRST_BATCH, _LARGEST_BATCH = 16, 2**18


def starts_in(given: Any, model: Model, surroundings: Floats, safety_filter: Any) -> Starts:
    """`surroundings` are the disturbances and signals with which the constraints are judged."""
    given = given.region if is_a(given, "ConstrainedSolution", "Tuning") else given
    is_region = is_a(given, "FeasibilityMap", "AttractionRegion")
    if is_region and given.problem.plant.x != model.plant.x:
        raise ModelError("start: this region has other states than the problem; compute one for this problem.")
    if isinstance(given, FeasibilityMap) and not is_a(given, "LargestEFR"):
        return _among(given.states[given.efr], model)  # between its nodes, each draw would cost a closed-loop run
    if not (given is None or is_region or is_a(given, "Polytope")):
        return _among(given, model)

    def allowed(states: Floats) -> Mask:
        inside = (model.excess(states, w=surroundings)[model.on_state] <= TOLERANCE).all(0)
        if safety_filter is not None:
            inside &= safety_filter.safe_set.margin(states) <= -safety_filter.margin
        return inside if given is None else inside & given.contains(states.T)

    return _in_window(allowed, model)


def _among(given: Any, model: Model) -> Starts:
    states = model.wrapped(completed(given, model.problem, "start").reshape(-1, len(model.window)).T)
    if not states.size:
        raise ModelError("start: it holds no state; give some, or a map whose EFR is not empty.")
    return lambda rng, count: states[:, rng.integers(states.shape[1], size=count)]


def _in_window(allowed: Callable[[Floats], Mask], model: Model) -> Starts:
    (low, high), rest = model.window.T[:, :, None], resting(model.problem)

    def draw(rng: np.random.Generator, count: int) -> Floats:
        found, batch = np.empty((len(low), 0)), min(max(_FIRST_BATCH, 2 * count), _LARGEST_BATCH)
        while found.shape[1] < count:
            states = rng.uniform(low, high, (len(low), batch))
            for index, value in rest.items():
                states[index] = value
            found = np.hstack([found, states[:, allowed(states)]])
            if batch == _LARGEST_BATCH and not found.size:
                raise ModelError(
                    f"start: none of {batch:,} random states of the window is allowed; "
                    "give the starting states, or narrow the window."
                )
            batch = min(4 * batch, _LARGEST_BATCH)
        return found[:, :count]

    return draw
