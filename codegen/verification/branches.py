"""How many compared points went through each branch of the expressions."""

from typing import Any

import sympy as sp

from feasym.codegen.tree import Node, Tree
from feasym.codegen.verification.reference import SIGNED, branch
from feasym.codegen.verification.report import Count
from feasym.symbolic.errors import shorten

_BRANCHING = ("Piecewise", "Max", "Min", *SIGNED)
_LARGEST_PRINTED = 40


class Branches:
    """A point counts for a branch when it takes it on the way to some output."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._places = [place for place, node in enumerate(tree.nodes) if node.kind in _BRANCHING]
        self._visits: list[dict[tuple[int, int | None], int]] = []

    def visit(self, values: list[Any]) -> None:
        """Note the next point, from the value of every node."""
        nodes = self._tree.nodes
        feeds = [0] * len(nodes)  # the outputs that each node reaches, as bits
        for output, root in enumerate(self._tree.roots):
            feeds[root] |= 1 << output
        taken = {place: branch(nodes[place], values) for place in self._places}
        for place in reversed(range(min(self._places, default=len(nodes)), len(nodes))):
            kind, _, children = nodes[place]
            if kind == "Piecewise" and (case := taken[place]) is not None:
                children = (children[2 * case], *children[1 : 2 * case + 2 : 2])
            for child in children:
                feeds[child] |= feeds[place]
        self._visits.append({(place, case): feeds[place] for place, case in taken.items() if feeds[place]})

    def counts(self, marked: Any) -> tuple[Count, ...]:
        """`marked` has a row a point, and says for each output whether it was compared."""
        if not self._places:
            return ()
        bits = [sum(1 << output for output, mark in enumerate(row) if mark) for row in marked]
        sizes: list[int] = []
        for node in self._tree.nodes:
            sizes.append(min(_LARGEST_PRINTED, 1 + sum(sizes[child] for child in node.children)))
        found = []
        for number, place in enumerate(self._places, 1):
            node = self._tree.nodes[place]
            title = shorten(node.expression) if sizes[place] < _LARGEST_PRINTED else f"{node.kind} number {number}"
            for case, name in enumerate(_cases(node)):
                visits = zip(self._visits, bits, strict=True)
                hits = [bool(visit[place, case] & mask) for visit, mask in visits if (place, case) in visit]
                found.append(Count(f"{title}, {name}", sum(hits), len(hits) - sum(hits)))
        return tuple(found)


def _cases(node: Node) -> list[str]:
    if node.kind in SIGNED:
        return ["below zero", "at zero", "above zero"]
    word = "case" if isinstance(node.expression, sp.Piecewise) else "argument"
    return [f"{word} {index + 1}" for index in range(len(node.expression.args))]
