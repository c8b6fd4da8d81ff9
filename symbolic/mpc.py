"""An MPC formulation, with no problem attached."""

import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import sympy as sp

from feasym.symbolic.algebra import normalise, static, symbols_in, tables_in
from feasym.symbolic.errors import ModelError, choice, located, shorten, whole_number
from feasym.symbolic.expressions import Constraint, Expression, expression
from feasym.symbolic.mpc_options import OPTIONS, MPCOptions
from feasym.symbolic.parsing import Scope
from feasym.symbolic.plant import Plant
from feasym.symbolic.printing import to_value

MAX_HORIZON = 1000
MAX_BETWEEN = 63
INVARIANT = ("invariant",)


@dataclass(frozen=True, repr=False)
class MPC(MPCOptions):
    """Minimise the cost over `horizon` steps under constraints in virtual time, and apply the first input.

    form: "pointwise" is h(x_i) <= 0, "barrier" is h(x_(i+1)) <= (1 - rate) h(x_i), and "soft" adds
        `weight` to the cost for each unit of violation. Left out, it is the form that `rate` or `weight` belongs to.
    steps: how many predicted steps are constrained; the horizon by default.
    rows: a barrier row at "each" step, or only the "last".
    constraints: what the MPC imposes in place of the problem's constraints.
    terminal: inequalities or equalities on the last predicted state, or "invariant" to have a set computed.
    between: how many evenly spaced instants inside each step are constrained too.
    solver: CasADi's "ipopt", "fatrop" or "sqpmethod", in place of feasym's own.
    iterations: the most that a solve may take to lower the cost. Its feasible plans then count, optimal or not.
    """

    def __post_init__(self) -> None:
        implied = "barrier" if self.rate is not None else "soft" if self.weight is not None else "pointwise"
        self._convert("form", lambda form: form or implied)
        for key, option in OPTIONS.items():
            if option.choices and getattr(self, key) != getattr(MPCOptions, key):
                self._convert(key, partial(choice, options=option.choices))
        self._convert("constraints", lambda given: None if given is None else _texts(given))
        self._convert("terminal", _terminal)
        self._convert("horizon", lambda value: _number(value, lambda n: whole_number(n, 1, MAX_HORIZON)))
        self._convert("between", lambda value: _number(value, lambda n: whole_number(n, 0, MAX_BETWEEN)))
        most = self.horizon if isinstance(self.horizon, int) else MAX_HORIZON
        counts = ("steps", lambda n: whole_number(n, 1, most)), ("iterations", lambda n: whole_number(n, 1, 1_000_000))
        for key, check in (*counts, ("rate", _rate), ("weight", _weight)):
            if getattr(self, key) is not None:
                self._convert(key, lambda value, check=check: _number(value, check))
        for form, key, example in (("barrier", "rate", 0.1), ("soft", "weight", 1000)):
            if self.form == form and getattr(self, key) is None:
                raise ModelError(f"[mpc] {key}: the {form} form needs one, such as {key} = {example}.")
            if self.form != form and getattr(self, key) is not None:
                raise ModelError(f'[mpc] {key}: it has no effect on the {self.form} form; remove it or use "{form}".')
        if self.form != "barrier" and self.rows != "each":
            raise ModelError('[mpc] rows: it has no effect without form = "barrier"; remove it or give a rate.')

    def table(self) -> dict[str, Any]:
        """The keys that differ from their defaults, as a model file holds them."""
        given = {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if getattr(self, field.name) != field.default
        }
        if self.form == "pointwise":
            del given["form"]
        if self.terminal == INVARIANT:
            given["terminal"] = INVARIANT[0]
        return {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}

    def replace(self, **changes: Any) -> MPC:
        """A copy with other keys. A change of form drops the keys of the old form."""
        implied = "barrier" if "rate" in changes else "soft" if "weight" in changes else self.form
        form = str(changes.get("form", implied)).casefold()
        dropped: dict[str, Any] = {} if form == self.form else {"rate": None, "weight": None, "rows": "each"}
        return replace(self, **{**dropped, **changes, "form": form})

    def bound(self, plant: Plant) -> MPC:
        """A copy in which the expressions of parameters are numbers."""
        values: dict[str, Any] = {}
        for key, option in OPTIONS.items():
            if option.is_number and isinstance(getattr(self, key), str):
                with located(f"[mpc] {key}"):
                    values[key] = plant.number(getattr(self, key))
        return replace(self, **values)

    def __repr__(self) -> str:
        return f"MPC({', '.join(f'{key}={value!r}' for key, value in self.table().items())})"

    def _convert(self, key: str, convert: Callable[..., Any]) -> None:
        with located(f"[mpc] {key}"):
            object.__setattr__(self, key, convert(getattr(self, key)))


def _own_scope(value: object) -> Scope:
    if not isinstance(value, sp.Basic):
        return Scope.of(())
    return Scope.of(symbols_in(value := normalise(static(value))), tables=tables_in(value))


def _number(value: Expression, check: Callable[[Any], float]) -> float | str:
    """A checked number, or the text of an expression that only a plant can evaluate."""
    if isinstance(value, sp.Basic) or (isinstance(value, str) and re.fullmatch(r"[\d.\s]+", value)):
        value = to_value(expression(value, _own_scope(value)))
    return value if isinstance(value, str) else check(value)


def _rate(value: object) -> float:
    if not isinstance(value, numbers.Real) or value <= 0 or not value <= 1:
        raise ModelError(f"got {shorten(value)}, but it must be above 0 and at most 1.")
    return float(value)


def _weight(value: object) -> float:
    if not isinstance(value, numbers.Real) or value <= 0 or not value < 1e308:
        raise ModelError(f"got {shorten(value)}, but it must be a positive number.")
    return float(value)


def _terminal(given: object) -> tuple[str, ...]:
    texts = _texts(() if given is None else given)
    if not any(text.strip().casefold() in INVARIANT for text in texts):
        return texts
    if len(texts) > 1:
        raise ModelError('"invariant" computes the whole terminal set; give it alone, or give only relations.')
    return INVARIANT


def _texts(given: object) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        given = list(given.values())
    values = given if isinstance(given, list | tuple) else [given]
    relations = [value.relation if isinstance(value, Constraint) else value for value in values]
    return tuple(r if isinstance(r, str) else Constraint.of("", r, _own_scope(r)).text() for r in relations)
