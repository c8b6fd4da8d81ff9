"""What users pass to `generate`, checked and turned into a specification."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement

from feasym.codegen.routine import Argument, Floats
from feasym.codegen.specification import Specification
from feasym.codegen.tree import unsupplied
from feasym.symbolic.errors import ModelError, located, shorten

_VARIABLES = (sp.Symbol, AppliedUndef, sp.Derivative, sp.Indexed)


def specify(
    args: Any, expr: Any, jacobian: Any = None, hessian: Any = None, domain: Any = None, sparse: bool = False
) -> Specification:
    with located("args"):
        given = list(args) if _is_sequence(args) else [args]
        groups = [_symbols(item) for item in given]
        symbols = _distinct([symbol for group in groups for symbol in group])
        if not symbols:
            raise ModelError("there are none; give at least one symbol.")
    arguments = tuple(
        Argument(f"a{index}", tuple(map(str, group)), isinstance(item, _VARIABLES))
        for index, (item, group) in enumerate(zip(given, groups, strict=True))
    )
    if jacobian is not None and hessian is not None:
        raise ModelError("jacobian and hessian are both given; generate one function for each.")
    derivatives: tuple[tuple[sp.Basic, ...], ...] = ()
    for name, order, by in (("jacobian", 1, jacobian), ("hessian", 2, hessian)):
        if by is not None:
            with located(name):
                derivatives = (_distinct(_among(_symbols(by), symbols)),) * order
    with located("domain"):
        ranges = _domain(domain, symbols)
    outputs, shape = entries_of(expr)
    summary = ("The expression.", "The Jacobian.", "The Hessian.")[len(derivatives)]
    return Specification("f", summary, arguments, symbols, outputs, shape, ranges, derivatives, bool(sparse))


def entries_of(expr: Any) -> tuple[tuple[sp.Basic, ...], tuple[int, ...]]:
    """The entries row by row, and their shape. A column has one axis."""
    if isinstance(expr, sp.MatrixBase | sp.MatrixExpr):
        rows, columns = map(int, expr.shape)
        entry = expr.__getitem__ if isinstance(expr, sp.MatrixBase) else lambda at: MatrixElement(expr, *at)
        return tuple(map(entry, np.ndindex(rows, columns))), (rows,) if columns == 1 else (rows, columns)
    if _is_sequence(expr):
        parts = [entries_of(item) for item in expr]
        if len({shape for _, shape in parts}) > 1:
            raise ModelError("expr: its items have different shapes; generate one function for each.")
        return tuple(e for entries, _ in parts for e in entries), (len(parts), *(parts[0][1] if parts else ()))
    if isinstance(expr, sp.Basic):
        return (expr,), ()
    if isinstance(expr, numbers.Real):
        return (sp.Integer(int(expr)) if isinstance(expr, numbers.Integral) else sp.Float(float(expr)),), ()
    raise ModelError(f"expr: got {shorten(repr(expr))}, but it must be a SymPy expression, a list or a matrix.")


def _is_sequence(value: object) -> bool:
    sequences = (Sequence, np.ndarray, sp.MatrixBase, sp.NDimArray, sp.Tuple)
    return isinstance(value, sequences) and not isinstance(value, str | bytes)


def _symbols(given: Any) -> list[sp.Basic]:
    items = list(given) if _is_sequence(given) else [given]
    for item in items:
        if not isinstance(item, _VARIABLES):
            raise ModelError(f"got {shorten(repr(item))}, but it must be a SymPy symbol or a sequence of symbols.")
    return items


def _distinct(symbols: Iterable[sp.Basic]) -> tuple[sp.Basic, ...]:
    seen: dict[object, sp.Basic] = {}
    for symbol in symbols:
        name = symbol if symbol.is_Dummy else str(symbol)
        if name in seen:
            repeated = ModelError(f'the name "{symbol}" is given twice; give each symbol once.')
            raise repeated if seen[name] == symbol else unsupplied(symbol, [seen[name]])
        seen[name] = symbol
    return tuple(seen.values())


def _among(chosen: list[sp.Basic], symbols: tuple[sp.Basic, ...]) -> list[sp.Basic]:
    for symbol in chosen:
        if symbol not in symbols:
            raise unsupplied(symbol, symbols)
    return chosen


def _domain(given: Any, symbols: tuple[sp.Basic, ...]) -> Floats:
    """A symbol that is left out ranges over what its assumptions allow."""
    ranges = {s: (0.0 if s.is_nonnegative else -math.inf, 0.0 if s.is_nonpositive else math.inf) for s in symbols}
    if given is not None and not isinstance(given, Mapping):
        raise ModelError(f"got {shorten(given)}, but it must map symbols to ranges, such as {{x: (0, 1)}}.")
    names = {str(symbol): symbol for symbol in symbols}
    for key, ends in (given or {}).items():
        try:
            low, high = map(float, ends)
        except TypeError, ValueError:
            low = high = math.nan
        if not (low <= high and low < math.inf and high > -math.inf):
            raise ModelError(f"the range of {key} is {shorten(ends)}, but it must be a pair (low, high).")
        ranges |= dict.fromkeys(_among(_symbols(names.get(key, key)), symbols), (low, high))
    return np.array(list(ranges.values()))
