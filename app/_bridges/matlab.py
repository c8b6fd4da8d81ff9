"""Results and problems as MAT files, for MATLAB and Octave."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, BinaryIO

import casadi as ca
import numpy as np
import sympy as sp
from scipy.io import savemat
from scipy.io.matlab import MatWriteError

from feasym._storage.kinds import KINDS, kind_name, saved_fields
from feasym.solvers.core.model import lowered
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.symbolic import model_file
from feasym.symbolic.errors import ModelError, shorten
from feasym.symbolic.printing import to_text
from feasym.symbolic.problem import Problem

_LONGEST_NAME = 63
_KEYWORDS = re.compile(
    "break|case|catch|classdef|continue|else|elseif|end|for|function|global|if|otherwise|parfor|persistent|return"
    "|spmd|switch|try|while"
)
# Variables of these names would hide MATLAB's functions.
_RENAMED = {"axes": "nodes", "grid": "grid_", "run": "run_", "hold": "hold_", "step": "step_", "margin": "margin_"}


def write(result: Any, file: BinaryIO) -> None:
    """Each field is a variable, and each part a struct. The model's names stand only in text, so they stay whole."""
    if isinstance(result, Problem):
        content = _description(result) | _matrices(result)
    elif kind := kind_name(result):
        content = {"kind": kind, **_contents(result, kind)}
        content |= _description(content.pop("problem")) if "problem" in content else {}
    else:
        raise ModelError(f"cannot save {shorten(repr(result))}; give a result or a problem.")
    variables = _struct({_RENAMED.get(name, name): value for name, value in content.items()})
    try:
        savemat(file, variables, long_field_names=True, do_compression=True, oned_as="column")
    except MatWriteError:
        raise ModelError("this result is too large for a MAT file; save it as .npz.") from None


def _description(problem: Problem) -> dict[str, Any]:
    plant = problem.plant
    return {
        "name": problem.name,
        "model": problem,
        "state_names": [state.name for state in plant.states],
        "state_units": [state.unit for state in plant.states],
        "input_names": [variable.name for variable in plant.inputs],
        "input_units": [variable.unit for variable in plant.inputs],
    }


def _matrices(problem: Problem) -> dict[str, Any]:
    plant = problem.plant
    content = {"time_kind": plant.kind, "dt": plant.dt, "state_window": plant.window, "input_bounds": plant.bounds}
    if plant.dynamics and plant.is_linear:
        model = lowered(problem)
        jacobians = ca.jacobian(model.f, model.x), ca.jacobian(model.f, model.u)
        values = model.at(np.zeros(len(plant.x)), np.zeros(len(plant.u)), *jacobians, model.f)
        content |= dict(zip(("A", "B", "offset"), values, strict=True))
    return content


def _contents(value: Any, kind: str) -> dict[str, Any]:
    content = saved_fields(value) | {name: getattr(value, name) for name in KINDS[kind].derived.split()}
    if isinstance(value, FeasibilityMap):
        content |= {"label_names": [label.name.lower() for label in Label]}
        content |= {"efr": value.efr} if value.closed_loop else {}
        if value.grid:
            content["node_names"] = [value.problem.plant.states[index].name for index in value.grid.free]
    return content


def _converted(value: Any) -> Any:
    match value:
        case None:
            return np.empty((0, 0))
        case bool() | np.bool_() | str():
            return value
        case Enum():
            return _converted(value.value)
        case int() | float() | np.number():  # MATLAB's integers round and saturate whatever they meet
            return float(value)
        case np.ndarray():
            return value.astype(object) if value.dtype.kind == "U" else value
        case Problem():
            return model_file.dumps(value)
        case sp.Basic():
            return to_text(value)
        case list() | tuple():
            items = [_converted(item) for item in value]
            return np.array(items) if items and all(isinstance(item, float) for item in items) else _cell(items)
        case Mapping():
            return _struct(value)
    kind = kind_name(value)
    return _struct(_contents(value, kind)) if kind else getattr(value, "__name__", type(value).__name__)


def _cell(items: Iterable[Any]) -> Any:
    return np.fromiter(items, object)


def _struct(content: Mapping[Any, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in content.items():
        stem = re.sub(r"\W", "_", str(key), flags=re.ASCII)
        name = stem = (stem if stem[:1].isalpha() and not _KEYWORDS.fullmatch(stem) else f"x{stem}")[:_LONGEST_NAME]
        count = 0
        while name in fields:
            name = f"{stem[: _LONGEST_NAME - 8]}_{(count := count + 1)}"
        fields[name] = _converted(value)
    return fields
