"""The functions that an export holds."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym._export.parameters import Parameters
from feasym._export.printers import named
from feasym.codegen.arguments import entries_of
from feasym.codegen.specification import Specification
from feasym.solvers.core.model import Model, lowered
from feasym.symbolic.algebra import nodes
from feasym.symbolic.problem import Problem
from feasym.symbolic.sampling import HoldMatrix, step_map

Groups = Mapping[str, Any]  # the symbols of each argument


def of_problem(problem: Problem, prefix: str) -> Iterator[Specification]:
    plant, model = problem.plant, lowered(problem)
    rows = [limit.h for limit in model.limits]
    timed = plant.uses_time(*plant.dynamics.values(), problem.cost.stage, problem.cost.terminal, *rows)
    sampled = bool(plant.dynamics) and plant.dt is not None and plant.kind != "caputo"
    parameters = Parameters.of(plant, sampled and model.sampling[0] == "exact")
    groups = {"x": plant.x, "u": plant.u, "w": plant.w, "t": (plant.time,) * timed}
    found = [
        _specify("stage_cost", "The stage cost.", groups, parameters, plant.expand(problem.cost.stage)),
        _specify("terminal_cost", "The terminal cost.", groups, parameters, plant.expand(problem.cost.terminal)),
    ]
    if rows:
        summary = f"Rows h <= 0 for {', '.join(map(str, model.limits))}."
        found.append(_specify("constraints", summary, groups, parameters, rows))
    if plant.dynamics:
        found.append(_specify("dynamics", "The right-hand side of the dynamics.", groups, parameters, plant.f))
    if sampled:
        found.append(_step(model, groups, parameters))
    for value in found:
        yield replace(value, name=prefix + value.name)
        for by in (key for key in "xu" if groups[key]):
            summary = f"The derivative of {value.name} by {by}."
            yield replace(value, name=f"{prefix}{value.name}_d{by}", summary=summary, derivatives=(groups[by],))


def of_result(problem: Problem, functions: Mapping[str, Any], prefix: str) -> Iterator[Specification]:
    plant = problem.plant
    for name, (groups, value) in functions.items():
        found = _specify(prefix + name, f"The {name}.", groups, Parameters.built_in(plant), value)
        yield replace(found, outputs=tuple(map(plant.bind, found.outputs)))


def _step(model: Model, groups: Groups, parameters: Parameters) -> Specification:
    """The code is printed from the graph that the solvers run, and verified against the step in SymPy."""
    after, stages = step_map(model.plant, *model.sampling)
    step = _specify("step", f"The next state (method: {model.sampling[0]}).", groups, parameters, after, stages)
    if any(isinstance(node, HoldMatrix) for node in nodes(after)):
        return step  # the solvers' graph has this matrix as numbers, which would not follow p

    def graph(*columns: ca.SX) -> ca.SX:
        given = {argument.name: column for argument, column in zip(step.arguments, columns, strict=True)}
        x, u, w, p = (given.get(name, ca.SX(0, 1)) for name in "xuwp")
        return model.function(model.next_state)(x, u, w, parameters.completed(p), given.get("t", 0.0))

    return replace(step, graph=graph)


def _specify(
    name: str,
    summary: str,
    groups: Groups,
    parameters: Parameters,
    value: Any,
    stages: Mapping[sp.Symbol, sp.Expr] | None = None,
) -> Specification:
    plant, (outputs, shape) = parameters.plant, entries_of(value)
    definitions = {**parameters.formulas, **(stages or {})}
    variables = plant.states + plant.inputs + plant.disturbances
    ranges = dict(zip((v.symbol for v in variables), plant.ranges(variables).tolist(), strict=True))
    ranges |= parameters.ranges([*outputs, *definitions.values()])
    groups = {key: tuple(group) for key, group in {**groups, "p": parameters.free}.items() if group}
    arguments = tuple(
        replace(named(key, group, plant), scalar=key == "t", default=parameters.defaults if key == "p" else None)
        for key, group in groups.items()
    )
    symbols = tuple(symbol for group in groups.values() for symbol in group)
    domain = np.array([ranges.get(symbol, (-math.inf, math.inf)) for symbol in symbols])
    return Specification(name, summary, arguments, symbols, outputs, shape, domain, definitions=definitions)
