"""The expressions in mpmath, by their textbook definitions. It shares no formula with the lowering.

None stands for a value that is not defined as a real number.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import sympy as sp

from feasym.codegen.tree import ALIAS, LEAF, MATRIX, Node, Tree

COMPARISONS = ("StrictLessThan", "LessThan", "StrictGreaterThan", "GreaterThan", "Equality", "Unequality")
SIGNED = ("Abs", "sign", "Heaviside")
_STEPS = ("floor", "ceiling", "frac")
_SIDES = (*COMPARISONS, *SIGNED, *_STEPS, "Mod", "Max", "Min")
_ON_MATRICES = (MATRIX, "MatAdd", "MatMul", "MatPow", "Inverse", "MatrixSolve", "Transpose", "HoldMatrix")
_TAKES_ANY_SIZE = ("Add", "Mul", "Pow", "log", ALIAS, "Abs", "Max", "Min", "atan", "Piecewise", *COMPARISONS)
_LARGEST_BITS = 1100  # sin or exp of a number far beyond the floats would never end


@functools.cache
def _context(bits: int) -> Any:
    context = mpmath.MPContext()
    context.prec = bits
    return context


def _rules(mp: Any) -> dict[str, Callable[..., Any]]:
    def fold(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        return lambda *values: functools.reduce(combine, values)

    def hold(a: Any, dt: Any, _: Any) -> Any:
        n = a.rows
        block = mp.zeros(2 * n)
        block[:n, :n], block[:n, n:] = a * dt, mp.eye(n) * dt
        return mp.expm(block)[:n, n:]

    orders = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
    return {
        **dict(zip(COMPARISONS, orders, strict=True)),
        **dict.fromkeys(("Add", "MatAdd"), fold(operator.add)),
        **dict.fromkeys(("Mul", "MatMul"), fold(operator.mul)),
        ALIAS: lambda x: x,
        "Pow": lambda x, y: x**y if mp.mag(y) < _LARGEST_BITS else None,
        "atan2": lambda y, x: mp.atan2(y, x) if x or y else None,
        "Abs": abs,
        "ceiling": mp.ceil,
        "Mod": lambda x, y: x - y * mp.floor(x / y),
        "Max": max,
        "Min": min,
        "Heaviside": lambda x, at_zero=0.5: mp.mpf(at_zero if x == 0 else int(x > 0)),
        "BooleanTrue": lambda: True,
        "BooleanFalse": lambda: False,
        "And": lambda *truths: False if False in truths else None if None in truths else True,
        "Or": lambda *truths: True if True in truths else None if None in truths else False,
        "Xor": lambda *truths: sum(truths) % 2 == 1,
        "Not": operator.not_,
        "ITE": lambda test, yes, no: None if test is None else yes if test else no,
        "Piecewise": lambda *parts: None if (case := _case(parts)) is None else parts[2 * case],
        "MatPow": lambda a, n: a ** int(n),
        "Inverse": lambda a, n=-1: a ** int(n),
        "MatrixSolve": lambda a, b: a**-1 * b,
        "Transpose": lambda a: a.T,
        "Trace": lambda a: mp.fsum(a[i, i] for i in range(a.rows)),
        "Determinant": mp.det,
        "MatrixElement": lambda a, i, j: a[int(i), int(j)],
        "HoldMatrix": hold,
    }


def _case(parts: Sequence[Any]) -> int | None:
    for case, condition in enumerate(parts[1::2]):
        if condition is None or condition:
            return None if condition is None else case
    return None


def branch(node: Node, values: Sequence[Any]) -> int | None:
    """Which case of a Piecewise holds, which argument of Min or Max wins, or the sign (0, 1, 2) of an argument."""
    parts = [values[child] for child in node.children]
    if node.kind == "Piecewise":
        return _case(parts)
    if None in parts:
        return None
    if node.kind in SIGNED:
        return 1 + (parts[0] > 0) - (parts[0] < 0)
    return parts.index((max if node.kind == "Max" else min)(parts))


class Reference:
    def __init__(self, tree: Tree, symbols: Sequence[sp.Basic], bits: int) -> None:
        self._nodes, self._roots, self._mp = tree.nodes, tree.roots, _context(bits)
        rules, columns = _rules(self._mp), {symbol: column for column, symbol in enumerate(symbols)}
        self._rules = [self._rule(node, rules) for node in tree.nodes]
        self._leaves = {columns[node.expression]: p for p, node in enumerate(tree.nodes) if node.kind == LEAF}
        self._needs: list[int] = []  # the symbols under each node, as bits
        for node in tree.nodes:
            own = 1 << columns[node.expression] if node.kind == LEAF else 0
            self._needs.append(functools.reduce(operator.or_, (self._needs[child] for child in node.children), own))
        self._affected: dict[int, list[int]] = {}
        self._constants: list[Any] = [None] * len(tree.nodes)
        self._update(self._constants, [place for place, needs in enumerate(self._needs) if not needs])

    def cost(self, orders: Sequence[Sequence[int]]) -> int:
        """About how many operations a point takes."""
        weights = [len(node.children) * (1 if node.kind in ("Add", "Mul") else 4) for node in self._nodes]
        for place, node in enumerate(self._nodes):
            if node.kind in _ON_MATRICES:
                weights[place] += max(node.expression.shape) ** 3 * (150 if node.kind == "HoldMatrix" else 2)
        moves = [-1, *(1 << column for column in (orders[0] if orders else ()))]
        return sum(weights[p] for move in moves for p in self._below(move)) * (len(orders[-1]) if orders[1:] else 1) + 1

    def values(self, point: Sequence[float]) -> list[Any]:
        """The value of every node."""
        values = list(self._constants)
        for column, place in self._leaves.items():
            values[place] = self._mp.mpf(point[column])
        self._update(values, self._below(-1))
        return values

    def entries(self, values: list[Any], orders: Sequence[Sequence[int]], step: float) -> list[float]:
        """The outputs, or their differences along one symbol of each order, with this relative step.

        An entry is NaN where it is not defined, or where a step crosses from one branch to another.
        """
        steps = {column: step * (abs(values[place]) or self._mp.one) for column, place in self._leaves.items()}

        @functools.cache
        def moved(columns: tuple[int, ...]) -> list[Any]:
            new = list(values)
            for column in columns:
                new[self._leaves[column]] += steps[column]
            self._update(new, self._below(sum(1 << column for column in set(columns))), values)
            return [new[root] for root in self._roots]

        @functools.cache
        def difference(along: tuple[int, ...], at: tuple[int, ...]) -> list[Any]:
            if not along:
                return moved(at)
            if not all(column in steps for column in along):
                return [None if value is None else 0 for value in moved(())]
            *rest, last = along
            pairs = zip(difference(tuple(rest), tuple(sorted((*at, last)))), difference(tuple(rest), at), strict=True)
            return [None if a is None or b is None else 0 if a is b else (a - b) / steps[last] for a, b in pairs]

        columns = [difference(tuple(sorted(along)), ()) for along in itertools.product(*orders)]
        return [math.nan if value is None else float(value) for row in zip(*columns, strict=True) for value in row]

    def _below(self, symbols: int) -> list[int]:
        """The inner nodes that depend on any of these symbols."""
        if symbols not in self._affected:
            found = (place for place, needs in enumerate(self._needs) if needs & symbols)
            self._affected[symbols] = [place for place in found if self._nodes[place].kind != LEAF]
        return self._affected[symbols]

    def _update(self, values: list[Any], places: list[int], before: list[Any] | None = None) -> None:
        nodes, rules = self._nodes, self._rules
        for place in places:
            kind, _, children = nodes[place]
            parts = [values[child] for child in children]
            try:
                values[place] = rules[place](*parts)
                if (
                    before
                    and kind in _SIDES
                    and self._side(kind, parts) != self._side(kind, [before[c] for c in children])
                ):
                    values[place] = None
            except ArithmeticError, TypeError, ValueError:  # a pole, or an operand that is None
                values[place] = None

    def _side(self, kind: str, parts: list[Any]) -> Any:
        """What stays the same while a function keeps to one smooth piece."""
        if kind in ("Max", "Min"):
            best = (max if kind == "Max" else min)(parts)
            return [part == best for part in parts]
        if kind in _STEPS or kind == "Mod":
            ratio = parts[0] / parts[1] if kind == "Mod" else parts[0]
            return self._mp.floor(ratio), self._mp.ceil(ratio)
        return self._mp.sign(parts[0] - parts[1] if kind in COMPARISONS else parts[0])

    def _rule(self, node: Node, rules: dict[str, Callable[..., Any]]) -> Any:
        mp, (kind, expression, _) = self._mp, node
        if kind in ("Add", "Mul", "Piecewise", "And", "Or", "ITE", ALIAS, LEAF):
            return rules.get(kind)
        if expression.is_Number or expression.is_NumberSymbol:
            number = mp.mpf(float(expression) if expression.is_Float else mp.convert(expression._to_mpmath(mp.prec)))
            return lambda: None if mp.isnan(number) else number
        rule: Callable[..., Any]
        if kind == MATRIX:
            width = expression.shape[1]
            rule = lambda *flat: mp.matrix([flat[i : i + width] for i in range(0, len(flat), width)])  # noqa: E731
        else:
            rule = rules.get(kind) or getattr(mp, kind)
        real, bounded = mp.mpf, kind not in _TAKES_ANY_SIZE

        def checked(*parts: Any) -> Any:
            if any(part is None or (bounded and type(part) is real and mp.mag(part) > _LARGEST_BITS) for part in parts):
                return None
            value = rule(*parts)
            return None if type(value) is mp.mpc or (type(value) is real and not mp.isfinite(value)) else value

        return checked
