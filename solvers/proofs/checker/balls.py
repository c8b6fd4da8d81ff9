"""SymPy expressions in Arb's ball arithmetic, with gradients. A ball that is not finite may be undefined."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import sympy as sp
from flint import arb, arb_mat, fmpq

from feasym.symbolic.errors import ModelError

NAN: Any = arb("nan")
ZERO: Any = arb(0)
ONE: Any = arb(1)
_WIDE: Any = arb(1e-9)


class Jet:
    """Bounds on a value and on its gradient, a row."""

    __slots__ = ("gradient", "value")

    def __init__(self, value: Any, gradient: Any) -> None:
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


def ball(low: Any, high: Any) -> Any:
    return arb(low).union(arb(high))


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Jet) else x


def jets(box: Sequence[Any]) -> list[Jet]:
    return [Jet(side, arb_mat([[int(i == j) for j in range(len(box))]])) for i, side in enumerate(box)]


def partial_of(x: Any, index: int) -> Any:
    return NAN if not value_of(x).is_finite() else x.gradient[0, index] if isinstance(x, Jet) else ZERO


def verified(function: Callable[[Any], Any], box: Sequence[Any], test: Callable[[Any], bool]) -> bool:
    return any_verified(box, (function, test))


def any_verified(box: Sequence[Any], *claims: tuple[Callable[[Any], Any], Callable[[Any], bool]]) -> bool:
    """Whether for some (function, test), the test accepts bounds on the function over the box.

    Plain bounds go first, and then the mean-value form, which costs far more.
    """
    return any(test(function(box)) for function, test in claims) or any(
        test(_mean_value_form(function, box)) for function, test in claims
    )


def _mean_value_form(function: Callable[[Any], Any], box: Sequence[Any]) -> list[Any]:
    middle, bounds = [side.mid() for side in box], []
    for whole, form in zip(function(jets(box)), function(middle), strict=True):
        form = sum((partial_of(whole, j) * (side - middle[j]) for j, side in enumerate(box)), form)
        bounds.append(form.intersection(value_of(whole)) if form.is_finite() else value_of(whole))
    return bounds


def _chained(function: Callable[[Any], Any], derivative: Callable[[Any], Any], x: Any) -> Any:
    if not isinstance(x, Jet):
        return function(x) if x.is_finite() else NAN
    return Jet(function(x.value) if x.value.is_finite() else NAN, x.gradient * derivative(x.value))


def _monotonic(name: str, x: Any) -> Any:
    if not x.is_finite():
        return NAN
    return getattr(x.lower(), name)().union(getattr(x.upper(), name)())


def _raised(x: Any, power: Any) -> Any:
    """By the ends, since a ball's own powers are wide. `power` is a whole number or a ball."""
    if not (x > 0 or (isinstance(power, int) and (power >= 0 or x < 0))):
        return ball(0, x.upper() ** power) if x >= 0 and power > 0 else NAN
    ends = (x.lower() ** power).union(x.upper() ** power)
    return ends.union(ZERO) if not (x > 0 or x < 0) and power else ends


def _times(a: Any, b: Any) -> Any:
    """Two wide balls multiply by their ends, since their own product is up to half as wide again."""
    product = a * b
    if isinstance(product, Jet) or not (a.rad() > _WIDE and b.rad() > _WIDE and product.is_finite()):
        return product
    return (a.lower() * b).union(a.upper() * b)


def _power(power: Any, x: Any) -> Any:
    return _chained(lambda v: _raised(v, power), lambda v: power * _raised(v, power - 1), x)


def _root(power: Any, x: Any) -> Any:
    """A positive power of what is never negative, though its ball may reach a little below 0."""

    def raised(v: Any) -> Any:
        return _raised(v, power) if v > 0 else ball(0, v.abs_upper() ** power)

    return _chained(raised, lambda v: power * _raised(v, power - 1), x)


def _never_negative(node: Any) -> bool:
    if node.is_Add or node.is_Mul or isinstance(node, sp.Max):
        return (any if isinstance(node, sp.Max) else all)(map(_never_negative, node.args))
    return bool(isinstance(node, sp.Abs) or (node.is_Pow and node.exp.is_even) or (node.is_Number and node >= 0))


def _either(a: Any, b: Any, value: Any) -> Any:
    """What is `a` in some of the box and `b` in the rest."""
    if not (value_of(a).is_finite() and value_of(b).is_finite()):
        return NAN
    if (jet := a if isinstance(a, Jet) else b if isinstance(b, Jet) else None) is None:
        return value
    partials = [partial_of(a, j).union(partial_of(b, j)) for j in range(jet.gradient.ncols())]
    return Jet(value, arb_mat([partials]))


def larger(a: Any, b: Any) -> Any:
    p, q = value_of(a), value_of(b)
    if p.is_finite() and q.is_finite() and (p > q or q > p):
        return a if p > q else b
    return _either(a, b, ball(p.lower().max(q.lower()), p.upper().max(q.upper())))


def smaller(a: Any, b: Any) -> Any:
    return -larger(-a, -b)


def _stepped(name: str, x: Any) -> Any:
    return _chained(partial(_monotonic, name), lambda v: ZERO if _monotonic(name, v).is_exact() else NAN, x)


def _positive(x: Any) -> Any:
    """1 where x > 0 and 0 where x < 0."""
    return (_stepped("sgn", x) + ONE) * arb(0.5)


def _cases(*parts: Any) -> Any:
    result = NAN
    for value, truth in zip(parts[-2::-2], parts[::-2], strict=True):
        if not value_of(truth).is_finite():
            result = NAN
        elif value_of(truth) > 0.75:
            result = value
        elif not value_of(truth) < 0.25:
            result = _either(value, result, value_of(value).union(value_of(result)))
            if isinstance(jet := result + truth, Jet):  # it may jump
                result = Jet(value_of(result), jet.gradient * NAN)
    return result


def _angle(y: Any, x: Any) -> Any:
    if value_of(x) > 0:
        return _RULES["atan"](y * _power(-1, x))
    return _stepped("sgn", y) * (arb.pi() / 2) - _RULES["atan"](x * _power(-1, y))


def _fold(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: reduce(combine, values)


_DERIVATIVES: dict[str, Callable[[Any], Any]] = {
    "exp": partial(_monotonic, "exp"),
    "log": lambda x: _raised(x, -1),
    "sinh": lambda x: x.cosh(),
    "tanh": lambda x: 1 - _raised(_monotonic("tanh", x), 2),
    "atan": lambda x: _raised(1 + _raised(x, 2), -1),
    "asin": lambda x: (1 - _raised(x, 2)).rsqrt(),
    "acos": lambda x: -(1 - _raised(x, 2)).rsqrt(),
    "asinh": lambda x: (1 + _raised(x, 2)).rsqrt(),
    "acosh": lambda x: (_raised(x, 2) - 1).rsqrt(),
    "atanh": lambda x: _raised(1 - _raised(x, 2), -1),
    "erf": lambda x: 2 / arb.pi().sqrt() * (-_raised(x, 2)).exp(),
}
# A truth is 1 or 0. A ball that holds 1/2 is undecided, so a tie takes both branches.
_RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(_chained, partial(_monotonic, name), derivative) for name, derivative in _DERIVATIVES.items()},
    "sin": partial(_chained, arb.sin, arb.cos),
    "cos": partial(_chained, arb.cos, lambda x: -x.sin()),
    "tan": partial(_chained, arb.tan, lambda x: 1 + _raised(x.tan(), 2)),
    "cosh": partial(_chained, arb.cosh, arb.sinh),
    "atan2": _angle,
    "Pow": lambda x, power: _RULES["exp"](power * _RULES["log"](x)),
    "Max": _fold(larger),
    "Min": _fold(smaller),
    "Abs": lambda x: larger(x, -x),
    "sign": partial(_stepped, "sgn"),
    "floor": partial(_stepped, "floor"),
    "ceiling": partial(_stepped, "ceil"),
    "Mod": lambda x, y: x - y * _stepped("floor", x * _power(-1, y)),
    "Heaviside": lambda x, at_zero: _cases(ONE, _positive(x), ZERO, _positive(-x), at_zero, ONE),
    "Piecewise": _cases,
    **dict.fromkeys(("LessThan", "StrictLessThan"), lambda a, b: _positive(b - a)),
    **dict.fromkeys(("GreaterThan", "StrictGreaterThan"), lambda a, b: _positive(a - b)),
    "And": _fold(smaller),
    "Or": _fold(larger),
    "Not": lambda truth: ONE - truth,
    "BooleanTrue": lambda: ONE,
    "BooleanFalse": lambda: ZERO,
    "Pi": arb.pi,
    "Exp1": arb.const_e,
}


class Formulas:
    """Expressions as a function of a list of balls or jets. Each distinct step is taken once, and constants ahead."""

    def __init__(self, symbols: Sequence[sp.Symbol], expressions: Iterable[sp.Expr]) -> None:
        self._places: dict[Any, int] = {symbol: place for place, symbol in enumerate(symbols)}
        self._count = len(symbols)
        self._constants: list[Any] = [None] * self._count  # None where the value depends on the symbols
        self._steps: list[tuple[int, Callable[..., Any], Callable[[Any], Any], bool]] = []
        self._results = [self._place(expression) for expression in expressions]

    def __call__(self, *arguments: Iterable[Any]) -> list[Any]:
        values = [value for argument in arguments for value in argument]
        if len(values) != self._count:
            raise ValueError(f"got {len(values)} values for {self._count} symbols.")
        values += self._constants[self._count :]
        for place, rule, operands, single in self._steps:
            values[place] = rule(operands(values)) if single else rule(*operands(values))
        return [values[place] for place in self._results]

    def _place(self, node: Any) -> int:
        if node not in self._places:
            if node.is_Add or node.is_Mul:
                # With the constants last, products that differ only in those share their steps.
                parts = sorted(map(self._place, node.args), key=self._is_constant)
                self._places[node] = reduce(partial(self._joined, node.is_Add), parts)
            else:
                rule, operands = _rule(node)
                self._places[node] = self._step(rule, *map(self._place, operands))
        return self._places[node]

    def _joined(self, adding: bool, a: int, b: int) -> int:
        rule = operator.add if adding else operator.mul if self._is_constant(b) else _times
        if (rule, a, b) not in self._places:
            self._places[rule, a, b] = self._step(rule, a, b)
        return self._places[rule, a, b]

    def _step(self, rule: Callable[..., Any], *operands: int) -> int:
        fixed = all(map(self._is_constant, operands))
        if not fixed:
            self._steps.append((len(self._constants), rule, operator.itemgetter(*operands), len(operands) == 1))
        self._constants.append(rule(*(self._constants[place] for place in operands)) if fixed else None)
        return len(self._constants) - 1

    def _is_constant(self, place: int) -> bool:
        return self._constants[place] is not None


def _rule(node: Any) -> tuple[Callable[..., Any], Sequence[Any]]:
    if node.is_Rational or node.is_Float:
        number = arb(fmpq(*map(int, sp.Rational(node).as_numer_denom())))
        return lambda: number, ()
    if node.is_Pow and node.exp.is_Rational:
        if not node.exp.is_Integer and node.exp > 0 and _never_negative(node.base):
            return partial(_root, _rule(node.exp)[0]()), [node.base]
        return partial(_power, int(node.exp) if node.exp.is_Integer else _rule(node.exp)[0]()), [node.base]
    if (name := type(node).__name__) not in _RULES:
        raise ModelError(f"the checker has no rule for {name}; write the model another way.")
    return _RULES[name], [part for pair in node.args for part in pair] if name == "Piecewise" else node.args
