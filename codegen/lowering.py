"""SymPy to a CasADi expression graph, each distinct node once."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import casadi as ca
import sympy as sp

from feasym.codegen import formulas
from feasym.codegen.operations import CIRCULAR
from feasym.codegen.tree import ALIAS, LEAF, MATRIX, Node, Tree, flatten
from feasym.symbolic.errors import ModelError, shorten


def _fold(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(combine, values)


def _cases(*parts: Any) -> Any:
    result = ca.SX(math.nan)
    for value, condition in zip(parts[-2::-2], parts[::-2], strict=True):
        result = ca.if_else(condition, value, result)
    return result


SAME_NAME = (*CIRCULAR, *(f"a{name}" for name in CIRCULAR), "exp", "log", "erf", "sign", "floor")
_RULES: dict[str, Callable[..., Any]] = {
    **{name: getattr(ca, name) for name in SAME_NAME},
    ALIAS: lambda x: x,
    "Add": _fold(operator.add),
    "Mul": _fold(operator.mul),
    "Pow": operator.pow,
    "atan2": formulas.angle,
    "arg": lambda x: formulas.angle(ca.SX(0), x),
    "cot": lambda x: 1 / ca.tan(x),
    "sec": lambda x: 1 / ca.cos(x),
    "csc": lambda x: 1 / ca.sin(x),
    "coth": lambda x: 1 / ca.tanh(x),
    "sech": formulas.sech,
    "csch": lambda x: 1 / ca.sinh(x),
    "acot": lambda x: ca.atan(1 / x),
    "asec": lambda x: ca.acos(1 / x),
    "acsc": lambda x: ca.asin(1 / x),
    "acoth": lambda x: ca.atanh(1 / x),
    "asech": lambda x: ca.acosh(1 / x),
    "acsch": lambda x: ca.asinh(1 / x),
    "log1p": ca.log1p,
    "expm1": ca.expm1,
    "erfc": formulas.erfc,
    "Abs": ca.fabs,
    "ceiling": ca.ceil,
    "frac": lambda x: x - ca.floor(x),
    "Mod": formulas.modulo,
    "sinc": formulas.sinc,
    "Max": _fold(formulas.larger),
    "Min": _fold(formulas.smaller),
    "Heaviside": lambda x, at_zero=0.5: ca.if_else(x == 0, at_zero, ca.if_else(x > 0, 1, 1 + ca.sign(x))),
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "BooleanTrue": lambda: ca.SX(1),
    "BooleanFalse": lambda: ca.SX(0),
    "And": _fold(ca.logic_and),
    "Or": _fold(ca.logic_or),
    "Xor": _fold(operator.ne),
    "Not": ca.logic_not,
    "ITE": ca.if_else,
    "Piecewise": _cases,
    "MatAdd": _fold(operator.add),
    "MatMul": _fold(ca.mtimes),
    "MatPow": formulas.matrix_power,
    "Inverse": lambda matrix, exponent=-1: formulas.matrix_power(matrix, exponent),
    "MatrixSolve": formulas.solve,
    "Transpose": ca.transpose,
    "Trace": ca.trace,
    "Determinant": ca.det,
    "MatrixElement": lambda matrix, i, j: matrix[int(i), int(j)],
    "HoldMatrix": formulas.hold,
}
_PLATEAUS = ("Max", "Min", "Piecewise", "Heaviside", "sign", "floor", "ceiling")


def lower(expressions: Iterable[sp.Basic], bindings: Mapping[sp.Symbol, Any]) -> ca.SX:
    """The expressions as a dense column, with each symbol replaced by its binding."""
    tree = flatten(expressions, bindings)
    graphs = lower_nodes(tree, bindings)
    return ca.densify(ca.vertcat(ca.SX(0, 1), *(graphs[root] for root in tree.roots)))


def lower_nodes(tree: Tree, bindings: Mapping[sp.Symbol, Any]) -> list[Any]:
    """The graph of every node."""
    lowering = _Lowering(tree.nodes)
    for node in tree.nodes:
        lowering.append(node, bindings)
    return lowering.graphs


class _Lowering:
    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.graphs: list[Any] = []
        self.constant: set[int] = set()
        self.levels: set[int] = set()  # nodes that may be constant over a stretch
        self.scaled: dict[int, tuple[Any, Any]] = {}  # sums of exponentials, as `scaled_sum` gives them

    def append(self, node: Node, bindings: Mapping[sp.Symbol, Any]) -> None:
        kind, expression, children = node
        place = len(self.graphs)
        if kind in _PLATEAUS or not self.levels.isdisjoint(children):
            self.levels.add(place)
        if kind == LEAF:
            graph = bindings[expression]
        elif kind == MATRIX:
            graph = ca.reshape(ca.vertcat(*(self.graphs[child] for child in children)), *expression.shape[::-1]).T
        elif kind not in _RULES and not (expression.is_Number or expression.is_NumberSymbol):
            raise ModelError(f"there is no rule for {kind} in {shorten(expression)}; write it another way.")
        elif self.constant.issuperset(children) and expression.is_number and kind != "Mod":  # it has no evalf
            self.constant.add(place)
            graph = _number(expression)
        else:
            special = self._SPECIAL.get(kind)
            graph = special(self, node) if special else None
            graph = _RULES[kind](*(self.graphs[child] for child in children)) if graph is None else graph
        self.graphs.append(graph)

    def _sum(self, node: Node) -> Any:
        terms = [self._exponential(child) for child in node.children]
        if all(terms):
            self.scaled[len(self.graphs)] = formulas.scaled_sum([term for term in terms if term])
        numbers = [self.nodes[child].expression for child in node.children if child in self.constant]
        if len(numbers) < 2:
            return None
        # Numbers that cancel must do so before they are rounded.
        return sum((self.graphs[c] for c in node.children if c not in self.constant), _number(sp.Add(*numbers)))

    def _exponential(self, place: int) -> tuple[float, Any] | None:
        """(c, a) if the node is c exp(a) with a number c > 0."""
        kind, _, children = self.nodes[place]
        if place in self.constant:
            return (float(self.graphs[place]), ca.SX(0)) if float(self.graphs[place]) > 0 else None
        if kind == "exp":
            return 1.0, self.graphs[children[0]]
        if kind == "Mul" and len(children) == 2 and children[0] in self.constant:
            factor, rest = self._exponential(children[0]), self._exponential(children[1])
            return (factor[0] * rest[0], rest[1]) if factor and rest else None
        return None

    def _product(self, node: Node) -> Any:
        """Quotients are true divisions, and exponentials over sums of exponentials share one exponent."""
        above, below, exponents = [], [], []
        balanced = any(self._divides_by_sum(self.nodes[child]) for child in node.children)
        for child in node.children:
            factor = kind, expression, parts = self.nodes[child]
            if self._divides_by_sum(factor):
                top, total = self.scaled[parts[0]]
                exponents.append(self.graphs[parts[1]] * top)
                below.append(total ** -self.graphs[parts[1]])
            elif balanced and kind == "exp":
                exponents.append(self.graphs[parts[0]])
            elif kind == "Pow" and expression.exp is sp.S.NegativeOne and child not in self.constant:
                below.append(self.graphs[parts[0]])
            elif expression.is_Rational and abs(expression.p) == 1 and 2 < expression.q < 2**53:
                below.append(float(expression.p * expression.q))
            else:
                above.append(self.graphs[child])
        above += [ca.exp(_RULES["Add"](*exponents))] if exponents else []
        return functools.reduce(operator.truediv, below, _RULES["Mul"](*above or [ca.SX(1)]))

    def _divides_by_sum(self, node: Node) -> bool:
        if node.kind != "Pow" or node.children[0] not in self.scaled:
            return False
        return node.children[1] in self.constant and float(self.graphs[node.children[1]]) < 0

    def _power(self, node: Node) -> Any:
        base, exponent = (self.graphs[child] for child in node.children)
        if self._divides_by_sum(node):
            top, total = self.scaled[node.children[0]]
            return ca.exp(exponent * top) / total**-exponent
        if node.children[1] not in self.constant or float(exponent).is_integer():
            return None
        if float(exponent) == -0.5:
            return 1 / ca.sqrt(base)
        # A root's slope is infinite at 0. A base that rests there, or only touches it, would give 0 times that.
        if float(exponent) > 0 and (node.children[0] in self.levels or _is_sum_of_squares(node.expression.base)):
            return ca.if_else(base == 0, 0, ca.if_else(base == 0, 1, base) ** exponent)
        return None

    def _logarithm(self, node: Node) -> Any:
        inner = node.children[0]
        if len(node.children) == 2:
            return ca.log(self.graphs[inner]) / ca.log(self.graphs[node.children[1]])
        if inner not in self.scaled:
            return None
        first, *others = (self.nodes[child] for child in self.nodes[inner].children)
        if first.expression == 1 and [other.kind for other in others] == ["exp"]:
            return formulas.softplus(self.graphs[others[0].children[0]])
        top, total = self.scaled[inner]
        return top + ca.log(total)

    def _clipped(self, node: Node) -> Any:
        """asin, acos and acosh of a value that was clipped to ±1, where their slopes are infinite."""
        if node.children[0] not in self.levels:
            return None
        x, rule = self.graphs[node.children[0]], _RULES[node.kind]
        return ca.if_else(ca.fabs(x) == 1, rule(ca.sign(x)), rule(x))

    _SPECIAL: Mapping[str, Callable[[_Lowering, Node], Any]] = {
        "Add": _sum,
        "Mul": _product,
        "Pow": _power,
        "log": _logarithm,
        **dict.fromkeys(("asin", "acos", "acosh"), _clipped),
    }


def _is_sum_of_squares(expression: sp.Expr) -> bool:
    """With no constant term, so that it can reach zero."""
    if expression.as_coeff_Add()[0]:
        return False
    factors = (factor for term in sp.Add.make_args(expression) for factor in sp.Mul.make_args(term))
    return all(f.is_positive if f.is_Number else f.is_Pow and f.exp.is_even for f in factors)


def _number(expression: sp.Expr) -> Any:
    try:
        return ca.SX(float(expression if expression.is_Number else expression.evalf(25)))
    except TypeError:
        raise ModelError(f"{shorten(expression)} is not a real number; write it another way.") from None
