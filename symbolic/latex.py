"""Formulas as LaTeX, for notebooks and papers."""

import re
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from feasym.symbolic.algebra import rewrite


def math(value: Any) -> str:
    """Decimals show as decimals, and a name that is not plain mathematics as text."""

    def shown(node: sp.Basic) -> sp.Basic:
        if isinstance(node, sp.Symbol | AppliedUndef) and not re.fullmatch(r"\w+|\\[A-Za-z]+(_\{?\w+\}?)?", node.name):
            text = r"\mathrm{" + re.sub(r"[^\w()\[\]]|_", " ", node.name) + "}"
            return sp.Symbol(text) if node.is_Symbol else sp.Function(text)(*node.args)
        return decimal(node)

    return str(sp.latex(rewrite(value, shown)))


def decimal(node: sp.Basic) -> sp.Basic:
    """A number that is no simple fraction, to six digits. Anything else stays."""
    return sp.Float(node, 6) if node.is_Float or (node.is_Rational and node.q > 16) else node


def aligned(lines: list[str]) -> str:
    return r"\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}"
