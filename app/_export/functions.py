"""The functions that an export holds."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import sympy as sp

from feasym.codegen.arguments import entries_of
from feasym.codegen.routine import Argument
from feasym.codegen.specification import Specification
from feasym.solvers.core.model import lowered
from feasym.symbolic.problem import Problem
from feasym.symbolic.sampling import step_map


def of_problem(problem: Problem, prefix: str) -> Iterator[Specification]:
    plant, model = problem.plant, lowered(problem)
    rows = [limit.h for limit in model.limits]
    timed = plant.uses_time(*plant.dynamics.values(), problem.cost.stage, problem.cost.terminal, *rows)
    groups = {"x": plant.x, "u": plant.u, "w": plant.w, "t": (plant.time,) * timed}
    found: list[tuple[str, str, Any, Any]] = [
        ("stage_cost", "The stage cost", plant.expand(problem.cost.stage), {}),
        ("terminal_cost", "The terminal cost", plant.expand(problem.cost.terminal), {}),
    ]
    if rows:
        found.append(("constraints", f"Rows h <= 0 for {', '.join(map(str, model.limits))}", rows, {}))
    if plant.dynamics:
        found.append(("dynamics", "The right-hand side of the dynamics", plant.f, {}))
        if plant.dt is not None and plant.kind != "caputo":
            found.append(("step", f"The next state (method: {model.sampling[0]})", *step_map(plant, *model.sampling)))
    for name, summary, value, stages in found:
        yield _specify(problem, prefix + name, f"{summary}.", groups, value, (), stages)
        for by in (key for key in "xu" if groups[key]):
            text = f"The derivative of {name} by {by}."
            yield _specify(problem, f"{prefix}{name}_d{by}", text, groups, value, (groups[by],), stages)


def of_result(problem: Problem, functions: Mapping[str, Any], prefix: str) -> Iterator[Specification]:
    for name, (groups, value) in functions.items():
        yield _specify(problem, prefix + name, f"The {name}.", groups, value, (), {}, parameters=False)


def _specify(
    problem: Problem, name: str, summary: str, groups: Any, value: Any, by: Any, stages: Any, parameters: bool = True
) -> Specification:
    """Variables are checked over their ranges, and parameters within a tenth of their values."""
    plant = problem.plant
    variables = plant.states + plant.inputs + plant.disturbances
    ranges = dict(zip((v.symbol for v in variables), plant.ranges(variables).tolist(), strict=True))
    values = tuple(float(number) for number in plant.values.values())
    ranges |= {p: sorted((0.9 * v, 1.1 * v)) for p, v in zip(plant.p, values, strict=True) if math.isfinite(v)}
    groups = {key: tuple(group) for key, group in {**groups, "p": plant.p * parameters}.items() if group}
    arguments = tuple(
        Argument(key, tuple(map(str, group)), key == "t", values if key == "p" else None)
        for key, group in groups.items()
    )
    symbols = tuple(symbol for group in groups.values() for symbol in group)
    domain = np.array([ranges.get(symbol, (-math.inf, math.inf)) for symbol in symbols])
    outputs, shape = entries_of(value)
    outputs = outputs if parameters else tuple(plant.bind(sp.S(output)) for output in outputs)
    return Specification(name, summary, arguments, symbols, outputs, shape, domain, by, definitions=stages)
