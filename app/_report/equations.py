"""The model, typeset."""

from collections.abc import Iterable, Iterator
from typing import Any

import sympy as sp
from markupsafe import Markup

from feasym._report.mathml import changed, formula
from feasym._report.sections import PageTable, Section
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem
from feasym.symbolic.variables import Variable

_KINDS = {"continuous": "continuous-time", "discrete": "discrete-time", "caputo": "fractional-order (Caputo)"}


def model_section(problem: Problem) -> Section:
    plant, cost = problem.plant, problem.cost
    costs = {"stage": cost.stage, "terminal": cost.terminal}
    dynamics = [
        (changed(x, plant.kind, plant.order), "=", formula(f)) for x, f in plant.dynamics.items() if x in _moving(plant)
    ]
    limits = [(c.name, formula(c.relation)) for c in problem.constraints]
    keys = problem.mpc.table().items() if problem.mpc else ()
    tables = [
        PageTable("Dynamics", (), dynamics, "equations"),
        equations("Definitions", plant.definitions.items()),
        PageTable("Constraints", (), limits),
        PageTable("Cost", (), [(name, formula(value)) for name, value in costs.items() if value != 0]),
        PageTable("Variables", ("name", "role", "unit", "range"), list(_variables(plant))),
        equations("Parameters", plant.parameters.items()),
        equations("Setpoint", problem.setpoint),
        PageTable(
            "Look-up tables", (), [(name, f"{t.kind}, on {len(t.x)} points") for name, t in plant.tables.items()]
        ),
        PageTable("MPC", (), [(key, "; ".join(v) if isinstance(v, list) else str(v)) for key, v in keys]),
    ]
    notes = ["A state's range is the window that is drawn, not a constraint. The inputs' bounds are hard."]
    notes += [f"The cost of the inputs is that of the {cost.saturation} saturation."] * bool(cost.saturation)
    if network := problem.network:
        notes.append(
            f"A leader and {len(network.followers)} followers all have this plant. "
            "In the cost, the state stands for a follower's local error."
        )
    return Section(_headline(problem), [*(table for table in tables if table.rows), " ".join(notes)])


def equations(title: str, pairs: Iterable[tuple[sp.Symbol, Any]]) -> PageTable:
    return PageTable(title, (), [(formula(name), "=", formula(value)) for name, value in pairs], "equations")


def _moving(plant: Plant) -> list[sp.Symbol]:
    """A state prev(u) only holds the last input."""
    return [x for index, x in enumerate(plant.x) if index not in plant.held]


def _headline(problem: Problem) -> str:
    plant = problem.plant
    groups = {"state": _moving(plant), "input": plant.u, "disturbance": plant.w, "constraint": problem.constraints}
    *most, last = (f"{len(group)} {word}{'s' * (len(group) > 1)}" for word, group in groups.items() if group)
    step = "" if plant.step is None else f", in steps of {plant.dt:g}" + (f" ({plant.method})" if plant.method else "")
    return f"A {_KINDS[plant.kind]} plant with {', '.join(most)}{' and ' * bool(most)}{last}{step}."


def _variables(plant: Plant) -> Iterator[tuple[str, ...]]:
    roles = {"state": plant.states, "input": plant.inputs, "disturbance": plant.disturbances, "signal": plant.signals}
    for role, variables in roles.items():
        for variable in variables:
            yield formula(variable.symbol), role, variable.unit, _range(variable, role in ("disturbance", "signal"))


def _range(variable: Variable, has_nominal: bool) -> Markup:
    parts = [Markup("{} to {}").format(formula(variable.low), formula(variable.high))]
    parts += [Markup("periodic")] * variable.periodic
    if variable.rate:
        parts.append(Markup("changing by {} to {} a step").format(*map(formula, variable.rate)))
    if has_nominal:
        parts.append(Markup("nominally {}").format(formula(variable.usual)))
    return Markup(", ").join(parts)
