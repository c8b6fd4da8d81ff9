"""A fitted formula as short text."""

import re
from collections.abc import Mapping

import sympy as sp

_DIGITS = 6
_CANCELLED = 1e-12


def readable(formula: sp.Expr, centre: Mapping[sp.Symbol, float]) -> str:
    """To six digits, in the states' offsets from `centre`. Far from zero, six digits of a*x + b would lose the law."""
    offsets = {x: (c, sp.Symbol(f"({x} {'-+'[c < 0]} {abs(c):.12g})")) for x, c in centre.items() if c}
    with sp.evaluate(False):
        short = _recentred(formula, offsets) if offsets else formula
        long = {number for number in short.atoms(sp.Number) if number.is_Float or getattr(number, "q", 1) > 1000}
        short = short.xreplace({number: sp.Float(number, _DIGITS) for number in long})
    return re.sub(r"(?<![\w.])1\.0\*(?!\*)", "", sp.sstr(short, full_prec=False, order="rev-grevlex"))


def _recentred(node: sp.Basic, offsets: Mapping[sp.Symbol, tuple[float, sp.Symbol]]) -> sp.Basic:
    """Each sum's linear terms in the offsets, where that cancels its constant or the constant is a fitted one."""
    parts = [_recentred(part, offsets) for part in node.args]
    if node.is_Add and (constant := node.args[0]).is_Number:
        moved, shift = [], []
        for term in parts[1:]:
            coefficient, x = term.as_coeff_Mul()
            if x in offsets:
                shift.append(float(coefficient) * offsets[x][0])
                term = offsets[x][1] if coefficient == 1 else sp.Mul(coefficient, offsets[x][1])
            moved.append(term)
        left = float(constant) + sum(shift)
        if shift and abs(left) <= _CANCELLED * sum(map(abs, shift)):
            parts = moved
        elif shift and constant.is_Float:
            parts = [sp.Float(left), *moved]
    return node if parts == list(node.args) else node.func(*parts)
