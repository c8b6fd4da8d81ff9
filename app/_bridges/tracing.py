"""A Python function as SymPy, found by running it on symbols down each of its branches."""

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from feasym.symbolic.algebra import exact

MOST_BRANCHES = 64
_FUNCTIONS = {
    **{name: getattr(sp, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "sqrt")},
    **{f"arc{name}": getattr(sp, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "fabs": sp.Abs,
    "hypot": lambda a, b: sp.sqrt(a**2 + b**2),
    "log10": lambda a: sp.log(a, 10),
    "log1p": lambda a: sp.log(1 + a),
    "expm1": lambda a: sp.exp(a) - 1,
    "conjugate": lambda a: a,
    "radians": lambda a: a * sp.pi / 180,
    "deg2rad": lambda a: a * sp.pi / 180,
}
_SIGNS = {sp.Lt: {-1}, sp.Le: {-1, 0}, sp.Eq: {0}, sp.Ne: {-1, 1}, sp.Ge: {0, 1}, sp.Gt: {1}}


class UntraceableError(TypeError):
    """The function does something that symbols cannot follow."""


class _Path:
    """One run. The first comparisons come out as `answers` says, and later ones are true."""

    def __init__(self, answers: list[bool]) -> None:
        self.answers = answers
        self.conditions: list[Any] = []
        self._signs: dict[sp.Expr, set[int]] = {}

    def decide(self, relation: Any, left: sp.Expr, right: sp.Expr) -> bool:
        if right.is_infinite:  # as in a clip on one side; every variable is finite
            left = sp.S.Zero
        condition = relation(left, right)
        if condition in (sp.true, sp.false):
            return bool(condition)
        # What earlier answers imply is no new branch.
        possible = self._signs.setdefault(left - right, {-1, 0, 1})
        if possible <= _SIGNS[relation] or not possible & _SIGNS[relation]:
            return possible <= _SIGNS[relation]
        if len(self.conditions) == MOST_BRANCHES:
            raise UntraceableError("it loops on a condition")
        answer = self.answers[len(self.conditions)] if len(self.conditions) < len(self.answers) else True
        self.conditions.append(condition)
        self._signs[left - right] = possible & _SIGNS[relation] if answer else possible - _SIGNS[relation]
        return answer


def _arithmetic(operation: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: _Traced, *others: Any) -> Any:
        if not all(isinstance(other, _Traced | numbers.Real | np.bool_) for other in others):
            return NotImplemented
        values = [self.value, *map(_expression, others)]
        return _Traced(operation(*(values[::-1] if reflected else values)), self.path)

    return method


def _comparison(relation: Any) -> Any:
    def method(self: _Traced, other: Any) -> Any:
        if not isinstance(other, _Traced | numbers.Real):
            return NotImplemented
        return self.path.decide(relation, self.value, _expression(other))

    return method


class _Traced:
    """A number that remembers its formula. On arrays of objects, NumPy's `sin` calls each one's `.sin()`."""

    def __init__(self, value: sp.Expr, path: _Path) -> None:
        self.value, self.path = value, path

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)
    __mod__ = _arithmetic(lambda a, b: a - b * sp.floor(a / b))
    __floor__, __ceil__ = _arithmetic(sp.floor), _arithmetic(sp.ceiling)
    __neg__, __pos__, __abs__ = _arithmetic(operator.neg), _arithmetic(operator.pos), _arithmetic(sp.Abs)
    __lt__, __le__, __eq__, __ne__, __ge__, __gt__ = map(_comparison, _SIGNS)

    def __getattr__(self, name: str) -> Any:
        if name not in _FUNCTIONS:
            raise AttributeError(name)
        return lambda *others: _arithmetic(_FUNCTIONS[name])(self, *others)

    def __bool__(self) -> bool:
        return self.path.decide(sp.Ne, self.value, sp.S.Zero)

    def __float__(self) -> float:
        raise UntraceableError("it turns a variable into a float")


def _expression(value: Any) -> sp.Expr:
    return value.value if isinstance(value, _Traced) else exact(float(value))


def trace(run: Callable[[Callable[[sp.Expr], Any]], Any]) -> list[sp.Expr]:
    """The values that `run(number)` returns, where `number` makes a symbol fit for the function's arithmetic."""
    runs = 0

    def explore(answers: list[bool]) -> list[sp.Expr]:
        nonlocal runs
        if (runs := runs + 1) > MOST_BRANCHES:
            raise UntraceableError(f"it has more than {MOST_BRANCHES} branches")
        path = _Path(answers)
        values = [_expression(value) for value in np.ravel(run(lambda symbol: _Traced(symbol, path)))]
        for depth in reversed(range(len(answers), len(path.conditions))):
            others = explore([*answers, *[True] * (depth - len(answers)), False])
            values = [_either(path.conditions[depth], *pair) for pair in zip(values, others, strict=True)]
        return values

    return explore([])


def _either(condition: Any, first: sp.Expr, second: sp.Expr) -> sp.Expr:
    return first if first == second else sp.Piecewise((first, condition), (second, True), evaluate=False)
