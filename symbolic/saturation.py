"""Smooth saturations, and the input costs whose optimal policies they are."""

from collections.abc import Callable
from dataclasses import dataclass

import sympy as sp

Formula = Callable[[sp.Expr], sp.Expr]
_INSIDE = 1 - sp.Rational(1, 10**15)  # on a bound the costs are 0·log(0), or infinite


@dataclass(frozen=True)
class Sigmoid:
    """An odd function s = σ(z) onto (-1, 1), of slope 1 at 0.

    derivative: σ' as a function of s. area: ∫σ dz from 0. inverse_area: ∫σ⁻¹ ds from 0.
    """

    function: Formula
    inverse: Formula
    derivative: Formula
    area: Formula
    inverse_area: Formula


def _logistic(function: Formula) -> Sigmoid:
    return Sigmoid(
        function,
        sp.atanh,
        lambda s: 1 - s**2,
        lambda z: sp.log(sp.cosh(z)),
        lambda s: ((1 + s) * sp.log(1 + s) + (1 - s) * sp.log(1 - s)) / 2,
    )


SHAPES = {
    "tanh": _logistic(sp.tanh),
    # At equal slope the sigmoid 2/(1 + exp(-2z)) - 1 is tanh z, which has no overflow in it or its derivative.
    "sigmoid": _logistic(sp.tanh),
    "arctan": Sigmoid(
        lambda z: 2 / sp.pi * sp.atan(sp.pi * z / 2),
        lambda s: 2 / sp.pi * sp.tan(sp.pi * s / 2),
        lambda s: sp.cos(sp.pi * s / 2) ** 2,
        lambda z: 2 / sp.pi * z * sp.atan(sp.pi * z / 2) - 2 / sp.pi**2 * sp.log(1 + (sp.pi * z / 2) ** 2),
        lambda s: -4 / sp.pi**2 * sp.log(sp.cos(sp.pi * s / 2)),
    ),
    "softsign": Sigmoid(
        lambda z: z / (1 + sp.Abs(z)),
        lambda s: s / (1 - sp.Abs(s)),
        lambda s: (1 - sp.Abs(s)) ** 2,
        lambda z: sp.Abs(z) - sp.log(1 + sp.Abs(z)),
        lambda s: -sp.Abs(s) - sp.log(1 - sp.Abs(s)),
    ),
}


def clip(value: sp.Expr, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    # Left to itself, SymPy would try at length to decide which argument is the larger.
    value = value if low == -sp.oo else sp.Max(low, value, evaluate=value.is_number)
    return value if high == sp.oo else sp.Min(high, value, evaluate=value.is_number)


@dataclass(frozen=True)
class Saturation:
    """u = φ(ν) between the finite bounds `low` and `high`, with φ(0) = `rest` and φ'(0) = 1.

    `rest` lies strictly between the bounds. All three are SymPy numbers or expressions.
    """

    name: str
    low: sp.Expr
    high: sp.Expr
    rest: sp.Expr = sp.S.Zero

    def __call__(self, demand: sp.Expr) -> sp.Expr:
        return self._middle + self._half * self._shape.function(self._argument(demand))

    def inverse(self, u: sp.Expr) -> sp.Expr:
        return self._reach * (self._shape.inverse(self._share(u)) - self._shift)

    def cost(self, u: sp.Expr) -> sp.Expr:
        """2∫φ⁻¹ du from `rest`, which is (u - rest)² near there. It is finite on the bounds too."""
        s, s0, area = clip(self._share(u), -_INSIDE, _INSIDE), self._share(self.rest), self._shape.inverse_area
        return 2 * self._half * self._reach * (area(s) - area(s0) - self._shift * (s - s0))

    def least(self, demand: sp.Expr) -> sp.Expr:
        """The minimum over u of cost(u) - 2ν(u - rest), which φ(ν) attains: -2∫(φ - rest) dν."""
        area = self._shape.area(self._argument(demand)) - self._shape.area(self._shift)
        return -2 * ((self._middle - self.rest) * demand + self._half * self._reach * area)

    @property
    def _shape(self) -> Sigmoid:
        return SHAPES[self.name]

    @property
    def _middle(self) -> sp.Expr:
        return (self.low + self.high) / sp.Integer(2)

    @property
    def _half(self) -> sp.Expr:
        return (self.high - self.low) / sp.Integer(2)

    @property
    def _shift(self) -> sp.Expr:
        return self._shape.inverse(self._share(self.rest))

    @property
    def _reach(self) -> sp.Expr:
        return self._half * self._shape.derivative(self._share(self.rest))

    def _share(self, u: sp.Expr) -> sp.Expr:
        return (u - self._middle) / self._half

    def _argument(self, demand: sp.Expr) -> sp.Expr:
        return self._shift + demand / self._reach
