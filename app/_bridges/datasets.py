"""Maps and runs as xarray datasets, with CF attributes."""

from typing import Any

import numpy as np

from feasym._extras import require
from feasym._storage.tables import own_name
from feasym._summaries.maps import BY_TREND
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.trajectory import Trajectory
from feasym.symbolic import model_file
from feasym.symbolic.errors import ModelError, shorten
from feasym.symbolic.variables import Variable

_GRAZE = ("between_constraint", "between_depth")
_MEANINGS = {
    "ifr": "initially feasible",
    "efr": "endlessly feasible",
    "proven": "the label is proven",
    "lost_at": "the step at which the loop is lost, or -1",
    "clipped": "an input was cut to its bounds",
    "between": "a constraint is broken between samples",
    "between_constraint": "the constraint that is broken most between samples",
    "between_depth": "by how much, in that constraint's units",
    "cost": "the cost of the run",
    "stopped_at": "the step at which the run stopped, or -1",
    "violated_at": "the first step at which a constraint is broken, or -1",
}


def to_xarray(result: Any) -> Any:
    """A map or a trajectory as an `xarray.Dataset`, with the model's names and units."""
    xarray = require("xarray", "to_xarray")
    if isinstance(result, FeasibilityMap):
        data, coordinates = _map(result)
        about: dict[str, Any] = {"controller": result.caption} | ({"comment": BY_TREND} if result.by_trend else {})
        about |= {"max_steps": result.max_steps, "lasted": result.lasted} if result.max_steps else {}
    elif isinstance(result, Trajectory):
        data, coordinates = _run(result)
        about = {"reason": result.reason} if result.reason else {}
    else:
        raise ModelError(
            f"got {shorten(repr(result))}, but to_xarray takes a map or a trajectory, "
            "such as a solution's .region or what simulate gives."
        )
    attributes = {"title": result.problem.name, **about, "model": model_file.dumps(result.problem)}
    return xarray.Dataset(data, coordinates, attributes).copy(deep=True)  # a result's own arrays are frozen


def _map(region: FeasibilityMap) -> tuple[dict[str, Any], dict[str, Any]]:
    plant, coordinates = region.problem.plant, {}
    if region.grid is None:
        dimensions = [own_name("point", plant)]
        for state, values in zip(plant.states, region.states.T, strict=True):
            coordinates[state.name] = dimensions, values, _units(state)
    else:
        dimensions = [plant.states[index].name for index in region.grid.free]
        for state, nodes in zip(plant.states, region.grid.nodes, strict=True):
            along, values = ([state.name], nodes) if state.name in dimensions else ([], nodes[0])
            coordinates[state.name] = along, values, _units(state)
    flags = {
        "flag_values": np.array(list(Label), region.labels.dtype),
        "flag_meanings": " ".join(label.name.lower() for label in Label),
    }
    names = ["ifr", *["efr"] * region.closed_loop, "proven", "lost_at", "clipped", "between", *_GRAZE]
    return {
        own_name("label", plant): (dimensions, region.labels, flags),
        **_fields(region, names, dimensions, region.labels.shape),
    }, coordinates


def _run(run: Trajectory) -> tuple[dict[str, Any], dict[str, Any]]:
    plant, batch = run.problem.plant, run.x.shape[:-2]
    runs = [own_name("run" if len(batch) == 1 else f"run_{axis}", plant) for axis in range(len(batch))]
    time, inputs = own_name("t", plant), np.full((*run.x.shape[:-1], len(plant.inputs)), np.nan)
    inputs[..., : run.u.shape[-2], :] = run.u
    courses = np.moveaxis(np.concatenate([run.x, inputs], -1), -1, 0)
    data = {
        variable.name: ([*runs, time], course, _units(variable))
        for variable, course in zip(plant.states + plant.inputs, courses, strict=True)
    }
    return data | _fields(run, ["cost", "stopped_at", "violated_at", "clipped", *_GRAZE], runs, batch), {time: run.t}


def _fields(result: Any, names: list[str], dimensions: list[str], shape: tuple[int, ...]) -> dict[str, Any]:
    return {
        own_name(name, result.problem.plant): (
            dimensions,
            np.broadcast_to(values, shape),
            {"long_name": _MEANINGS[name]},
        )
        for name in names
        if (values := getattr(result, name)) is not None
    }


def _units(variable: Variable) -> dict[str, str]:
    return {"units": variable.unit} if variable.unit else {}
