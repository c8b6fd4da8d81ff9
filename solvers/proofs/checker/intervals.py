"""Intervals over arrays, rounded outward. NaN means "may be undefined".

They rest on IEEE 754 for + - × / and the square root, and on Arb for every other function.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, ctx

_ROUNDING = 2.0**-52  # of a float's size: at least one unit in its last place
_TINY = 1e-150  # covers underflow


@contextmanager
def exactly() -> Iterator[None]:
    """The checker's arithmetic: Arb has 128 bits, and what is undefined is NaN without a warning."""
    with ctx.workprec(128), np.errstate(all="ignore"):
        yield


class Interval:
    """The ends broadcast as NumPy's arrays do. Signs and exact zeros are kept, so that a root stays defined."""

    __slots__ = ("high", "low")
    __array_ufunc__ = None

    def __init__(self, low: Any, high: Any = None) -> None:
        self.low, self.high = low, low if high is None else high

    def __add__(self, other: Any) -> Interval:
        if (b := _operand(other)) is None:
            return NotImplemented
        return _outward(self.low + b.low, self.high + b.high)

    def __mul__(self, other: Any) -> Interval:
        if (b := _operand(other)) is None:
            return NotImplemented
        try:
            with np.errstate(under="raise"):
                return _product(self, b)
        except FloatingPointError:
            return _product(self, b) + Interval(-_TINY, _TINY)

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __sub__(self, other: Any) -> Interval:
        return self + -other

    def __rsub__(self, other: Any) -> Interval:
        return -self + other

    def __truediv__(self, count: int) -> Interval:
        return self if count == 1 else self * number(Fraction(1, count))

    def __getitem__(self, chosen: Any) -> Interval:
        return Interval(self.low[chosen], self.high[chosen])

    __radd__, __rmul__ = __add__, __mul__

    @property
    def defined(self) -> Any:
        return self.low <= self.high

    def hull(self, other: Interval) -> Interval:
        return Interval(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


ZERO, ONE, UNDEFINED = (Interval(np.float64(value)) for value in (0, 1, np.nan))


def _operand(value: Any) -> Interval | None:
    return value if isinstance(value, Interval) else Interval(value) if isinstance(value, int | float) else None


def _outward(low: Any, high: Any) -> Interval:
    return Interval(low - abs(low) * _ROUNDING, high + abs(high) * _ROUNDING)


def _product(a: Interval, b: Interval) -> Interval:
    p, q, r, s = (np.multiply(left, right) for left in (a.low, a.high) for right in (b.low, b.high))
    return _outward(np.minimum(np.minimum(p, q), np.minimum(r, s)), np.maximum(np.maximum(p, q), np.maximum(r, s)))


def number(value: Fraction) -> Interval:
    nearest = np.float64(value)
    return Interval(nearest) if Fraction(nearest) == value else Interval(*np.nextafter(nearest, [-np.inf, np.inf]))


PI = _outward(np.float64(np.pi), np.float64(np.pi))


def where(condition: Any, a: Interval, b: Interval) -> Interval:
    return Interval(np.where(condition, a.low, b.low), np.where(condition, a.high, b.high))


def stack(rows: list[Interval], count: int) -> Interval:
    """One row each, with `count` columns."""
    ends = np.empty((2, len(rows), count))
    for index, row in enumerate(rows):
        ends[0, index], ends[1, index] = row.low, row.high
    return Interval(*np.where(ends[0] <= ends[1], ends, np.nan))


def magnitude(x: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(x.low, -x.high), 0.0), np.maximum(-x.low, x.high))


def power(x: Interval, exponent: int) -> Interval:
    if exponent < 0:
        x = power(x, -exponent)
        inverse = Interval(np.nextafter(1 / x.high, -np.inf), np.nextafter(1 / x.low, np.inf))
        return where((x.low > 0) | (x.high < 0), inverse, UNDEFINED)
    if exponent < 2:
        return x if exponent else where(x.defined, ONE, UNDEFINED)
    half = magnitude(power(x, exponent // 2))
    return half * half * x if exponent % 2 else half * half


def sqrt(x: Interval) -> Interval:
    return where(x.low >= 0, _outward(np.sqrt(x.low), np.sqrt(x.high)), UNDEFINED)


def monotonic(name: str, x: Interval) -> Interval:
    """Arb's function of that name, from its values at the ends."""
    ends = np.array(np.broadcast_arrays(x.low, x.high))
    points, places = np.unique(ends, return_inverse=True)
    balls = list(map(getattr(arb, name), map(arb, points.tolist())))
    middle, radius = (np.array(list(map(float, each))) for each in (balls, map(arb.rad, balls)))
    radius = np.where(np.isfinite(middle + radius) & ~np.isnan(points), 2 * radius + _TINY * (points != 0), np.nan)
    values = (_outward(middle, middle) + Interval(-radius, radius))[places.reshape(ends.shape)]
    return values[0].hull(values[1])


def _passes(x: Interval, phase: Interval, period: Interval) -> Any:
    """Whether it may hold phase + k period."""
    turns = (x - phase) * power(period, -1)
    return np.floor(turns.high) >= turns.low


def wave(name: str, x: Interval) -> Interval:
    """The sine or the cosine."""
    ends, top = monotonic(name, x), PI / 2 if name == "sin" else ZERO
    low = np.where(_passes(x, top + PI, 2 * PI), -1.0, np.maximum(ends.low, -1.0))
    return Interval(low, np.where(_passes(x, top, 2 * PI), 1.0, np.minimum(ends.high, 1.0)))


def tan(x: Interval) -> Interval:
    return where(_passes(x, PI / 2, PI), UNDEFINED, monotonic("tan", x))
