"""SymPy expressions over intervals, with gradients."""

import operator
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.proofs.checker import intervals as iv
from feasym.solvers.proofs.checker.intervals import ONE, UNDEFINED, ZERO, Interval
from feasym.symbolic.errors import ModelError


class Jet:
    """Bounds on a value and on its gradient, one row a variable. The gradient is undefined where the value may jump."""

    __slots__ = ("gradient", "value")

    def __init__(self, value: Interval, gradient: Interval) -> None:
        self.value, self.gradient = value, gradient

    def __add__(self, other: Any) -> Jet:
        if isinstance(other, Jet):
            return Jet(self.value + other.value, self.gradient + other.gradient)
        return Jet(self.value + other, self.gradient)

    def __mul__(self, other: Any) -> Jet:
        if isinstance(other, Jet):
            return Jet(self.value * other.value, self.gradient * other.value + other.gradient * self.value)
        return Jet(self.value * other, self.gradient * other)

    def __neg__(self) -> Jet:
        return Jet(-self.value, -self.gradient)

    def __sub__(self, other: Any) -> Jet:
        return self + -other

    def __rsub__(self, other: Any) -> Jet:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


def jets(box: Sequence[Interval]) -> list[Jet]:
    return [Jet(side, Interval(unit[:, None])) for side, unit in zip(box, np.eye(len(box)), strict=True)]


def value_of(x: Any) -> Interval:
    return x.value if isinstance(x, Jet) else x


def gradient_of(x: Any) -> Interval:
    return iv.where(value_of(x).defined, x.gradient if isinstance(x, Jet) else ZERO, UNDEFINED)


def _chained(function: Callable[[Interval], Interval], derivative: Callable[[Interval], Any], x: Any) -> Any:
    return Jet(function(x.value), x.gradient * derivative(x.value)) if isinstance(x, Jet) else function(x)


def _power(exponent: int, x: Any) -> Any:
    return _chained(lambda v: iv.power(v, exponent), lambda v: exponent * iv.power(v, exponent - 1), x)


_inverse, _square = partial(_power, -1), partial(_power, 2)
_sqrt = partial(_chained, iv.sqrt, lambda x: _inverse(2 * iv.sqrt(x)))


def _chosen(first: Any, second: Any, a: Any, b: Any, either: Interval | None = None) -> Any:
    """`a` in the boxes `first` and `b` in the boxes `second`. Elsewhere it is `either`, or may jump between them."""

    def choice(a: Interval, b: Interval, otherwise: Interval) -> Interval:
        return iv.where(first, a, iv.where(second, b, otherwise))

    value = choice(value_of(a), value_of(b), either or value_of(a).hull(value_of(b)))
    if not (isinstance(a, Jet) or isinstance(b, Jet)):
        return value
    left, right = gradient_of(a), gradient_of(b)
    return Jet(value, choice(left, right, left.hull(right) if either else UNDEFINED))


def larger(a: Any, b: Any) -> Any:
    p, q = value_of(a), value_of(b)
    defined, either = p.defined & q.defined, Interval(np.maximum(p.low, q.low), np.maximum(p.high, q.high))
    return _chosen(defined & (p.low > q.high), defined & (q.low > p.high), a, b, either)


def smaller(a: Any, b: Any) -> Any:
    return -larger(-a, -b)


def _stepped(rule: Callable[[Any], Any], x: Any) -> Any:
    """A function that never falls, and is constant between its jumps."""
    ends = Interval(rule(value_of(x).low), rule(value_of(x).high))
    return Jet(ends, iv.where(ends.low == ends.high, ZERO, UNDEFINED)) if isinstance(x, Jet) else ends


def _below(tie: float, a: Any, b: Any) -> Any:
    """A truth is 1 or 0."""
    return _stepped(lambda gap: np.heaviside(gap, tie), b - a)


def _equal(a: Any, b: Any) -> Any:
    return smaller(_below(1, a, b), _below(1, b, a))


def _cases(*parts: Any) -> Any:
    result = UNDEFINED
    for value, truth in zip(parts[-2::-2], parts[::-2], strict=True):
        holds = value_of(truth)
        # With the truth's zero, the result varies if the truth does, and is undefined if that is.
        result = _chosen(holds.low > 0.5, holds.high < 0.5, value, result) + truth * 0
    return result


def _angle(y: Any, x: Any) -> Any:
    right = value_of(x).low > 0
    turned = _stepped(np.sign, y) * (iv.PI / 2) - _RULES["atan"](x * _inverse(y))
    return _chosen(right, ~right, _RULES["atan"](y * _inverse(x)), turned)


def _fold(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: reduce(combine, values)


def _cosh(x: Interval) -> Interval:
    return iv.monotonic("cosh", iv.magnitude(x))


def _sinc(x: Interval) -> Interval:
    size = iv.magnitude(x)
    return iv.where(size.high < 4, iv.monotonic("sinc", size), iv.wave("sin", x) * _inverse(x))


def _sinc_derivative(x: Interval) -> Interval:
    """Near 0 it lies between two partial sums of its series."""
    near = (_square(x) / 30 - ONE / 3).hull(-ONE / 3) * x
    return iv.where(iv.magnitude(x).high < 1, near, (iv.wave("cos", x) - _sinc(x)) * _inverse(x))


_DERIVATIVES: dict[str, Callable[[Any], Any]] = {
    "exp": partial(iv.monotonic, "exp"),
    "log": _inverse,
    "sinh": _cosh,
    "tanh": lambda x: 1 - _square(iv.monotonic("tanh", x)),
    "atan": lambda x: _inverse(1 + _square(x)),
    "asin": lambda x: _inverse(_sqrt(1 - _square(x))),
    "acos": lambda x: -_inverse(_sqrt(1 - _square(x))),
    "asinh": lambda x: _inverse(_sqrt(1 + _square(x))),
    "acosh": lambda x: _inverse(_sqrt(_square(x) - 1)),
    "atanh": lambda x: _inverse(1 - _square(x)),
    "erf": lambda x: 2 * _inverse(_sqrt(iv.PI)) * iv.monotonic("exp", -_square(x)),
}
_RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(_chained, partial(iv.monotonic, name), derivative) for name, derivative in _DERIVATIVES.items()},
    "sin": partial(_chained, partial(iv.wave, "sin"), partial(iv.wave, "cos")),
    "cos": partial(_chained, partial(iv.wave, "cos"), lambda x: -iv.wave("sin", x)),
    "tan": partial(_chained, iv.tan, lambda x: 1 + _square(iv.tan(x))),
    "cosh": partial(_chained, _cosh, partial(iv.monotonic, "sinh")),
    "sinc": partial(_chained, _sinc, _sinc_derivative),
    "cot": lambda x: _RULES["cos"](x) * _inverse(_RULES["sin"](x)),
    "sec": lambda x: _inverse(_RULES["cos"](x)),
    "csc": lambda x: _inverse(_RULES["sin"](x)),
    "coth": lambda x: _inverse(_RULES["tanh"](x)),
    "sech": lambda x: _inverse(_RULES["cosh"](x)),
    "csch": lambda x: _inverse(_RULES["sinh"](x)),
    "acot": lambda x: _RULES["atan"](_inverse(x)),
    "asec": lambda x: _RULES["acos"](_inverse(x)),
    "acsc": lambda x: _RULES["asin"](_inverse(x)),
    "erfc": lambda x: 1 - _RULES["erf"](x),
    "atan2": _angle,
    "Pow": lambda x, power: _RULES["exp"](power * _RULES["log"](x)),
    "Max": _fold(larger),
    "Min": _fold(smaller),
    "Abs": partial(_chained, iv.magnitude, lambda x: Interval(2.0 * (x.low > 0) - 1, 1 - 2.0 * (x.high < 0))),
    "sign": partial(_stepped, np.sign),
    "floor": partial(_stepped, np.floor),
    "ceiling": partial(_stepped, np.ceil),
    "Mod": lambda x, y: x - y * _stepped(np.floor, x * _inverse(y)),
    "Heaviside": lambda x, at_zero: _cases(ONE, _below(0, ZERO, x), ZERO, _below(0, x, ZERO), at_zero, ONE),
    "Piecewise": _cases,
    "ITE": lambda truth, a, b: _cases(a, truth, b, ONE),
    "LessThan": partial(_below, 1),
    "StrictLessThan": partial(_below, 0),
    "GreaterThan": lambda a, b: _below(1, b, a),
    "StrictGreaterThan": lambda a, b: _below(0, b, a),
    "Equality": _equal,
    "Unequality": lambda a, b: 1 - _equal(a, b),
    "And": _fold(smaller),
    "Or": _fold(larger),
    "Not": lambda truth: 1 - truth,
    "BooleanTrue": lambda: ONE,
    "BooleanFalse": lambda: ZERO,
    "Pi": lambda: iv.PI,
    "Exp1": partial(iv.monotonic, "exp", ONE),
}


class Formulas:
    """Expressions as a function of lists of intervals or jets. Each distinct step is taken once, constants first."""

    def __init__(self, symbols: Sequence[sp.Symbol], expressions: Iterable[sp.Expr]) -> None:
        self._places: dict[Any, int] = {symbol: place for place, symbol in enumerate(symbols)}
        self._count = len(symbols)
        self._constants: list[Any] = [None] * self._count  # None where the value depends on the symbols
        self._steps: list[tuple[int, Callable[..., Any], tuple[int, ...]]] = []
        self._results = [self._place(expression) for expression in expressions]
        self._last_use = {operand: place for place, _, operands in self._steps for operand in operands}
        self._last_use |= dict.fromkeys(self._results, -1)

    def __call__(self, *arguments: Iterable[Any]) -> list[Any]:
        values = [value for argument in arguments for value in argument]
        if len(values) != self._count:
            raise ValueError(f"got {len(values)} values for {self._count} symbols.")
        values += self._constants[self._count :]
        for place, rule, operands in self._steps:
            values[place] = rule(*[values[operand] for operand in operands])
            for operand in operands:
                if self._last_use[operand] == place:
                    values[operand] = None
        return [values[place] for place in self._results]

    def _place(self, node: Any) -> int:
        if node not in self._places:
            if node.is_Mul and node.args[0] == -1:  # exactly, so that x - y is 0 where they are equal
                self._places[node] = self._step(operator.neg, self._joined(operator.mul, node.args[1:]))
            elif node.is_Add or node.is_Mul:
                self._places[node] = self._joined(operator.add if node.is_Add else operator.mul, node.args)
            else:
                rule, operands = _rule(node)
                self._places[node] = self._step(rule, *map(self._place, operands))
        return self._places[node]

    def _joined(self, rule: Callable[..., Any], parts: Iterable[Any]) -> int:
        """With the constants last, products that differ only in those share their steps."""
        return reduce(partial(self._step, rule), sorted(map(self._place, parts), key=self._is_constant))

    def _step(self, rule: Callable[..., Any], *operands: int) -> int:
        if (rule, operands) not in self._places:
            self._places[rule, operands] = place = len(self._constants)
            fixed = all(map(self._is_constant, operands))
            self._steps += [] if fixed else [(place, rule, operands)]
            self._constants.append(rule(*(self._constants[operand] for operand in operands)) if fixed else None)
        return self._places[rule, operands]

    def _is_constant(self, place: int) -> bool:
        return self._constants[place] is not None


def _rule(node: Any) -> tuple[Callable[..., Any], Sequence[Any]]:
    if node.is_Rational or node.is_Float:
        return partial(iv.number, Fraction(*map(int, sp.Rational(node).as_numer_denom()))), ()
    if node.is_Pow and node.exp.is_Rational and node.exp.q <= 2:
        return lambda x: _power(int(node.exp.p), x if node.exp.q == 1 else _sqrt(x)), [node.base]
    if node.is_Piecewise and len(node.args) == 2:  # a choice of the larger or the smaller does not jump
        (a, test), (b, otherwise) = node.args
        if otherwise is sp.true and isinstance(test, sp.Lt | sp.Le | sp.Gt | sp.Ge) and {a, b} == set(test.args):
            return larger if a == test.gts else smaller, (a, b)
    if (name := type(node).__name__) not in _RULES:
        raise ModelError(f"the checker has no rule for {name}; write the model another way.")
    return _RULES[name], [part for pair in node.args for part in pair] if name == "Piecewise" else node.args
