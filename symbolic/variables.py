"""A state, an input, a disturbance or a signal, with its range."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass
from typing import Any

import sympy as sp

from feasym.symbolic.algebra import static
from feasym.symbolic.errors import ModelError, shorten, suggestion, visible
from feasym.symbolic.expressions import expression
from feasym.symbolic.parsing import Scope
from feasym.symbolic.printing import to_value

LONG_FORM = {
    "states": ("range", "unit", "periodic"),
    "inputs": ("range", "unit", "rate"),
    "signals": ("range", "unit", "nominal"),
    "disturbances": ("range", "unit", "nominal"),
}


@dataclass(frozen=True)
class Variable:
    """`low` and `high` are a state's window, or the hard bounds of an input or a disturbance."""

    symbol: sp.Symbol
    low: sp.Expr
    high: sp.Expr
    unit: str = ""
    periodic: bool = False
    nominal: sp.Expr | None = None
    rate: tuple[sp.Expr, sp.Expr] | None = None

    @classmethod
    def of(cls, symbol: sp.Symbol, given: Any, table: str, scope: Scope) -> Variable:
        """From `(low, high)`, or from the long form: a mapping with `range` and more."""
        form = dict(given) if isinstance(given, Mapping) else {"range": given}
        for key in form:
            if key not in LONG_FORM[table]:
                known = LONG_FORM[table]
                raise ModelError(f'unknown key "{key}"{suggestion(str(key), known)}. The keys are {", ".join(known)}.')
        low, high = _pair(form.get("range"), "range", scope)
        if form.get("periodic", False) not in (True, False):
            raise ModelError(f"periodic: got {shorten(repr(form['periodic']))}, but it must be True or False.")
        rate = form.get("rate")
        if isinstance(rate, str | numbers.Real | sp.Expr):
            rate = -expression(rate, scope), rate
        nominal = None if form.get("nominal") is None else expression(form["nominal"], scope)
        return cls(
            symbol,
            low,
            high,
            str(form.get("unit", "")),
            bool(form.get("periodic", False)),
            nominal,
            None if rate is None else _pair(rate, "rate", scope),
        )

    def check(self, table: str, number: Callable[[sp.Expr], float]) -> None:
        """Refuse a range, a nominal value or a rate that makes no sense in this table."""
        low, high = number(self.low), number(self.high)
        if low > high:
            raise ModelError(f"the range [{low:g}, {high:g}] is reversed; put the lower end first.")
        if low == high and (table == "states" or math.isinf(low)):
            raise ModelError(f"the range [{low:g}, {high:g}] is empty; widen it.")
        if table != "inputs" and math.isinf(high - low) and (table != "signals" or self.nominal is None):
            raise ModelError(f"the range [{low:g}, {high:g}] must be finite; only inputs may be unbounded.")
        if self.nominal is not None and not (math.isfinite(usual := number(self.nominal)) and low <= usual <= high):
            raise ModelError(f"the nominal value must be finite and lie in [{low:g}, {high:g}].")
        if self.rate and not number(self.rate[0]) <= 0 <= number(self.rate[1]):
            raise ModelError("the rate must let the input stay as it is; give a pair such as [-0.1, 0.1].")

    @property
    def name(self) -> str:
        return str(self.symbol.name)

    @property
    def usual(self) -> sp.Expr:
        """The nominal value, which is the midpoint unless given."""
        return (self.low + self.high) / 2 if self.nominal is None else self.nominal

    @property
    def title(self) -> str:
        return visible(f"{self.name} ({self.unit})" if self.unit else self.name)

    def form(self, declared: Collection[str] = ()) -> Any:
        """What `of` takes back, in plain values."""
        ends = [to_value(self.low, declared), to_value(self.high, declared)]
        more: dict[str, Any] = {key: getattr(self, key) for key in ("unit", "periodic") if getattr(self, key)}
        if self.nominal is not None:
            more["nominal"] = to_value(self.nominal, declared)
        if self.rate is not None:
            more["rate"] = [to_value(end, declared) for end in self.rate]
        return {"range": ends} | more if more else ends


def _pair(ends: Any, what: str, scope: Scope) -> tuple[sp.Expr, sp.Expr]:
    if isinstance(ends, str | Set | Mapping) or not isinstance(ends, Collection) or len(ends) != 2:
        raise ModelError(f"got {shorten(ends)}, but the {what} must be a pair such as [-1, 1.5], with decimal points.")
    low, high = ends
    return expression(low, scope), expression(high, scope)


def as_symbol(key: object) -> sp.Symbol:
    symbol = sp.Symbol(str(key)) if isinstance(key, str | sp.Indexed) else key
    symbol = static(symbol) if isinstance(symbol, sp.Basic) and not symbol.is_Symbol else symbol
    if not isinstance(symbol, sp.Symbol) or not symbol.name.strip() or "`" in symbol.name:
        raise ModelError(f'"{shorten(key)}" cannot name a variable; use a SymPy symbol or a name without a backtick.')
    return symbol
