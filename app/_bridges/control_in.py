"""A python-control system as a plant."""

import math
import numbers
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import sympy as sp

from feasym._bridges.tracing import trace
from feasym._extras import require
from feasym.solvers.core.arrays import describe, fixed_uniform
from feasym.solvers.core.model import lowered
from feasym.symbolic.algebra import TIME, exact, symbols_in
from feasym.symbolic.errors import ModelError, located, shorten, suggestion
from feasym.symbolic.mechanics import STATE_WINDOW, UNBOUNDED, named_ranges
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem
from feasym.symbolic.variables import as_symbol

_CHECKED_POINTS = 200
_AGREEMENT = 1e-9


def from_control(system: Any, states: Any = None, inputs: Any = None, **more: Any) -> Plant:
    """A `StateSpace`, `TransferFunction` or `NonlinearIOSystem` as a plant, with its names and its sampling time.

    `states` and `inputs` list the ranges, or map some of the system's names to them. Inputs that `disturbances` or
    `signals` name become those. Outputs become definitions. Other keywords go on to `Plant`.
    """
    control = require("control", "from_control")
    if isinstance(system, control.TransferFunction):
        system = _realised(system, control)
    if not isinstance(system, control.NonlinearIOSystem):
        raise ModelError(
            f"got a {type(system).__name__}, but it must be a StateSpace, a TransferFunction or a NonlinearIOSystem."
        )
    if not system.nstates or system.ninputs is None:
        raise ModelError("the system has no states, or does not count its inputs; give it states= and inputs=.")
    x, u = ([*map(as_symbol, labels)] for labels in (system.state_labels, system.input_labels))
    outside = {as_symbol(key).name for table in ("disturbances", "signals") for key in more.get(table) or ()}
    variables = (
        _ranges(states, x, "states", STATE_WINDOW),
        _ranges(inputs, [symbol for symbol in u if symbol.name not in outside], "inputs", UNBOUNDED),
    )
    more = _timed(system, more)
    linear = isinstance(system, control.StateSpace)
    rates, outputs, parameters = _linear(system, x, u) if linear else _nonlinear(system, x, u)
    given = {table: dict(more.pop(table, None) or {}) for table in ("parameters", "definitions")}
    definitions = _definitions(system.output_labels, outputs, x + u) | given["definitions"]
    dynamics = dict(zip(x, rates, strict=True))
    changes = {name: given["parameters"].pop(key) for key in [*given["parameters"]] if (name := str(key)) in parameters}
    plant = Plant(*variables, dynamics, parameters=parameters | given["parameters"], definitions=definitions, **more)
    if not linear:
        _check(plant, system, u, outputs)
    return plant.with_parameters(**changes)


def _realised(system: Any, control: Any) -> Any:
    try:
        return control.ss(system)
    except NotImplementedError:
        raise ModelError(
            "python-control needs Slycot for a transfer function of several inputs or outputs; "
            "give a StateSpace, or install it with: pip install slycot"
        ) from None
    except ValueError as error:
        raise ModelError(f"the transfer function has no state-space form ({error}); give a proper one.") from None


def _ranges(given: Any, symbols: list[sp.Symbol], what: str, default: Any) -> dict[sp.Symbol, Any]:
    if not isinstance(given, Mapping):
        return named_ranges(given, symbols, what, default)
    ranges, names = {as_symbol(key).name: value for key, value in given.items()}, [s.name for s in symbols]
    for name in ranges:
        if name not in names:
            known = shorten(", ".join(names), 200)
            raise ModelError(f'{what}: the system has no "{shorten(name)}"{suggestion(name, names)}. It has {known}.')
    return {symbol: ranges.get(symbol.name, default) for symbol in symbols}


def _timed(system: Any, more: dict[str, Any]) -> dict[str, Any]:
    """`more`, with the system's kind of time. `dt=None` leaves that open, and `dt=True` the step."""
    if system.dt is None:
        return more
    own = {"kind": "discrete" if system.dt else "continuous"}
    own |= {"step": system.dt} if system.dt and system.dt is not True else {}
    for key, value in own.items():
        if more.get(key, value) != value:
            raise ModelError(f"{key}: got {more[key]}, but the system's is {value}; leave it out.")
    return more | own


def _linear(system: Any, x: list[sp.Symbol], u: list[sp.Symbol]) -> tuple[list[Any], list[Any], dict[str, Any]]:
    def rows(*blocks: Any) -> list[sp.Expr]:
        with located("the system's matrices"):
            return [sp.Add(*(exact(a) * v for a, v in zip(row, x + u, strict=True) if a)) for row in np.hstack(blocks)]

    return rows(system.A, system.B), rows(system.C, system.D), {}


def _nonlinear(system: Any, x: list[sp.Symbol], u: list[sp.Symbol]) -> tuple[list[Any], list[Any], dict[str, Any]]:
    """Numbers in `params` stay parameters where the functions take symbols for them."""
    taken = {TIME.name, *system.state_labels, *system.input_labels, *system.output_labels}
    scalars = {
        name: value
        for name, value in system.params.items()
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
        if isinstance(name, str) and name.isidentifier() and name not in taken
    }

    def formulas(function: Any) -> list[sp.Expr]:
        def attempt(names: Any) -> list[sp.Expr]:
            def run(number: Callable[[sp.Expr], Any]) -> Any:
                arrays = (np.fromiter(map(number, symbols), object) for symbols in (x, u))
                return function(number(TIME), *arrays, system.params | {n: number(sp.Symbol(n)) for n in names})

            return trace(run)

        with suppress(Exception):  # a count or an index must be a number
            return attempt(scalars)
        return attempt(())

    try:
        rates = formulas(system.updfcn)
    except Exception as error:  # the user's function may raise anything when it meets a symbol
        raise ModelError(
            f"cannot follow the system's update function with symbols: {shorten(error.__cause__ or error, 120)}. "
            "Use arithmetic and NumPy's functions in it and return a list, or write the equations in a Plant."
        ) from error
    if len(rates) != len(x):
        raise ModelError(f"the update function gives {len(rates)} values for {len(x)} states; return one for each.")
    outputs = []
    with suppress(Exception):  # the plant is whole without them
        outputs = formulas(system.outfcn) if system.outfcn else x
    used = {symbol.name for symbol in symbols_in(*rates, *outputs)}
    return rates, outputs, {name: value for name, value in scalars.items() if name in used}


def _definitions(labels: list[str], outputs: list[sp.Expr], variables: list[sp.Symbol]) -> dict[Any, sp.Expr]:
    named = {as_symbol(label): value for label, value in zip(labels, outputs, strict=False)}
    for symbol, value in named.items():
        if symbol in variables and value != symbol:
            raise ModelError(f'the output "{symbol}" differs from the state or input of that name; rename one.')
    return {symbol: value for symbol, value in named.items() if symbol not in variables}


def _check(plant: Plant, system: Any, u: list[sp.Symbol], outputs: list[sp.Expr]) -> None:
    """The formulas must give what the functions give on numbers."""
    model, n = lowered(Problem(plant)), len(plant.states)
    variables = plant.states + plant.inputs + plant.disturbances + plant.signals
    ranges = plant.ranges(variables)
    low, high = np.where(np.isfinite(ranges), ranges, np.clip(0.0, *ranges.T)[:, None] + [-1.0, 1.0]).T[:, :, None]
    shares = fixed_uniform(len(variables) + 1, _CHECKED_POINTS)
    points, times, rest = low + (high - low) * shares[:-1], 10 * shares[-1], n + len(plant.inputs)
    names = [variable.name for variable in variables]
    drives = points[[names.index(symbol.name) for symbol in u]]
    found = model.kernel(model.lower([*plant.f, *outputs]))(points[:n], points[n:rest], points[rest:], times)
    wanted = np.empty_like(found)
    with np.errstate(all="ignore"):
        for index, point in enumerate(zip(times, points[:n].T.copy(), drives.T, strict=True)):
            wanted[n:, index] = system.output(*point) if outputs else ()
            wanted[:n, index] = system.dynamics(*point)
    typical = np.median(np.abs(np.nan_to_num(wanted, posinf=0.0, neginf=0.0)), axis=1, keepdims=True)
    if not (close := np.isclose(found, wanted, _AGREEMENT, _AGREEMENT * typical, equal_nan=True).all(0)).all():
        raise ModelError(
            f"the system gives other values on numbers than on symbols, at {describe(names, points[:, close.argmin()])}"
            "; keep random numbers, memory and tests of type out of its functions."
        )
