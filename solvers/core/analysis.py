"""A plant's linearisation, equilibria and step map, as SymPy."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.roots import roots, searched_ranges
from feasym.solvers.core.setpoint import complete
from feasym.symbolic.algebra import degree, exact, nodes, real_jacobian, substitute, symbols_in
from feasym.symbolic.errors import ModelError, located
from feasym.symbolic.expressions import expression
from feasym.symbolic.latex import math
from feasym.symbolic.plant import VARIABLES, Plant
from feasym.symbolic.problem import Problem, require_problem
from feasym.symbolic.sampling import step_map
from feasym.symbolic.variables import Variable

_LARGEST_ARGUMENT, _LARGEST_CONDITION = 20_000, 300


class Linearization(NamedTuple):
    """f ≈ offset + A (x - x0) + B (u - u0), with the parameters left as symbols."""

    A: sp.ImmutableMatrix
    B: sp.ImmutableMatrix
    offset: sp.ImmutableMatrix

    def _latex(self, _: Any = None) -> str:
        return r",\quad ".join(f"{name} = {math(matrix)}" for name, matrix in zip(("A", "B", "f_0"), self, strict=True))

    def _repr_latex_(self) -> str:
        return f"$${self._latex()}$$"


def linearize(subject: Plant | Problem, at: Any = None) -> Linearization:
    """About `at`, or the setpoint. `at` maps states and inputs to values; those left out stay symbols."""
    model = _model(subject)
    plant, f = model.plant, sp.ImmutableMatrix(model.plant.f)
    point = {w.symbol: w.usual for w in plant.disturbances}
    if at is None:
        rest, symbols = complete(model), plant.x + plant.u
        point |= dict(zip(symbols, _recognised(model, symbols, [*rest.x, *rest.u]), strict=True))
    point |= _values(plant, dict(model.problem.setpoint) if at is None else at)
    parts = (real_jacobian(f, plant.x), real_jacobian(f, plant.u), f)
    found = Linearization(*(sp.ImmutableMatrix(part.applyfunc(lambda e: substitute(e, point))) for part in parts))
    for state, row in zip(plant.x, sp.Matrix.hstack(*found).tolist(), strict=True):
        if any(node in (sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I) for node in nodes(row)):
            raise ModelError(f"[dynamics] {state}: it has no finite real slope at this point; give another with at=.")
    return found


def equilibria(subject: Plant | Problem, at: Any = None) -> sp.Tuple:
    """The states and inputs at each rest, as a `Dict`. `at` fixes some; by default the inputs, at zero.

    A linear plant is solved exactly, and a line of equilibria keeps its free symbols. Otherwise they are sought by
    Newton's method from many starts in the window, so some may be missed.
    """
    model = _model(subject)
    plant = model.plant
    fixed = dict.fromkeys(plant.u, sp.S.Zero) if at is None else _values(plant, at)
    free = [symbol for symbol in plant.x + plant.u if symbol not in fixed]
    if plant.uses_time(*plant.f):
        raise ModelError("[dynamics]: they depend on the time t, so the plant has no equilibria; use a signal for it.")
    rates = [f - x * int(plant.kind == "discrete") for x, f in zip(plant.x, plant.f, strict=True)]
    for state, held in plant.held.items():
        rates[state] = plant.u[held] - plant.x[state]
    if degree(rates, {*plant.x, *plant.u, *plant.w}) <= 1:
        given = {w.symbol: w.usual for w in plant.disturbances} | fixed
        rates = [substitute(rate, given) for rate in rates]
        found = sp.linsolve([*rates, sp.S.Zero], free) if free else [()] * (not any(map(plant.bind, rates)))
    else:
        numbers = {key: plant.number(value) for key, value in fixed.items()}
        found = [_recognised(model, free, point) for point in roots(model, model.lower(rates), numbers)]
    return sp.Tuple(*(sp.Dict(fixed | dict(zip(free, point, strict=True))) for point in found))


def discretize(subject: Plant | Problem) -> Plant:
    """The step map that controllers and maps use, as a discrete plant.

    Exact sampling needs numbers, so the parameters in A and in the step are put in, and are parameters no longer.
    """
    model = _model(subject)
    plant, (method, substeps) = model.plant, model.sampling
    model.dt  # noqa: B018 (a plant with no sampling time is refused)
    if method == "exact":
        plant = _with_numbers(plant, symbols_in(*real_jacobian(plant.f, plant.x), plant.step))
    after, stages = step_map(plant, method, substeps)
    _refuse_deep_nesting(stages)
    after = [sp.expand(value) for value in after] if method == "exact" else after
    fresh = (name for name in sp.numbered_symbols("s_") if name.name not in plant.scope.symbols)
    names = dict(zip(stages, fresh, strict=False))
    definitions = dict(plant.definitions) | {names[stage]: substitute(value, names) for stage, value in stages.items()}
    dynamics = {x: substitute(value, names) for x, value in zip(plant.x, after, strict=True)}
    return plant.replace(dynamics=dynamics, definitions=definitions, kind="discrete", method=None, substeps=None)


def _refuse_deep_nesting(stages: Mapping[sp.Symbol, sp.Expr]) -> None:
    """A plant writes its definitions out, and SymPy walks most functions' arguments as trees, which soon swell."""
    sizes: dict[sp.Basic, int] = {}
    for stage, value in stages.items():
        for node in nodes([value]):
            size = sizes.setdefault(node, 1 + sum(sizes[child] for child in node.args))
            walked = isinstance(node, sp.Function | sp.Max | sp.Min) and not isinstance(node, sp.sin | sp.cos)
            if (walked and size > _LARGEST_ARGUMENT) or (node.is_Relational and size > _LARGEST_CONDITION):
                raise ModelError(
                    "[time]: this step nests too deeply to write as mathematics; "
                    'use fewer substeps or method = "euler", or get it as code from export.'
                )
        sizes[stage] = sizes[value]


def _with_numbers(plant: Plant, wanted: set[sp.Symbol]) -> Plant:
    """Without those parameters and signals, nor the parameters that they are derived from."""
    for symbol, value in reversed(list(plant.parameters.items())):
        wanted = wanted | symbols_in(value) if symbol in wanted else wanted
    lists = {symbol.name.partition("[")[0] for symbol in wanted}
    values = {p: value for p, value in plant.values.items() if p.name.partition("[")[0] in lists}

    def put(value: Any) -> Any:
        return (
            tuple(map(put, value))
            if isinstance(value, tuple)
            else value
            if value is None
            else substitute(value, values)
        )

    def form(v: Variable) -> Any:
        return replace(v, low=put(v.low), high=put(v.high), nominal=put(v.nominal), rate=put(v.rate)).form(
            plant.scope.symbols
        )

    return plant.replace(
        **{table: {v.symbol: form(v) for v in getattr(plant, table) if v.symbol not in values} for table in VARIABLES},
        parameters={p: put(value) for p, value in plant.parameters.items() if p not in values},
        dynamics=dict(zip(plant.x, map(put, plant.f), strict=True)),
        step=put(plant.step),
        definitions=None,
        tables=None,
    )


def _model(subject: Plant | Problem) -> Model:
    return lowered(Problem(subject) if isinstance(subject, Plant) else require_problem(subject))


def _values(plant: Plant, at: Any) -> dict[sp.Symbol, sp.Expr]:
    variables = plant.states + plant.inputs
    with located("at"):
        if not isinstance(at, Mapping | sp.Dict):
            raise ModelError("it must map states and inputs to values, such as {x: 0}.")
        return {
            variables[plant.index(key, variables, "variable")].symbol: expression(v, plant.scope)
            for key, v in at.items()
        }


def _recognised(model: Model, symbols: Iterable[sp.Symbol], point: Iterable[float]) -> list[sp.Expr]:
    """Each value that is a multiple of π/12 or a short decimal as that, exactly."""
    spans = dict(zip(model.plant.x + model.plant.u, np.ptp(searched_ranges(model), axis=1), strict=True))
    found = []
    for symbol, value in zip(symbols, point, strict=True):
        twelfths, short = value * 12 / np.pi, float(f"{value:.6g}")
        if abs(twelfths - round(twelfths)) <= 1e-11 * min(spans[symbol], 1.0):
            found.append(round(twelfths) * sp.pi / 12)
        else:
            found.append(exact(short) if abs(value - short) < 1e-12 * abs(value) else sp.Float(value))
    return found
