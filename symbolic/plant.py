"""The plant: what moves, what drives it, and how it is sampled."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from feasym.symbolic.algebra import TIME, degree, nodes, substitute, symbols_in
from feasym.symbolic.errors import ModelError, choice, located, shorten, suggestion, whole_number
from feasym.symbolic.expressions import Expression, expression
from feasym.symbolic.parsing import Scope, fold
from feasym.symbolic.variables import Variable, as_symbol

KINDS = ("continuous", "discrete", "caputo")
METHODS = ("euler", "rk4", "exact")
MAX_SUBSTEPS = 1024

Table = Mapping[Any, Any]


@dataclass(frozen=True, init=False, repr=False)
class Plant:
    """dx/dt = f(x, u, w), or x' = f(x, u, w) with `kind="discrete"`, or D^order x = f(x, u, w) with `kind="caputo"`.

    The arguments are the tables of a model file. Keys are SymPy symbols or names; values are numbers,
    SymPy expressions or their text. A state's range is the window that maps draw, not a constraint.
    """

    states: tuple[Variable, ...]
    inputs: tuple[Variable, ...]
    disturbances: tuple[Variable, ...]
    dynamics: Mapping[sp.Symbol, sp.Expr]
    parameters: Mapping[sp.Symbol, sp.Expr]
    definitions: Mapping[sp.Symbol, sp.Expr]
    kind: str
    order: sp.Expr | None
    step: sp.Expr | None
    method: str | None
    substeps: sp.Expr | None

    def __init__(
        self,
        states: Table,
        inputs: Table | None = None,
        dynamics: Table | None = None,
        *,
        step: Expression | None = None,
        method: str | None = None,
        substeps: Expression | None = None,
        kind: str = "continuous",
        order: Expression | None = None,
        parameters: Table | None = None,
        definitions: Table | None = None,
        disturbances: Table | None = None,
    ) -> None:
        tables = _declare(
            parameters=parameters, states=states, inputs=inputs, disturbances=disturbances, definitions=definitions
        )
        if not tables["states"]:
            raise ModelError("[states]: there are none; add one with its window, such as x = [-1, 1].")
        fields = self.__dict__
        fields["parameters"] = _in_order("parameters", tables["parameters"], [])
        for table in ("states", "inputs", "disturbances"):
            fields[table] = tuple(self._variable(symbol, given, table) for symbol, given in tables[table].items())
        variables = [*self.x, *self.u, *self.w, *self.p]
        fields["definitions"] = _in_order("definitions", tables["definitions"], [TIME, *variables])
        fields["dynamics"] = self._equations(dynamics)
        with located("[time] kind"):
            fields["kind"] = choice(kind, KINDS)
        self._set_order(order)
        self._set_sampling(step, method, substeps)

    @property
    def x(self) -> tuple[sp.Symbol, ...]:
        return tuple(state.symbol for state in self.states)

    @property
    def u(self) -> tuple[sp.Symbol, ...]:
        return tuple(variable.symbol for variable in self.inputs)

    @property
    def w(self) -> tuple[sp.Symbol, ...]:
        return tuple(variable.symbol for variable in self.disturbances)

    @property
    def p(self) -> tuple[sp.Symbol, ...]:
        return tuple(self.parameters)

    @cached_property
    def f(self) -> tuple[sp.Expr, ...]:
        """The right-hand sides in the order of the states, with the definitions written out."""
        if not self.dynamics:
            raise ModelError("[dynamics]: the table is missing, and this job needs one line for each state.")
        return tuple(self.expand(self.dynamics[state]) for state in self.x)

    @cached_property
    def scope(self) -> Scope:
        listing = f"The states are {_names(self.x)}" + (f" and the inputs are {_names(self.u)}." if self.u else ".")
        return Scope.of([TIME, *self.p, *self.x, *self.u, *self.w, *self.definitions], listing)

    @cached_property
    def values(self) -> dict[sp.Symbol, sp.Expr]:
        """Each parameter's exact value."""
        values: dict[sp.Symbol, sp.Expr] = {}
        for symbol, given in self.parameters.items():
            with located(f"[parameters] {symbol}"):
                values[symbol] = substitute(given, values)
                _real(values[symbol])
        return values

    @cached_property
    def time(self) -> sp.Symbol | None:
        """The symbol for time, unless the model has declared its name for something else."""
        return None if "t" in {s.name for s in (*self.p, *self.x, *self.u, *self.w, *self.definitions)} else TIME

    @property
    def window(self) -> NDArray[np.float64]:
        """One row (low, high) a state."""
        return self.ranges(self.states)

    @property
    def bounds(self) -> NDArray[np.float64]:
        """One row (low, high) an input."""
        return self.ranges(self.inputs)

    @property
    def nominal(self) -> NDArray[np.float64]:
        """Each disturbance's nominal value."""
        return np.array(
            [self.number((w.low + w.high) / 2 if w.nominal is None else w.nominal) for w in self.disturbances]
        )

    @property
    def dt(self) -> float | None:
        """The time that one step takes: 1 for a discrete plant with no `step`."""
        if self.step is None:
            return 1.0 if self.kind == "discrete" else None
        return self.number(self.step)

    @cached_property
    def is_linear(self) -> bool:
        """Whether the dynamics are affine in states, inputs and disturbances, and free of time."""
        return self.degree(*self.f) <= 1 and not self.uses_time(*self.f)

    def expand(self, value: sp.Basic) -> Any:
        """`value` with the definitions written out."""
        return substitute(value, self._expanded)

    def bind(self, value: sp.Basic) -> Any:
        """`value` with the definitions written out and the parameters put in."""
        return substitute(self.expand(value), self.values)

    def number(self, value: Expression) -> float:
        """A number, or an expression of parameters, as a float."""
        return _real(substitute(expression(value, self._constants), self.values))

    def ranges(self, variables: tuple[Variable, ...]) -> NDArray[np.float64]:
        return np.array([[self.number(v.low), self.number(v.high)] for v in variables]).reshape(-1, 2)

    def degree(self, *values: sp.Basic) -> float:
        return degree([self.bind(value) for value in values], {*self.x, *self.u, *self.w})

    def uses_time(self, *values: sp.Basic) -> bool:
        return self.time in symbols_in(*map(self.expand, values))

    def index(self, key: object, variables: tuple[Variable, ...], what: str) -> int:
        """Where a name or a symbol stands among `variables`."""
        names, name = [fold(variable.name) for variable in variables], as_symbol(key).name
        if fold(name) not in names:
            known = f"The {what}s are {', '.join(names)}." if names else f"The model has no {what}s."
            raise ModelError(f'unknown {what} "{shorten(name)}"{suggestion(name, names)}. {known}')
        return names.index(fold(name))

    def replace(self, **changes: Any) -> "Plant":
        """A copy with other arguments."""
        declared = self.scope.symbols
        arguments = {name: getattr(self, name) for name in self.__dataclass_fields__}
        for table in ("states", "inputs", "disturbances"):
            arguments[table] = {variable.symbol: variable.form(declared) for variable in arguments[table]}
        return Plant(**arguments | changes)

    def with_parameters(self, /, **values: Expression) -> "Plant":
        """A copy with other values of its parameters. Those derived from them follow."""
        return self.replace(parameters=overridden(self.parameters, values)) if values else self

    def __hash__(self) -> int:
        return hash((self.states, self.inputs, tuple(self.dynamics.values())))

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return _restore, ({key: dict(v) if isinstance(v, Mapping) else v for key, v in state.items()},)

    def __repr__(self) -> str:
        return f"Plant({self.kind}, states=[{_names(self.x)}], inputs=[{_names(self.u)}])"

    @cached_property
    def _constants(self) -> Scope:
        return Scope.of(self.p, "Only numbers and parameters may stand here.")

    @cached_property
    def _expanded(self) -> dict[sp.Symbol, sp.Expr]:
        expanded: dict[sp.Symbol, sp.Expr] = {}
        for symbol, value in self.definitions.items():
            with located(f"[definitions] {symbol}"):
                expanded[symbol] = substitute(value, expanded)
        return expanded

    def _variable(self, symbol: sp.Symbol, given: Any, table: str) -> Variable:
        self.values  # noqa: B018 (a bad parameter is reported under its own name)
        with located(f"[{table}] {symbol}"):
            variable = Variable.of(symbol, given, table, self._constants)
            low, high = self.number(variable.low), self.number(variable.high)
            if low > high:
                raise ModelError(f"the range [{low:g}, {high:g}] is reversed; put the lower end first.")
            if low == high and (table == "states" or math.isinf(low)):
                raise ModelError(f"the range [{low:g}, {high:g}] is empty; widen it.")
            if table != "inputs" and math.isinf(high - low):
                raise ModelError(f"the range [{low:g}, {high:g}] must be finite; only inputs may be unbounded.")
            if variable.nominal is not None and not low <= self.number(variable.nominal) <= high:
                raise ModelError(f"the nominal value must lie in [{low:g}, {high:g}].")
        return variable

    def _equations(self, dynamics: Table | None) -> Mapping[sp.Symbol, sp.Expr]:
        if dynamics is None or dynamics == {}:
            return MappingProxyType({})
        if not isinstance(dynamics, Mapping):
            raise ModelError("[dynamics]: it must map each state to its equation, such as {x: -x + u}.")
        found = {}
        for key, value in dynamics.items():
            with located(f"[dynamics] {key}"):
                state = self.x[self.index(key, self.states, "state")]
                found[state] = self.finite(expression(value, self.scope))
        if missing := [state for state in self.x if state not in found]:
            raise ModelError(
                f'[dynamics]: there is no equation for {_names(missing)}; add a line {missing[0]} = "...".'
            )
        return MappingProxyType({state: found[state] for state in self.x})

    def finite(self, value: sp.Expr) -> sp.Expr:
        """`value`, once it is known to hold no infinite or complex constant."""
        if any(node in (sp.nan, sp.zoo, sp.I, sp.oo, -sp.oo) for node in nodes([self.bind(value)])):
            raise ModelError(f'"{shorten(value)}" is not finite and real with these parameters; change them.')
        return value

    def _set_order(self, order: Expression | None) -> None:
        with located("[time] order"):
            self.__dict__["order"] = None if order is None else expression(order, self._constants)
            if self.order is None:
                if self.kind == "caputo":
                    raise ModelError("a Caputo plant needs one, such as order = 0.95.")
            elif self.kind != "caputo":
                raise ModelError('it needs kind = "caputo"; set that or remove the key.')
            elif not 0 < self.number(self.order) <= 1:
                raise ModelError(f"got {self.number(self.order):g}, but it must be above 0 and at most 1.")

    def _set_sampling(self, step: Expression | None, method: str | None, substeps: Expression | None) -> None:
        fields = self.__dict__
        with located("[time] step"):
            fields["step"] = None if step is None else expression(step, self._constants)
            if self.step is not None and not 0 < self.number(self.step) < math.inf:
                raise ModelError(f"got {self.number(self.step):g}, but it must be a positive time.")
        with located("[time] method"):
            fields["method"] = None if method is None else choice(method, METHODS)
            if self.method and self.kind != "continuous":
                raise ModelError(f"a {self.kind} plant is not sampled by a method; remove the key.")
            if self.method == "exact" and self.dynamics and not self.is_linear:
                raise ModelError('"exact" needs linear dynamics; remove the key for accurate RK4 sampling.')
        with located("[time] substeps"):
            fields["substeps"] = None if substeps is None else expression(substeps, self._constants)
            if self.substeps is not None:
                whole_number(self.number(self.substeps), 1, MAX_SUBSTEPS)
                if self.method not in ("euler", "rk4"):
                    raise ModelError('it needs method = "rk4" or "euler"; set one or remove the key.')


def overridden(parameters: Table, values: Mapping[str, Expression]) -> dict[Any, Any]:
    """`parameters` with new values for some of its names."""
    keys = {fold(as_symbol(key).name): key for key in parameters}
    for name in values:
        if fold(name) not in keys:
            known = f"The parameters are {', '.join(keys)}." if keys else "The model has none."
            raise ModelError(f'[parameters]: there is no "{shorten(name)}" to set{suggestion(name, keys)}. {known}')
    return dict(parameters) | {keys[fold(name)]: value for name, value in values.items()}


def _restore(state: dict[str, Any]) -> Plant:
    plant = object.__new__(Plant)
    plant.__dict__.update({key: MappingProxyType(v) if isinstance(v, dict) else v for key, v in state.items()})
    return plant


def _declare(**tables: Table | None) -> dict[str, dict[sp.Symbol, Any]]:
    """The tables with symbols as keys, each name declared once."""
    homes: dict[str, str] = {}
    declared: dict[str, dict[sp.Symbol, Any]] = {}
    for table, entries in tables.items():
        if not isinstance(entries, Mapping | None):
            raise ModelError(f"[{table}]: it must map each symbol to its range or value, such as {{x: (-1, 1)}}.")
        declared[table] = {}
        for key, value in (entries or {}).items():
            with located(f"[{table}]"):
                symbol = as_symbol(key)
            if fold(symbol.name) in homes:
                raise ModelError(f"[{table}] {symbol}: [{homes[fold(symbol.name)]}] has that name too; rename one.")
            homes[fold(symbol.name)] = table
            declared[table][symbol] = value
    return declared


def _in_order(table: str, entries: dict[sp.Symbol, Any], known: list[sp.Symbol]) -> Mapping[sp.Symbol, sp.Expr]:
    """Entries that may each use the ones above."""
    scope = Scope.of(known, f"A line of [{table}] may use the lines above it, but not those below.")
    done = {}
    for symbol, value in entries.items():
        with located(f"[{table}] {symbol}"):
            done[symbol] = expression(value, scope)
        scope.symbols[fold(symbol.name)] = symbol
    return MappingProxyType(done)


def _real(value: sp.Expr) -> float:
    try:
        number = float(value)
    except (TypeError, OverflowError):
        number = math.nan
    if math.isnan(number):
        raise ModelError(f"{shorten(value)} is not a real number; change it.")
    return number


def _names(symbols: Any) -> str:
    return shorten(", ".join(symbol.name for symbol in symbols), 120)
