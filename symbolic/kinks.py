"""Convex kinks as slack variables: max(a, b) becomes t, under the smooth rows a <= t and b <= t.

That is exact wherever a smaller t is never worse: in a cost, or in an h <= 0, that rises with the kink.
"""

from dataclasses import dataclass, field

import sympy as sp

from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.plant import Plant


@dataclass
class Slacks:
    """`pieces` has, for each slack, what it is the largest of. A piece may hold earlier slacks."""

    plant: Plant
    pieces: dict[sp.Symbol, list[sp.Expr]] = field(default_factory=dict)

    def smooth(self, value: sp.Expr) -> sp.Expr:
        """The value, which is to be small, with a slack for each kink that it rises with."""
        value = self.plant.expand(value)
        return self._rising(value, 1) if value.has(sp.Abs, sp.Max, sp.Min) else value

    def _rising(self, value: sp.Expr, sign: int) -> sp.Expr:
        """With a `sign` of -1, the whole falls as this part rises."""
        if not self._varies(value):
            return value
        if value.is_Add:
            return sp.Add(*(self._rising(term, sign) for term in value.args))
        if value.is_Mul and len(varying := [factor for factor in value.args if self._varies(factor)]) == 1:
            weight = sp.Mul(*(factor for factor in value.args if factor is not varying[0]))
            number = self.plant.bind(weight)
            return weight * self._rising(varying[0], -sign if number < 0 else sign) if number.is_real else value
        if value.is_Pow and value.base.is_Add and value.base.is_nonnegative and value.exp.is_number and value.exp >= 1:
            return self._rising(value.base, sign) ** value.exp
        if value.func in ((sp.Abs, sp.Max) if sign > 0 else (sp.Min,)):
            pieces = self._cases(sign * value)
            slack = next((known for known, same in self.pieces.items() if same == pieces), None) or sp.Dummy("slack")
            self.pieces[slack] = pieces
            return sign * slack
        return value

    def _cases(self, value: sp.Expr) -> list[sp.Expr]:
        factor, kink = value.as_coeff_Mul()
        if kink.func in ((sp.Abs, sp.Max) if factor > 0 else (sp.Min,)):
            cases = (kink.args[0], -kink.args[0]) if kink.func is sp.Abs else kink.args
            return [piece for case in cases for piece in self._cases(factor * case)]
        return [self._rising(value, 1)]

    def _varies(self, value: sp.Expr) -> bool:
        return not symbols_in(value).isdisjoint((*self.plant.x, *self.plant.u))
