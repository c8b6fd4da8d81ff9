"""SymPy expressions as a list of their distinct nodes, children first."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import sympy as sp
from sympy.core.function import AppliedUndef

from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError, shorten

LEAF, ALIAS, MATRIX = "leaf", "alias", "matrix"


class Node(NamedTuple):
    """`kind` is LEAF for a bound symbol, ALIAS for another name of the only child, MATRIX, or a SymPy class's name."""

    kind: str
    expression: sp.Basic
    children: tuple[int, ...]


class Tree(NamedTuple):
    nodes: list[Node]
    roots: list[int]


def flatten(
    expressions: Iterable[sp.Basic],
    leaves: Collection[sp.Basic],
    definitions: Mapping[sp.Symbol, sp.Basic] | None = None,
) -> Tree:
    """`leaves` may hold q(t) and its derivatives. A Piecewise's children are value, condition, value, condition..."""
    expressions = list(expressions)
    nodes: list[Node] = []
    places: dict[sp.Basic, int] = {}
    opened: dict[sp.Basic, tuple[str, tuple[sp.Basic, ...]]] = {}
    pending = expressions[::-1]
    while pending:
        top = pending[-1]
        if top in places:
            pending.pop()
        elif top in opened:
            kind, children = opened.pop(top)
            places[top] = len(nodes)
            nodes.append(Node(kind, top, tuple(places[child] for child in children)))
        else:
            opened[top] = (LEAF, ()) if top in leaves else _open(top, leaves, definitions or {})
            pending += opened[top][1][::-1]
    return Tree(nodes, [places[expression] for expression in expressions])


def unsupplied(symbol: sp.Basic, leaves: Iterable[sp.Basic]) -> ModelError:
    if any(str(leaf) == str(symbol) for leaf in leaves):
        return ModelError(f'two different symbols have the name "{symbol}"; declare it once and use it everywhere.')
    return ModelError(f'the expression uses "{shorten(symbol)}", and no argument supplies it; add it to the arguments.')


def _open(
    node: sp.Basic, leaves: Collection[sp.Basic], definitions: Mapping[sp.Symbol, sp.Basic]
) -> tuple[str, tuple[sp.Basic, ...]]:
    if node.is_Add or node.is_Mul or node.is_Pow:
        return type(node).__name__, node.args
    if node in definitions:
        return ALIAS, (definitions[node],)
    if isinstance(node, sp.Symbol | AppliedUndef | sp.Indexed | sp.MatrixSymbol):
        raise unsupplied(node, leaves)
    if isinstance(node, sp.re | sp.conjugate | sp.UnevaluatedExpr):
        return ALIAS, node.args
    if isinstance(node, sp.im | sp.DiracDelta):  # symbols are real, and a step's slope counts as zero
        return ALIAS, (sp.S.Zero,)
    if isinstance(node, sp.Piecewise):
        return "Piecewise", tuple(part for case in node.args for part in case.args)
    if isinstance(node, sp.MatrixBase | sp.Identity | sp.ZeroMatrix):
        return MATRIX, tuple(node[i, j] for i in range(node.rows) for j in range(node.cols))
    if isinstance(node, sp.Derivative | sp.Subs | sp.Sum | sp.Product):
        return ALIAS, (_carried_out(node, leaves),)
    return type(node).__name__, node.args


def _carried_out(node: sp.Basic, leaves: Collection[sp.Basic]) -> sp.Basic:
    real = {symbol: sp.Dummy(symbol.name, real=True) for symbol in symbols_in(node)}
    done = node.xreplace(real).doit().xreplace({new: old for old, new in real.items()})
    if not done.has(node):
        return done
    if isinstance(node, sp.Derivative) and isinstance(node.expr, AppliedUndef):
        raise unsupplied(node, leaves)
    raise ModelError(f"there is no rule for {type(node).__name__} in {shorten(node)}; write it another way.")
