"""Formulas as MathML, which browsers typeset with no script."""

import html
import re
from itertools import islice
from typing import Any
from xml.dom.minidom import Document

import sympy as sp
from markupsafe import Markup
from sympy.core.function import AppliedUndef
from sympy.printing.mathml import MathMLPresentationPrinter

from feasym.symbolic.algebra import rewrite
from feasym.symbolic.latex import decimal

_MOST_NODES = 2500
_PLAIN_NAME = r"[^\W\d_]+(\d+|(_[^\W_]+)*)"


def formula(value: Any) -> Markup:
    """A browser never breaks a line inside an element of mathematics, so each term of a sum gets its own."""
    if next(islice(sp.preorder_traversal(value), _MOST_NODES, None), None) is not None:
        return Markup("<em>too long to typeset</em>")
    value = _as_typed(rewrite(sp.S(value), _with_decimals))
    if isinstance(value, sp.And) and len(value.args) == 2:
        for low, high in (value.args, value.args[::-1]):
            if isinstance(low, sp.Le) and isinstance(high, sp.Le) and low.rhs == high.lhs:
                return _element(Markup("<mo>≤</mo>").join(map(_inner, (low.lhs, *high.args))))
    if isinstance(value, sp.And | sp.Or):
        word = " and " if isinstance(value, sp.And) else " or "
        parts = (formula(p) if p.is_Relational else Markup("({})").format(formula(p)) for p in value.args)
        return Markup(word).join(parts)
    first, *rest = value.as_ordered_terms() if value.is_Add else [value]
    signed = (
        Markup('<mo form="infix">{}</mo>{}').format(*(("−", _inner(-term)) if minus else ("+", _inner(term))))
        for term in rest
        for minus in [term.could_extract_minus_sign()]
    )
    return Markup("<wbr>").join(map(_element, [_inner(first), *signed]))


def changed(state: sp.Symbol, kind: str, order: Any) -> Markup:
    """What a line of the dynamics gives: the state's derivative, or its next value."""
    patterns = {
        "continuous": "<mfrac><mrow>{d}{x}</mrow><mrow>{d}<mi>t</mi></mrow></mfrac>",
        "discrete": "<msup>{x}<mo>+</mo></msup>",
        "caputo": "<msup><mi>D</mi>{order}</msup>{x}",
    }
    d = Markup('<mi mathvariant="normal">d</mi><mspace width="0.15em"></mspace>')
    return _element(Markup(patterns[kind]).format(x=_inner(state), d=d, order=_inner(_as_typed(sp.S(order or 1)))))


def _with_decimals(node: sp.Basic) -> sp.Basic:
    """Exponents and multiples of π keep their simple fractions."""
    spreads = (node.is_Add or node.is_Mul or node.is_Relational) and sp.pi not in node.args
    return node.func(*map(_as_typed, node.args)) if spreads else decimal(node)


def _as_typed(node: sp.Basic) -> sp.Basic:
    """The model holds 1.5 as 3/2, and 2e9 with all its zeros."""
    typed = node.is_Rational and (node.q in (2, 4, 5, 8, 10, 16) or abs(node) >= 10**7)
    return sp.Float(node, 6) if typed else decimal(node)


def _element(content: Markup) -> Markup:
    return Markup('<math displaystyle="true">{}</math>').format(content)


def _inner(value: sp.Basic) -> Markup:
    return Markup(_MathMLPrinter().doprint(value))


class _MathMLPrinter(MathMLPresentationPrinter):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__({"mul_symbol": "dot", "ln_notation": True})
        # SymPy writes text unescaped, so a name could open a tag. Ordinary text nodes cannot.
        self.dom.createTextNode = lambda text: Document().createTextNode(html.unescape(text).replace("-", "−"))

    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> Any:
        if re.fullmatch(_PLAIN_NAME, symbol.name):
            return super()._print_Symbol(symbol, style)
        return self._text(symbol.name)

    def _print_Function(self, call: sp.Function) -> Any:
        if not isinstance(call, AppliedUndef):
            return super()._print_Function(call)
        return self._node("mrow", self._text(call.name), self._paren_comma_separated(*call.args))

    def _print_Piecewise(self, cases: sp.Piecewise) -> Any:
        table = self._node("mtable")
        for value, condition in cases.args:
            when = [self._text("otherwise")] if condition is sp.true else [self._text("if\xa0"), self._print(condition)]
            table.appendChild(self._node("mtr", self._node("mtd", self._print(value)), self._node("mtd", *when)))
        return self._node("mrow", self._node("mo", self.dom.createTextNode("{")), table)

    def emptyPrinter(self, value: Any) -> Any:
        return self._text(str(value))

    def _text(self, text: str) -> Any:
        return self._node("mtext", Document().createTextNode(text))

    def _node(self, tag: str, *children: Any) -> Any:
        node = self.dom.createElement(tag)
        for child in children:
            node.appendChild(child)
        return node
