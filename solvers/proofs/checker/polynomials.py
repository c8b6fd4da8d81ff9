"""Formulas as polynomials with exact coefficients, in which every other function of one argument is a sector."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cache, reduce
from typing import Any

import numpy as np
import sympy as sp
from flint import fmpq, fmpq_mpoly_ctx

from feasym.solvers.proofs.checker.cells import require
from feasym.solvers.proofs.checker.formulas import Formulas, gradient_of, jets
from feasym.solvers.proofs.checker.intervals import Interval, number, stack

_MOST_SECTORS = 32
_MOST_MONOMIALS = 70  # the work of a semidefinite program grows as their sixth power
_PIECES = 64


def rational(value: Any) -> Any:
    return fmpq(*value.as_integer_ratio())


def half_degree(degree: int, variables: int) -> int:
    """The degree of the monomials whose squares give such a polynomial."""
    half = (degree + 1) // 2
    require(math.comb(variables + half, half) <= _MOST_MONOMIALS, "it has too many monomials")
    return half


class Relaxation:
    """Polynomials in `z` and in one more variable w for each sector. All are 0 at the centre.

    While |d| < r, a function with secant slopes between a and b is g(c + d) = g(c) + (a + b)/2 d + (b - a)/2 r w, for
    some w with w² <= (d/r)². `reach` gives the r of each d, and `sectors` holds each (d, r) in the order of the w.
    """

    def __init__(self, count: int, reach: Callable[[Any], float]) -> None:
        self.ring = fmpq_mpoly_ctx.get(("z", count + _MOST_SECTORS), "lex")
        self.z, self.w = self.ring.gens()[:count], self.ring.gens()[count:]
        self.sectors: list[tuple[Any, Any]] = []
        self._reach, self._known = reach, dict[Any, Any]()

    def formulas(self, symbols: Sequence[sp.Symbol], expressions: Iterable[sp.Expr]) -> Callable[..., list[Any]]:
        """As `Formulas`, but a function of lists of polynomials."""
        expressions = list(expressions)

        def function(*arguments: Iterable[Any]) -> list[Any]:
            given = dict(zip(symbols, itertools.chain(*arguments), strict=True))
            expand: Any = cache(lambda node: given[node] if node in given else self._node(node, map(expand, node.args)))
            return list(map(expand, expressions))

        return function

    def _node(self, node: sp.Basic, operands: Iterable[Any]) -> Any:
        if node.is_Rational:
            return self.ring.constant(fmpq(node.p, node.q))
        require(node.args and isinstance(node, sp.Expr), f"{node} is no polynomial")
        parts = list(operands)
        if node.is_Add:
            return reduce(operator.add, parts)
        if node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0):
            factors, power = (parts, 1) if node.is_Mul else (parts[:1], int(node.exp))
            half_degree(power * sum(max(int(factor.total_degree()), 0) for factor in factors), len(self.z))
            return reduce(operator.mul, factors) ** power
        if (key := (node.func, *map(str, parts))) not in self._known:
            self._known[key] = self._sector(node.func, parts)
        return self._known[key]

    def _sector(self, function: Any, parts: list[Any]) -> Any:
        starts = [part[(0,) * self.ring.nvars()] for part in parts]
        exactly = [sp.Rational(int(start.p), int(start.q)) for start in starts]
        value, varying = function(*exactly), [i for i, part in enumerate(parts) if not part.is_constant()]
        require(value.is_Rational and len(varying) <= 1, f"{function.__name__} has no sector about the centre")
        if not varying:
            return self._node(value, ())
        (i,), y = varying, sp.Dummy()
        require(len(self.sectors) < _MOST_SECTORS, "it has too many sectors")
        d, w = parts[i] - starts[i], self.w[len(self.sectors)]
        a, b = _secants(Formulas([y], [function(*exactly[:i], y, *exactly[i + 1 :])]), exactly[i], r := self._reach(d))
        self.sectors.append((d, rational(r)))
        return self._node(value, ()) + (a + b) / 2 * d + (b - a) / 2 * rational(r) * w


def _secants(function: Formulas, centre: sp.Rational, reach: float) -> tuple[Any, Any]:
    """A secant's slope is the mean of the derivative, so it lies among the running means of that one's bounds."""
    means = list[Fraction]()
    for step in (-reach / _PIECES, reach / _PIECES):
        pieces = Interval(np.arange(_PIECES), np.arange(_PIECES) + 1) * step + number(Fraction(centre.p, centre.q))
        bounds = stack([(gradient_of(function(jets([pieces]))[0]) + Interval(np.zeros((1, 1))))[0]], _PIECES)
        require(np.isfinite([bounds.low, bounds.high]).all(), "a function has no bounded slope in its sector")
        for ends in (bounds.low[0], bounds.high[0]):
            means += (total / (k + 1) for k, total in enumerate(itertools.accumulate(map(Fraction, ends))))
    return rational(min(means)), rational(max(means))
