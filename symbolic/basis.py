"""Features whose weighted sum stands for a value function or a policy."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import sympy as sp

from feasym.symbolic.algebra import exact, rewrite, symbols_in
from feasym.symbolic.errors import ModelError, located, shorten, whole_number
from feasym.symbolic.problem import MAX_DEGREE
from feasym.symbolic.variables import as_symbol

MAX_FEATURES = 5000


@dataclass(frozen=True, init=False, repr=False)
class Basis:
    """A sequence of SymPy expressions. `+` joins two."""

    exprs: tuple[sp.Expr, ...]

    def __init__(self, exprs: Iterable[sp.Expr | float]) -> None:
        if isinstance(exprs, str) or not isinstance(exprs, Iterable | sp.MatrixBase):
            raise ModelError(f"basis: got {shorten(repr(exprs))}, but it must be a list of SymPy expressions.")
        features = tuple(exact(each) if isinstance(each, int | float) else each for each in exprs)
        if not features:
            raise ModelError("basis: it is empty; give at least one expression.")
        for feature in features:
            if not isinstance(feature, sp.Expr):
                raise ModelError(f"basis: got {shorten(repr(feature))}, but each feature must be a SymPy expression.")
        object.__setattr__(self, "exprs", features)

    @classmethod
    def monomials(cls, symbols: Any, degree: int, *, lowest: int = 2, centre: Any = 0) -> Basis:
        """Products of powers of x - centre, of total degree `lowest` to `degree`. A value function starts at 2."""
        x = _symbols(symbols)
        return cls._products([s - c for s, c in zip(x, _each(centre, x, "centre"), strict=True)], degree, lowest, pow)

    @classmethod
    def chebyshev(cls, symbols: Any, degree: int, window: Any = (-1, 1), *, lowest: int = 2) -> Basis:
        """Products of Chebyshev polynomials over `window`: one (low, high), or one a symbol."""
        return cls._products(_unit(symbols, window), degree, lowest, lambda z, k: sp.chebyshevt(k, z))

    @classmethod
    def legendre(cls, symbols: Any, degree: int, window: Any = (-1, 1), *, lowest: int = 2) -> Basis:
        """Products of Legendre polynomials over `window`: one (low, high), or one a symbol."""
        return cls._products(_unit(symbols, window), degree, lowest, lambda z, k: sp.legendre(k, z))

    @classmethod
    def radial(cls, symbols: Any, centres: Any, width: Any) -> Basis:
        """exp(-‖(x - centre)/width‖²) for each row of `centres`. `width` is one number, or one a symbol."""
        x = _symbols(symbols)
        widths = _each(width, x, "width")
        if min(widths) <= 0:
            raise ModelError(f"width: got {shorten(width)}, but it must be positive.")
        rows = (_each(centre, x, "centres") for centre in centres)
        return cls(sp.exp(-sum(((s - c) / w) ** 2 for s, c, w in zip(x, row, widths, strict=True))) for row in rows)

    @classmethod
    def _products(cls, z: Sequence[sp.Expr], degree: int, lowest: int, factor: Callable[[Any, int], Any]) -> Basis:
        with located("lowest"):
            lowest = whole_number(lowest, 0, MAX_DEGREE)
        with located("degree"):
            degree = whole_number(degree, lowest, MAX_DEGREE)
            if (size := count_monomials(len(z), degree, lowest)) > MAX_FEATURES:
                raise ModelError(f"{degree} gives {size:,} features, and the limit is {MAX_FEATURES:,}; lower it.")
        factors = [[factor(each, k) for k in range(degree + 1)] for each in z]
        return cls(
            sp.Mul(*(factors[index][power] for index, power in Counter(term).items()))
            for total in range(lowest, degree + 1)
            for term in combinations_with_replacement(range(len(z)), total)
        )

    def gradient(self, symbols: Any) -> sp.Matrix:
        """One row a feature, one column a symbol."""
        return sp.Matrix([[derivative(feature, s) for s in _symbols(symbols)] for feature in self])

    def combine(self, weights: Iterable[Any]) -> sp.Expr:
        """The weighted sum."""
        return sp.Add(*(weight * feature for weight, feature in zip(weights, self, strict=True) if weight != 0))

    def __iter__(self) -> Iterator[sp.Expr]:
        return iter(self.exprs)

    def __len__(self) -> int:
        return len(self.exprs)

    def __getitem__(self, index: int) -> sp.Expr:
        return self.exprs[index]

    def __add__(self, other: Iterable[sp.Expr]) -> Basis:
        return Basis(dict.fromkeys([*self, *other]))

    def __repr__(self) -> str:
        return f"Basis({len(self)} features: {shorten(', '.join(map(str, self.exprs[:12])), 80)})"


def count_monomials(variables: int, degree: int, lowest: int) -> int:
    return math.comb(variables + degree, degree) - math.comb(variables + lowest - 1, variables)


def derivative(value: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
    """The derivative with every symbol taken as real, and without the impulses of jumps."""
    if not value.has(sp.Abs, sp.sign, sp.Heaviside):
        return value.diff(symbol)
    real = {each: sp.Dummy(real=True) for each in symbols_in(value) | {symbol}}
    found = rewrite(value.xreplace(real).diff(real[symbol]), lambda n: sp.S.Zero if n.func is sp.DiracDelta else n)
    return found.xreplace({dummy: each for each, dummy in real.items()})


def _symbols(given: Any) -> list[sp.Symbol]:
    return [as_symbol(each) for each in ([given] if isinstance(given, sp.Symbol | str) else given)]


def _each(given: Any, x: Sequence[sp.Symbol], what: str, shape: tuple[int, ...] = ()) -> list[Any]:
    """Exact numbers of this shape for each symbol, from one such entry or from one a symbol."""
    try:
        values = np.broadcast_to(np.asarray(given, dtype=float), (len(x), *shape))
    except TypeError, ValueError:
        raise ModelError(f"{what}: got {shorten(repr(given))}; give one entry, or one for each symbol.") from None
    if not np.isfinite(values).all():
        raise ModelError(f"{what}: got {shorten(repr(given))}, but it must be finite.")
    return [[*map(exact, value)] if shape else exact(value) for value in values]


def _unit(symbols: Any, window: Any) -> list[sp.Expr]:
    """Each symbol, mapped from its window to [-1, 1]."""
    x = _symbols(symbols)
    ends = _each(window, x, "window", (2,))
    if any(low >= high for low, high in ends):
        raise ModelError(f"window: got {shorten(window)}, but each lower end must lie below its upper end.")
    return [(2 * s - low - high) / (high - low) for s, (low, high) in zip(x, ends, strict=True)]
