"""The true plant and the disturbance that a loop is closed with, checked against the controller's model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.symbolic.errors import ModelError, choice, located, shorten
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem

Disturbance = Floats | Callable[..., Any]


def true_problem(problem: Problem, plant: Plant | Problem | None) -> Problem:
    """The problem with the true plant in place of the controller's model."""
    if plant is None:
        return problem
    true, model = plant.plant if isinstance(plant, Problem) else plant, problem.plant
    with located("plant"):
        if not isinstance(true, Plant):
            raise ModelError(f"got {shorten(repr(plant))}, but it must be a feasym.Plant or Problem.")
        declared = {symbol.name for symbol in (*true.p, *true.definitions, *true.w, *true.x)} | true.tables.keys()
        # The cost and the constraints may use names that only the model declares.
        inherited: dict[str, Any] = {}
        for table in ("parameters", "definitions", "tables"):
            inherited[table] = dict(getattr(true, table)) | {
                k: v for k, v in getattr(model, table).items() if str(k) not in declared
            }
        for table, extra in (("signals", model.signals), ("states", [model.states[index] for index in model.held])):
            variables = [*getattr(true, table), *(v for v in extra if v.name not in declared)]
            inherited[table] = {variable.symbol: variable.form() for variable in variables}
        true = true.replace(**inherited, step=model.dt if true.step is None and model.step else true.step)
        for table in ("states", "inputs", "signals"):
            names, wanted = (", ".join(v.name for v in getattr(each, table)) for each in (true, model))
            if names != wanted:
                raise ModelError(f"its {table} are {names}, but they must be the model's, in order: {wanted}.")
        if None not in (true.step, model.step) and true.dt != model.dt:
            raise ModelError(f"its step is {true.dt:g} and the model's is {model.dt:g}; make them equal.")
        return problem.replace(plant=true, mpc=None)


def checked_disturbance(given: Any, plant: Plant) -> Disturbance:
    """Constant values in the plant's order, or a function of time and a batch of states."""
    values = plant.nominal
    with located("disturbance"):
        if given is None or (isinstance(given, str) and choice(given, ["nominal"])):
            return values
        if not plant.disturbances:
            raise ModelError("the plant has none; declare it in [disturbances] and use it in [dynamics].")
        if callable(given):
            return given  # type: ignore[no-any-return]
        if not isinstance(given, Mapping):
            if np.size(given) != len(values):
                raise ModelError(f"got {np.size(given)} values, but the plant has {len(values)} disturbances.")
            given = dict(zip(plant.w, np.ravel(given).tolist(), strict=True))
        for key, value in given.items():
            values[plant.index(key, plant.disturbances, "disturbance")] = plant.number(value)
    return values
