"""The states prev(u), which users may leave out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats, as_states
from feasym.symbolic.problem import Problem
from feasym.symbolic.variables import as_symbol


def resting(problem: Problem) -> dict[int, float]:
    """For each state prev(u), by its index, the input at the setpoint; else the allowed input nearest zero."""
    plant, setpoint = problem.plant, dict(problem.setpoint)
    return {
        state: plant.number(setpoint.get(plant.u[held], np.clip(0.0, *plant.bounds[held])))
        for state, held in plant.held.items()
    }


def completed(given: Any, problem: Problem, what: str, last: Mapping[int, float] | None = None) -> Floats:
    """States as `as_states` gives them. Where they leave out the prev(u), those are `last`, or at rest."""
    plant = problem.plant
    last = (last or resting(problem)) if plant.held else {}
    if last and isinstance(given, Mapping):
        given = {plant.x[index].name: value for index, value in last.items()} | dict(given)
    elif last and (np.shape(given) or (1,))[-1] == len(plant.states) - len(last):
        given = np.insert(
            np.atleast_1d(given).astype(float), np.array(list(last)) - np.arange(len(last)), list(last.values()), -1
        )
    return as_states(given, plant, what)


def sliced(problem: Problem, at: Any, grid: Any) -> tuple[Problem, Any]:
    """The problem with the signals that `at` sets, and the states to fix.

    Each prev(u) is fixed at rest, unless `at` sets it to a value or to "free", or `grid` has a count for it.
    """
    if not isinstance(at, Mapping | None):
        return problem, at
    plant, fixed = problem.plant, {as_symbol(key).name: value for key, value in (at or {}).items()}
    signals = {signal.name: fixed.pop(signal.name) for signal in plant.signals if signal.name in fixed}
    counted = np.ndim(grid) == 1 and len(grid) == len(plant.states) - len(fixed)
    rest = {} if counted else {plant.x[index].name: value for index, value in resting(problem).items()}
    return problem.with_parameters(**signals), rest | fixed
