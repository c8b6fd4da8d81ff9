"""A model with its kinks rounded off over a width ε, so that an optimum that lies on one can be approached.

|e| becomes √(e² + ε²), a comparison becomes a smooth step, and a root keeps a finite derivative at 0. Each e is
measured against its scale. As ε falls, the KKT conditions of this model become the generalised ones of the true model.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.codegen.program import CONSTANT, INPUT, Program
from feasym.solvers.core.model import Model
from feasym.symbolic.algebra import rewrite

NARROWEST = 1e-10
_STEPS, _POWERS = (ca.OP_LT, ca.OP_LE), (ca.OP_SQRT, ca.OP_POW, ca.OP_CONSTPOW)
_KINKS = {ca.OP_FABS, ca.OP_FMAX, ca.OP_FMIN, ca.OP_SIGN, *_STEPS, *_POWERS}


def has_kinks(graph: ca.SX) -> bool:
    function = ca.Function("graph", ca.symvar(graph), [graph])
    return any(function.instruction_id(index) in _KINKS for index in range(function.n_instructions()))


class Smoothed(Model):
    """ε is one more signal, after the plant's own."""

    def __init__(self, true: Model) -> None:
        super().__init__(true.problem)
        self.plant = true.plant.with_hinges()
        self.width = ca.SX.sym("width")
        self.p, self.values = ca.vertcat(self.p, self.width), np.append(self.values, NARROWEST)
        vars(self).update(sampling=true.sampling, scales=true.scales, growth=true.growth)

    def lower(self, expressions: Iterable[sp.Basic]) -> ca.SX:
        return self._smoothed(super().lower(map(self._by_abs, expressions)))

    def lower_with(self, expressions: Iterable[sp.Basic], more: Mapping[sp.Symbol, ca.SX]) -> ca.SX:
        return self._smoothed(super().lower_with(map(self._by_abs, expressions), more))

    def _by_abs(self, value: sp.Basic) -> sp.Basic:
        """A smooth step between two branches would bend both ways, where a rounded |e| stays convex."""

        def rule(node: sp.Basic) -> sp.Basic:
            if node.func not in (sp.Max, sp.Min):
                return node
            sign = 1 if node.func is sp.Max else -1
            return reduce(lambda a, b: (a + b + sign * sp.Abs(a - b, evaluate=False)) / 2, node.args)

        return rewrite(self.plant.expand(value), rule)

    def _smoothed(self, graph: ca.SX) -> ca.SX:
        symbols, variables = ca.symvar(graph), ca.vertcat(self.x, self.u)
        own = {symbol.element_hash() for symbol in ca.vertcat(variables, self.w, self.p, self.t).elements()}
        program, values = Program.of(ca.Function("graph", symbols, [ca.densify(graph)])), list[ca.SX]()
        for code, operands, value in program.instructions:
            given = [values[operand] for operand in operands]
            if code in (INPUT, CONSTANT):
                values.append(symbols[value[0]] if code == INPUT else ca.SX(value))
                continue
            plain = ca.SX.unary(code, *given) if len(given) == 1 else ca.SX.binary(code, *given)
            e = given[0] if len(given) == 1 or code in _POWERS else given[0] - given[1]
            kinked = code in _KINKS and ca.depends_on(e, variables) and own >= {s.element_hash() for s in ca.symvar(e)}
            values.append(
                _rounded(code, given, e, self.width, self._scale(e)) if kinked else _logic(code, given, plain)
            )
        return ca.reshape(ca.vertcat(ca.SX(0, 1), *(values[place] for place in program.results)), graph.shape)

    def _scale(self, e: ca.SX) -> float:
        return float(2.0 ** np.round(np.log2(self.row_scales(e)[0])))


def _rounded(code: int, given: list[ca.SX], e: ca.SX, width: ca.SX, scale: float) -> ca.SX:
    if code in _POWERS:
        exponent = ca.SX(0.5) if code == ca.OP_SQRT else given[1]
        whole = exponent == ca.floor(exponent)
        # Under a norm, e is a distance's square. Where e is affine, the root stays exact at the end of its range.
        norm = not ca.is_linear(e, ca.vertcat(*ca.symvar(e)))
        rounded = (ca.fabs(e + scale * width**2)) ** exponent if norm else e * (e + scale * width) ** (exponent - 1)
        return ca.if_else(whole, e**exponent, rounded)
    size = ca.sqrt(e**2 + (scale * width) ** 2)
    if code in (ca.OP_FMAX, ca.OP_FMIN):
        return (given[0] + given[1] + (size if code == ca.OP_FMAX else -size)) / 2
    return (1 - e / size) / 2 if code in _STEPS else size if code == ca.OP_FABS else e / size


def _logic(code: int, given: list[ca.SX], plain: ca.SX) -> Any:
    """Truth values may now lie between 0 and 1. A branch that is not a number has no share."""
    if code == ca.OP_IF_ELSE_ZERO:
        return ca.if_else(ca.logic_and(given[0], ca.fabs(given[1]) < np.inf), given[0] * given[1], 0)
    if code in (ca.OP_AND, ca.OP_OR):
        return given[0] * given[1] if code == ca.OP_AND else given[0] + given[1] - given[0] * given[1]
    return 1 - given[0] if code == ca.OP_NOT else plain
