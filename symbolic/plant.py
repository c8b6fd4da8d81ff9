"""The plant: what moves, what drives it, and how it is sampled."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import NDArray
from sympy.core.function import AppliedUndef

from feasym.symbolic import latex
from feasym.symbolic.algebra import TIME, degree, nodes, prev, rewrite, substitute, symbols_in
from feasym.symbolic.declarations import Table, declare, in_order, overridden, parameter_values, real, written_out
from feasym.symbolic.errors import ModelError, choice, located, shorten, suggestion
from feasym.symbolic.expressions import Expression, expression
from feasym.symbolic.lookup import Hinges, LookUp
from feasym.symbolic.parsing import Scope, fold
from feasym.symbolic.sizes import require_floats
from feasym.symbolic.timing import KINDS, check_order, check_step, check_substeps, chosen_method
from feasym.symbolic.variables import Variable, as_symbol

VARIABLES = ("states", "inputs", "disturbances", "signals")
_MOST_DEFINITIONS = 30  # that are typeset


@dataclass(frozen=True, init=False, repr=False)
class Plant:
    """dx/dt = f(x, u, w), or x' = f(x, u, w) with `kind="discrete"`, or D^order x = f(x, u, w) with `kind="caputo"`.

    The arguments are the tables of a model file. Keys are SymPy symbols or names; values are numbers,
    SymPy expressions or their text. A state's range is the window that maps draw, not a constraint.
    A state named prev(u) holds the last value of the input u, and has no equation. A rate limit adds one.
    """

    states: tuple[Variable, ...]
    inputs: tuple[Variable, ...]
    disturbances: tuple[Variable, ...]
    signals: tuple[Variable, ...]
    tables: Mapping[str, LookUp]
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
        signals: Table | None = None,
        tables: Table | None = None,
    ) -> None:
        given = declare(
            parameters=parameters,
            states=states,
            inputs=inputs,
            disturbances=disturbances,
            signals=signals,
            definitions=definitions,
            tables=tables,
        )
        if not given["states"]:
            raise ModelError("[states]: there are none; add one with its window, such as x = [-1, 1].")
        fields = self.__dict__
        fields["parameters"] = in_order("parameters", given["parameters"], [])
        for table in VARIABLES:
            fields[table] = tuple(self._variable(symbol, form, table) for symbol, form in given[table].items())
        fields["states"] += tuple(self.memories([u.symbol for u in self.inputs if u.rate]))
        fields["tables"] = MappingProxyType(
            {fold(key.name): self._table(key, form) for key, form in given["tables"].items()}
        )
        variables = [*self.x, *self.u, *self.w, *self.p]
        fields["definitions"] = in_order(
            "definitions", given["definitions"], [TIME, *variables], frozenset(self.tables)
        )
        self._expanded  # noqa: B018 (a bad definition is reported under its own name)
        with located("[time] kind"):
            fields["kind"] = choice(kind, KINDS)
        fields["dynamics"] = self._equations(dynamics)
        for key, value in (("order", order), ("step", step), ("substeps", substeps)):
            with located(f"[time] {key}"):
                fields[key] = None if value is None else expression(value, self._constants)
        fields["method"] = chosen_method(method, self.kind)
        check_order(self.order, self.kind, self.number)
        check_step(self.step, self.number)
        check_substeps(self.substeps, self.method, self.number)
        if self.method == "exact" and self.dynamics and not self.is_linear:
            raise ModelError('[time] method: "exact" needs linear dynamics; remove the key for accurate RK4 sampling.')
        if self.held and (self.kind == "caputo" or self.dt is None):
            raise ModelError("[time]: a rate limit or prev() needs a discrete plant, or a continuous one with a step.")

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
        """The parameters, then the signals, which stand at their nominal values unless a run says otherwise."""
        return (*self.parameters, *(signal.symbol for signal in self.signals))

    @cached_property
    def held(self) -> dict[int, int]:
        """For each state prev(u), by its index, the index of the input that it holds."""
        inputs = {fold(prev(u).name): index for index, u in enumerate(self.u)}
        return {index: inputs[fold(x.name)] for index, x in enumerate(self.x) if fold(x.name) in inputs}

    def memories(self, inputs: Iterable[sp.Symbol]) -> list[Variable]:
        """The states prev(u) that these inputs still lack."""
        names, wanted = {state.name for state in self.states}, set(inputs)
        return [
            Variable(prev(u.symbol), *((u.low, u.high) if 0 < high - low < math.inf else (-sp.S.One, sp.S.One)), u.unit)
            for u, (low, high) in zip(self.inputs, self.bounds, strict=True)
            if u.symbol in wanted and prev(u.symbol).name not in names
        ]

    @cached_property
    def f(self) -> tuple[sp.Expr, ...]:
        """The right-hand sides in the order of the states, with the definitions written out."""
        if not self.dynamics:
            raise ModelError("[dynamics]: the table is missing, and this job needs one line for each state.")
        return tuple(self.expand(self.dynamics[state]) for state in self.x)

    @cached_property
    def scope(self) -> Scope:
        listing = f"The states are {_names(self.x)}" + (f" and the inputs are {_names(self.u)}." if self.u else ".")
        return Scope.of([TIME, *self.p, *self.x, *self.u, *self.w, *self.definitions], listing, self.tables)

    @cached_property
    def values(self) -> dict[sp.Symbol, sp.Expr]:
        """The exact value of each parameter and signal."""
        return self._parameter_values | {s.symbol: substitute(s.usual, self._parameter_values) for s in self.signals}

    @cached_property
    def _parameter_values(self) -> dict[sp.Symbol, sp.Expr]:
        return parameter_values(self.parameters)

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
        return np.array([self.number(w.usual) for w in self.disturbances])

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

    @cached_property
    def samples_exactly(self) -> bool:
        """Whether one matrix exponential gives the step, whatever values the signals take."""
        signals = {signal.symbol for signal in self.signals}
        jacobian = (self.expand(rate).diff(state) for rate in self.f for state in self.x)
        return self.is_linear and not (signals and signals & symbols_in(*jacobian))

    def expand(self, value: sp.Basic) -> Any:
        """`value` with the definitions and the tables written out."""
        return self._looked_up(substitute(value, self._expanded))

    def bind(self, value: sp.Basic) -> Any:
        """`value` with the definitions written out and the parameters put in."""
        return substitute(self.expand(value), self.values)

    def number(self, value: Expression) -> float:
        """A number, or an expression of parameters, as a float."""
        return real(substitute(expression(value, self._constants), self._parameter_values))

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

    def replace(self, **changes: Any) -> Plant:
        """A copy with other arguments."""
        declared = self.scope.symbols
        arguments = {name: getattr(self, name) for name in self.__dataclass_fields__}
        for table in VARIABLES:
            arguments[table] = {variable.symbol: variable.form(declared) for variable in arguments[table]}
        return Plant(**arguments | changes)

    def with_parameters(self, /, **values: Expression) -> Plant:
        """A copy with other values of parameters, or nominal values of signals. Derived parameters follow."""
        signals = {signal.name: signal.form(self.scope.symbols) for signal in self.signals}
        for name in values.keys() & signals.keys():
            form = signals[name] if isinstance(signals[name], dict) else {"range": signals[name]}
            signals[name] = form | {"nominal": values[name]}
        parameters = overridden(self.parameters, {name: value for name, value in values.items() if name not in signals})
        return self.replace(parameters=parameters, signals=signals) if values else self

    def with_hinges(self) -> Plant:
        """The same plant, with each linear table written by `Hinges`."""
        tables = {name: Hinges(t.x, t.y, t.kind) if t.kind == "linear" else t for name, t in self.tables.items()}
        return _restore(self.__reduce__()[1][0] | {"tables": tables})

    def __hash__(self) -> int:
        return hash((self.states, self.inputs, tuple(self.dynamics.values())))

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return _restore, ({key: dict(v) if isinstance(v, Mapping) else v for key, v in state.items()},)

    def latex_lines(self) -> list[str]:
        operator = {"continuous": r"\frac{{d}}{{dt}} {}", "discrete": "{{{}}}^{{+}}"}.get(self.kind)
        operator = operator or "D^{{" + latex.math(self.order).replace("{", "{{").replace("}", "}}") + "}} {}"
        lines = [
            f"{operator.format(latex.math(x))} &= {latex.math(f)}"
            for i, (x, f) in enumerate(self.dynamics.items())
            if i not in self.held
        ]
        lines += [
            f"{latex.math(name)} &= {latex.math(value)}"
            for name, value in list(self.definitions.items())[:_MOST_DEFINITIONS]
        ]
        lines += [r"&\vdots"] * (len(self.definitions) > _MOST_DEFINITIONS)
        lines += [
            rf"{latex.math(v.symbol)} &\in \left[{latex.math(v.low)}, {latex.math(v.high)}\right]"
            for v in self.inputs + self.disturbances
        ]
        return lines + [f"{latex.math(name)} &= {latex.math(value)}" for name, value in self.parameters.items()]

    def _latex(self, _: Any = None) -> str:
        """What `sympy.latex` gives."""
        return latex.aligned(self.latex_lines())

    def _repr_latex_(self) -> str:
        return f"$${self._latex()}$$"

    def __repr__(self) -> str:
        return f"Plant({self.kind}, states=[{_names(self.x)}], inputs=[{_names(self.u)}])"

    @cached_property
    def _constants(self) -> Scope:
        return Scope.of(self.parameters, "Only numbers and parameters may stand here.")

    @cached_property
    def _expanded(self) -> dict[sp.Symbol, sp.Expr]:
        return written_out(self.definitions)

    def _table(self, name: sp.Symbol, given: Any) -> LookUp:
        with located(f"[tables] {name}"):
            if not name.name.isidentifier():
                raise ModelError("a table is called by its name; use letters, digits and underscores.")
            return LookUp.of(given, self._constants, self.number)

    def _looked_up(self, value: sp.Basic) -> Any:
        def rule(node: sp.Basic) -> sp.Basic:
            return (
                self.tables[node.name].at(node.args[0])
                if isinstance(node, AppliedUndef) and node.name in self.tables
                else node
            )

        return rewrite(value, rule) if self.tables else value

    def _variable(self, symbol: sp.Symbol, given: Any, table: str) -> Variable:
        self._parameter_values  # noqa: B018 (a bad parameter is reported under its own name)
        with located(f"[{table}] {symbol}"):
            variable = Variable.of(symbol, given, table, self._constants)
            variable.check(table, self.number)
        return variable

    def _equations(self, dynamics: Table | None) -> Mapping[sp.Symbol, sp.Expr]:
        if dynamics is None or (isinstance(dynamics, Mapping) and not dynamics):
            return MappingProxyType({})
        if not isinstance(dynamics, Mapping):
            raise ModelError("[dynamics]: it must map each state to its equation, such as {x: -x + u}.")
        found = {}
        memories = {self.x[state]: self.u[held] for state, held in self.held.items()}
        for key, value in dynamics.items():
            with located(f"[dynamics] {key}"):
                state = self.x[self.index(key, self.states, "state")]
                found[state] = self.finite(expression(value, self.scope))
                if self.kind != "discrete" and symbols_in(self.expand(found[state])) & memories.keys():
                    raise ModelError(
                        "prev() cannot stand in the dynamics of a continuous plant; add a state for the lag."
                    )
        # Between samples a memory stands still. The step map then sets it to the input.
        found |= {state: u if self.kind == "discrete" else sp.S.Zero for state, u in memories.items()}
        if missing := [state for state in self.x if state not in found]:
            raise ModelError(
                f'[dynamics]: there is no equation for {_names(missing)}; add a line {missing[0]} = "...".'
            )
        return MappingProxyType({state: found[state] for state in self.x})

    def finite(self, value: sp.Expr) -> sp.Expr:
        """`value`, once it is known to hold no infinite or complex constant."""
        bound = self.bind(value)
        if any(node in (sp.nan, sp.zoo, sp.I, sp.oo, -sp.oo) for node in nodes([bound])):
            raise ModelError(f'"{shorten(value)}" is not finite and real with these parameters; change them.')
        require_floats(bound)
        return value


def _restore(state: dict[str, Any]) -> Plant:
    plant = object.__new__(Plant)
    plant.__dict__.update({key: MappingProxyType(v) if isinstance(v, dict) else v for key, v in state.items()})
    return plant


def _names(symbols: Any) -> str:
    return shorten(", ".join(symbol.name for symbol in symbols), 120)
