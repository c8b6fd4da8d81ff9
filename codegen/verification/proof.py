"""Exact proof that a program computes its expressions, where both reduce to the same ratio of polynomials.

Each function of each distinct argument is one more indeterminate. A constant of the program is read as the number
in the expressions that it is the nearest float to. What cannot be shown within a budget of work is left unproved.
"""

import functools
from collections import Counter, defaultdict
from contextlib import suppress
from fractions import Fraction
from typing import Any

from feasym.codegen.lowering import SAME_NAME
from feasym.codegen.operations import OPERATIONS
from feasym.codegen.program import CONSTANT, INPUT, Program
from feasym.codegen.specification import Specification
from feasym.codegen.tree import ALIAS, LEAF, Node

# A monomial is an integer that holds each indeterminate's exponent in a field of bits, so products are sums.
Polynomial = dict[int, Fraction]
Ratio = tuple[Polynomial, Polynomial]
_FIELD = 64
_HIGHEST_POWER = 64
_BUDGET = 20_000
_ONE: Polynomial = {0: Fraction(1)}
_FUNCTIONS = {name: name for name in (*SAME_NAME, "log1p", "expm1")} | {"Abs": "fabs", "ceiling": "ceil"}


class _Unproved(Exception):
    pass


def proved(specification: Specification, program: Program) -> list[bool]:
    """For each output, whether `program` is shown to equal it wherever both are defined."""
    algebra, tree = _Algebra(), specification.tree
    columns = {symbol: column for column, symbol in enumerate(specification.symbols)}
    meant: list[Any] = []
    for node in tree.nodes:
        leaf = node.kind == LEAF
        meant.append(algebra.atom(columns[node.expression]) if leaf else algebra.attempt(algebra.node, node, meant))
    made: list[Any] = []
    for code, operands, value in program.instructions:
        if code == INPUT:
            made.append(algebra.atom(sum(program.sizes[: value[0]]) + value[1]))
        elif code == CONSTANT:
            made.append(algebra.attempt(algebra.literal, value))
        else:
            made.append(algebra.attempt(algebra.operation, OPERATIONS[code].name, [made[o] for o in operands]))
    pairs = zip(tree.roots, program.results, strict=True)
    return [bool(algebra.attempt(algebra.equal, meant[root], made[result])) for root, result in pairs]


class _Algebra:
    def __init__(self) -> None:
        self._work = 0
        self._atoms: dict[object, list[tuple[tuple[Ratio, ...], Ratio]]] = defaultdict(list)
        self._count = 0
        self._literals: dict[float, Ratio] = {}

    def attempt(self, step: Any, *arguments: Any) -> Any:
        with suppress(_Unproved, OverflowError, ValueError):
            return step(*arguments)
        return None

    def atom(self, name: object, *arguments: Ratio) -> Ratio:
        for known, atom in self._atoms[name]:
            if len(known) == len(arguments) and all(map(self.equal, known, arguments, strict=True)):
                return atom
        self._count += 1
        self._atoms[name].append((arguments, ({1 << _FIELD * (self._count - 1): Fraction(1)}, _ONE)))
        return self._atoms[name][-1][1]

    def literal(self, value: float) -> Ratio:
        if -value in self._literals and value not in self._literals:
            return self._multiply(_number(-1), self._literals[-value])
        return self._literals.get(value) or _number(value)

    def node(self, node: Node, done: list[Any]) -> Ratio:
        kind, expression, children = node
        parts = _known([done[child] for child in children])
        if expression.is_Number:
            value = _number(Fraction(expression.p, expression.q) if expression.is_Rational else float(expression))
            self._literals.setdefault(float(expression), value)
            return value
        if expression.is_NumberSymbol:
            return self._literals.setdefault(float(expression), self.atom(kind))
        if kind in ("Add", "Mul", ALIAS):
            return functools.reduce(self._add if kind == "Add" else self._multiply, parts)
        if kind == "Pow" and expression.exp.is_Integer and abs(expression.exp) <= _HIGHEST_POWER:
            power = functools.reduce(self._multiply, parts[:1] * abs(int(expression.exp)), _number(1))
            return power if expression.exp > 0 else _inverse(power)
        if kind == "Pow" and expression.exp.is_Number and abs(float(expression.exp)) == 0.5:
            root = self.atom("sqrt", parts[0])
            return root if expression.exp > 0 else _inverse(root)
        if kind == "Pow" or kind in _FUNCTIONS:
            return self.atom(_FUNCTIONS.get(kind, "pow"), *parts)
        raise _Unproved

    def operation(self, name: str, operands: list[Any]) -> Ratio:
        a, b = _known(operands)[0], operands[-1]
        if name in ("add", "twice", "sub"):
            return self._add(a, self._multiply(_number(-1), b) if name == "sub" else b)
        if name in ("mul", "sq", "div", "neg"):
            return self._multiply(a, _number(-1) if name == "neg" else _inverse(b) if name == "div" else b)
        return _inverse(a) if name == "inv" else self.atom(name, *operands)

    def equal(self, a: Any, b: Any) -> bool:
        _known([a, b])
        return a[0] == b[0] if a[1] == b[1] else self._product(a[0], b[1]) == self._product(b[0], a[1])

    def _add(self, a: Ratio, b: Ratio) -> Ratio:
        if a[1] != b[1]:
            a, b = (self._product(a[0], b[1]), self._product(a[1], b[1])), (self._product(b[0], a[1]), _ONE)
        self._spend(len(b[0]) + len(a[0]) // 16)
        total = dict(a[0])
        for monomial, coefficient in b[0].items():
            total[monomial] = total.get(monomial, 0) + coefficient
            if not total[monomial]:
                del total[monomial]
        return total, a[1]

    def _multiply(self, a: Ratio, b: Ratio) -> Ratio:
        return self._product(a[0], b[0]), self._product(a[1], b[1])

    def _product(self, a: Polynomial, b: Polynomial) -> Polynomial:
        if a is _ONE or b is _ONE:
            return b if a is _ONE else a
        self._spend(len(a) * len(b))
        total: Any = Counter()
        for m, c in a.items():
            for n, d in b.items():
                total[m + n] += c * d
        carries = ((1 << _FIELD * self._count) - 1) // ((1 << _FIELD) - 1) << _FIELD - 1
        if any(m & carries or c.numerator.bit_length() + c.denominator.bit_length() > 10_000 for m, c in total.items()):
            raise _Unproved
        return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}

    def _spend(self, work: int) -> None:
        if self._work + work > _BUDGET:
            raise _Unproved
        self._work += work


def _number(value: float | Fraction) -> Ratio:
    return {0: Fraction(value)} if value else {}, _ONE


def _inverse(ratio: Ratio) -> Ratio:
    if not ratio[0]:
        raise _Unproved
    return ratio[1], ratio[0]


def _known(parts: list[Any]) -> list[Ratio]:
    if None in parts:
        raise _Unproved
    return parts
