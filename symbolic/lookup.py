"""Look-up tables, written out as piecewise polynomials so that every target and solver takes them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import sympy as sp

from feasym.symbolic.algebra import exact
from feasym.symbolic.errors import ModelError, choice, located, shorten
from feasym.symbolic.expressions import expression
from feasym.symbolic.parsing import Scope, fold
from feasym.symbolic.printing import to_value

MAX_KNOTS = 1000


@dataclass(frozen=True)
class LookUp:
    """Straight lines, or a not-a-knot cubic spline, through (x, y). Beyond its ends it holds the end values."""

    x: tuple[sp.Expr, ...]
    y: tuple[sp.Expr, ...]
    kind: str

    @classmethod
    def of(cls, given: Any, scope: Scope, number: Callable[[sp.Expr], float]) -> LookUp:
        if isinstance(given, LookUp):
            given = {"x": given.x, "y": given.y, "kind": given.kind}
        if not isinstance(given, Mapping) or not {"x", "y"} <= set(given) <= {"x", "y", "kind"}:
            raise ModelError(
                'a table has x, y and optionally kind, such as { x = [0, 1], y = [2, 3], kind = "linear" }.'
            )
        with located("kind"):
            kind = choice(given.get("kind", "linear"), ("linear", "cubic"))
        x, y = (_column(given[key], scope) for key in "xy")
        if len(x) != len(y) or not 2 <= len(x) <= MAX_KNOTS:
            raise ModelError(
                f"x has {len(x)} values and y has {len(y)}; give both the same number, from 2 to {MAX_KNOTS}."
            )
        knots = np.array([number(value) for value in x])
        if not (np.isfinite([*knots, *map(number, y)]).all() and (np.diff(knots) > 0).all()):
            raise ModelError("x must rise strictly, and all values be finite; sort the points and drop repeated ones.")
        if kind == "cubic" and not all(value.is_number for value in x):
            raise ModelError("x of a cubic table cannot hold parameters; give numbers, and scale the argument.")
        return cls(x, y, kind)

    def at(self, s: sp.Expr) -> sp.Expr:
        pieces = []
        for start, end, coefficients in zip(self.x, self.x[1:], self._coefficients, strict=False):
            value = sp.S.Zero
            for coefficient in reversed(coefficients):
                value = (
                    coefficient + sp.Mul(s - start, value, evaluate=not value.is_Number) if value != 0 else coefficient
                )
            pieces.append((value, s < end))
        # An inner piece comes last, so that a NaN falls through to it and stays one.
        ends = [(self.y[0], s < self.x[0]), (self.y[-1], s > self.x[-1])]
        return sp.Piecewise(*ends, *pieces[:-1], (pieces[-1][0], True), evaluate=s.is_number)

    def form(self, declared: Collection[str]) -> dict[str, Any]:
        return {key: [to_value(value, declared) for value in getattr(self, key)] for key in "xy"} | {"kind": self.kind}

    @cached_property
    def _coefficients(self) -> list[list[sp.Expr]]:
        """Each piece's polynomial in the distance from its first knot, lowest power first."""
        if self.kind == "linear":
            return [[y0, (y1 - y0) / (x1 - x0)] for (x0, y0), (x1, y1) in pairwise(zip(self.x, self.y, strict=True))]
        from scipy.interpolate import CubicSpline  # slow to import

        # The spline is linear in y: one part for the numbers, and one for each value that holds parameters.
        free = [index for index, value in enumerate(self.y) if not value.is_number]
        parts = np.column_stack([[float(y) if y.is_number else 0.0 for y in self.y], np.eye(len(self.y))[:, free]])
        factors = [sp.S.One, *(self.y[index] for index in free)]
        table = CubicSpline(np.array(self.x, float), parts).c[::-1].transpose(1, 0, 2)
        return [
            [sp.Add(*(exact(w) * f for w, f in zip(weights, factors, strict=True))) for weights in piece]
            for piece in table
        ]


class Hinges(LookUp):
    """The same straight lines as a sum of |s - knot|, in which each kink can be rounded off."""

    def at(self, s: sp.Expr) -> sp.Expr:
        gradients = [0, *(gradient for _, gradient in self._coefficients), 0]
        turns = [after - before for before, after in pairwise(gradients)]
        hinges = (turn * sp.Abs(s - knot, evaluate=False) for turn, knot in zip(turns, self.x, strict=True))
        return sp.Add(self.y[0], self.y[-1], *hinges) / 2


def _column(given: Any, scope: Scope) -> tuple[sp.Expr, ...]:
    """A list of values, or the name of a list-valued parameter."""
    if isinstance(given, str | sp.Symbol):
        given = [symbol for name, symbol in scope.symbols.items() if name.startswith(f"{fold(str(given))}[")] or given
    if isinstance(given, str) or not isinstance(given, Collection):
        raise ModelError(f"got {shorten(given)}, but x and y must be lists, or the names of list-valued parameters.")
    return tuple(expression(value, scope) for value in list(given)[: MAX_KNOTS + 1])
