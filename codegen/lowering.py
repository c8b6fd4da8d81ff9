"""SymPy to a CasADi expression graph, each distinct node once."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import casadi as ca
import sympy as sp

from feasym.symbolic.algebra import nodes
from feasym.symbolic.errors import ModelError, shorten


def _fold(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(combine, values)


def _extreme(wins: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    # fmax and fmin drop a NaN, which would make a broken constraint look satisfied.
    return _fold(lambda a, b: ca.if_else(ca.logic_or(wins(a, b), a != a), a, b))


def _sinc(x: Any) -> Any:
    return ca.if_else(ca.fabs(x) < 1e-2, 1 - x**2 / 6 * (1 - x**2 / 20 * (1 - x**2 / 42)), ca.sin(x) / x)


_SAME_NAME = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2")
_RULES: dict[type, Callable[..., Any]] = {
    **{getattr(sp, name): getattr(ca, name) for name in (*_SAME_NAME, "asinh", "acosh", "atanh", "exp", "log", "erf")},
    sp.Add: _fold(operator.add),
    sp.Mul: _fold(operator.mul),
    sp.Pow: operator.pow,
    sp.cot: lambda x: 1 / ca.tan(x),
    sp.sec: lambda x: 1 / ca.cos(x),
    sp.csc: lambda x: 1 / ca.sin(x),
    sp.coth: lambda x: 1 / ca.tanh(x),
    sp.sech: lambda x: 1 / ca.cosh(x),
    sp.csch: lambda x: 1 / ca.sinh(x),
    sp.acot: lambda x: ca.atan(1 / x),
    sp.asec: lambda x: ca.acos(1 / x),
    sp.acsc: lambda x: ca.asin(1 / x),
    sp.erfc: lambda x: 1 - ca.erf(x),
    sp.Abs: ca.fabs,
    sp.sign: ca.sign,
    sp.floor: ca.floor,
    sp.ceiling: ca.ceil,
    sp.Mod: lambda x, y: x - y * ca.floor(x / y),
    sp.sinc: _sinc,
    sp.Max: _extreme(operator.ge),
    sp.Min: _extreme(operator.le),
    sp.Heaviside: lambda x, at_zero=0.5: ca.if_else(x == 0, at_zero, (1 + ca.sign(x)) / 2),
    sp.Lt: operator.lt,
    sp.Le: operator.le,
    sp.Gt: operator.gt,
    sp.Ge: operator.ge,
    sp.Eq: operator.eq,
    sp.Ne: operator.ne,
    sp.And: _fold(ca.logic_and),
    sp.Or: _fold(ca.logic_or),
    sp.Not: ca.logic_not,
    sp.ITE: ca.if_else,
    sp.functions.elementary.piecewise.ExprCondPair: lambda value, condition: (value, condition),
    sp.Piecewise: lambda *cases: functools.reduce(
        lambda rest, case: ca.if_else(case[1], case[0], rest), reversed(cases), ca.SX(math.nan)
    ),
}


def lower(expressions: Iterable[sp.Basic], bindings: Mapping[sp.Symbol, Any]) -> ca.SX:
    """The expressions as a dense column, with each symbol replaced by its binding."""
    expressions = list(expressions)
    done: dict[sp.Basic, Any] = dict(bindings)
    for node in nodes(expressions):
        if node in done:
            continue
        if node.is_Symbol:
            raise ModelError(f'the expression uses "{node}", and no argument supplies it; add it to the arguments.')
        if node.is_Number or node.is_NumberSymbol or node in (sp.true, sp.false):
            done[node] = ca.SX(float(node) if node.is_number else float(bool(node)))
        elif type(node) in _RULES:
            done[node] = _RULES[type(node)](*(done[child] for child in node.args))
        else:
            raise ModelError(f"there is no rule for {type(node).__name__} in {shorten(node)}; write it another way.")
    return ca.densify(ca.vertcat(ca.SX(0, 1), *(done[expression] for expression in expressions)))
