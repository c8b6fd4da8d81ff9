"""SymPy to text that `parsing` reads back unchanged."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from feasym.symbolic.algebra import nodes, symbols_in
from feasym.symbolic.errors import ModelError, shorten
from feasym.symbolic.parsing import FUNCTIONS, KEYWORDS, NAME

_TERMS_IN_A_GROUP = 200  # Python's parser recurses once for each term of a flat sum


def to_text(expression: sp.Basic, declared: Collection[str] = ()) -> str:
    """`declared` are the model's names, which hide constants such as `pi`."""
    require_printable(expression)
    return str(_Printer({*declared, *(symbol.name for symbol in symbols_in(expression))}).doprint(expression))


def to_value(expression: sp.Basic, declared: Collection[str] = ()) -> int | float | str:
    """A plain number where that loses nothing, else text."""
    if expression.is_Integer and abs(expression) < 2**53:
        return int(expression)
    if expression in (sp.oo, -sp.oo) or (expression.is_Rational and _is_float(expression)):
        return float(expression)
    return to_text(expression, declared)


def require_printable(expression: sp.Basic) -> None:
    for node in nodes([expression]):
        plain = node.is_Symbol or node.is_Add or node.is_Mul or node.is_Pow or node.is_Relational
        number = (node.is_Number and node is not sp.nan) or node in (sp.pi, sp.E, sp.true, sp.false)
        logic = isinstance(node, sp.Piecewise | sp.And | sp.Or | sp.Not | sp.ITE | sp.Tuple)
        plain |= isinstance(node, AppliedUndef)  # a table
        if not (plain or number or logic or FUNCTIONS.get(type(node).__name__.lower()) is type(node)):
            raise ModelError(f"{shorten(node)} is not a real operation that feasym knows; write it another way.")


def _is_float(number: sp.Rational) -> bool:
    value = float(number)
    return abs(value) < 1e308 and Decimal(repr(value)).as_integer_ratio() == (number.p, number.q)


class _Printer(StrPrinter):  # type: ignore[misc]
    def __init__(self, declared: set[str]) -> None:
        super().__init__()
        self.declared = declared

    def _print(self, node: Any, **settings: Any) -> str:
        if isinstance(node, sp.Basic) and (text := self.special(node)) is not None:
            return text
        return str(super()._print(node, **settings))

    def special(self, node: sp.Basic) -> str | None:
        """The text of a node that SymPy would print in a way that is not ours."""
        if node.is_Symbol:
            spelt = re.fullmatch(rf"({NAME})(?:\[(?:0|[1-9][0-9]*)\])*|prev\(({NAME})\)", node.name)
            plain = spelt and (stem := spelt[1] or spelt[2]).isidentifier() and stem not in KEYWORDS
            return node.name if plain else f"`{node.name}`"
        if node.is_Float or (node.is_Rational and not node.is_Integer and _is_float(node)):
            return repr(float(node))
        if node is sp.pi:
            return "acos(-1)" if "pi" in self.declared else "pi"
        if node is sp.E:
            return "exp(1)"
        if node in (sp.oo, -sp.oo):
            return "inf" if node > 0 else "-inf"
        if node is sp.true or node is sp.false:
            return "0 <= 1" if node else "1 <= 0"
        if node.is_Relational:
            return f"{self._print(node.lhs)} {node.rel_op} {self._print(node.rhs)}"
        if isinstance(node, sp.And | sp.Or):
            word = " and " if isinstance(node, sp.And) else " or "
            return word.join(
                self._print(part) if part.is_Relational else f"({self._print(part)})" for part in node.args
            )
        if isinstance(node, sp.Not):
            return f"not ({self._print(node.args[0])})"
        if isinstance(node, sp.ITE):
            return self._print(node.to_nnf())
        if isinstance(node, sp.Piecewise):
            return self.branches(node)
        if isinstance(node, sp.Abs | sp.Min | sp.Max | sp.Mod):
            return f"{type(node).__name__.lower()}({self.stringify(node.args, ', ')})"
        if node.is_Mul:
            return self.decimal_product(node)
        if node.is_Add and len(node.args) > _TERMS_IN_A_GROUP:
            groups = (node.args[i : i + _TERMS_IN_A_GROUP] for i in range(0, len(node.args), _TERMS_IN_A_GROUP))
            return " + ".join(f"({self._print(sp.Add(*group))})" for group in groups)
        return None

    def branches(self, node: sp.Piecewise) -> str:
        *cases, last = node.args
        if last.cond is not sp.true:
            raise ModelError(f"{shorten(node)} has no value in some cases; end it with a (value, True) branch.")
        tests = "".join(f"{self._print(case.expr)} if {self._print(case.cond)} else " for case in cases)
        return f"({tests}{self._print(last.expr)})"

    def decimal_product(self, node: sp.Mul) -> str | None:
        """`0.877*x`, where SymPy would print `877*x/1000`."""
        factor, rest = node.as_coeff_Mul()
        if not factor.is_Rational or factor.q < 5 or not _is_float(factor):
            return None
        text = self._print(rest) if rest.is_Mul else self.parenthesize(rest, PRECEDENCE["Mul"], strict=True)
        return f"{float(factor)!r}{text[1:] if text.startswith('1/') else '*' + text}"
