"""Which of a plant's parameters and signals an export takes as its argument `p`, and how the others follow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import casadi as ca
import sympy as sp

from feasym.codegen.lowering import lower
from feasym.symbolic.algebra import nodes, real_jacobian, substitute, symbols_in
from feasym.symbolic.plant import Plant


@dataclass(frozen=True)
class Parameters:
    """`free` are the entries of `p`. `formulas` gives each of the others in them."""

    plant: Plant
    free: tuple[sp.Symbol, ...]
    formulas: Mapping[sp.Symbol, sp.Expr]

    @classmethod
    def of(cls, plant: Plant, sampled_exactly: bool) -> Parameters:
        formulas: dict[sp.Symbol, sp.Expr] = {}
        for symbol, value in plant.parameters.items():
            if symbols_in(value) or value.is_infinite:  # a limit at infinity has no row that a finite one could use
                formulas[symbol] = substitute(value, formulas)
        if sampled_exactly:
            # Such as c = 0 in c x³: with another value the plant is not linear, and its exact step would be wrong.
            terms = (term for slope in real_jacobian(plant.f, plant.x) for term in sp.Add.make_args(slope))
            bent = symbols_in(*(substitute(term, formulas) for term in terms if symbols_in(term) & set(plant.x)))
            fixed = {symbol: value for symbol, value in plant.values.items() if symbol in bent}
            formulas = fixed | {symbol: substitute(value, fixed) for symbol, value in formulas.items()}
        return cls(plant, tuple(symbol for symbol in plant.p if symbol not in formulas), formulas)

    @classmethod
    def built_in(cls, plant: Plant) -> Parameters:
        return cls(plant, (), plant.values)

    @property
    def defaults(self) -> tuple[float, ...]:
        return tuple(float(self.plant.values[symbol]) for symbol in self.free)

    def ranges(self, expressions: Iterable[sp.Basic]) -> dict[sp.Symbol, list[float]]:
        """Within a tenth of each value. A whole exponent stays whole, or a negative base would have no power."""
        exponents = symbols_in(*(substitute(node.exp, self.formulas) for node in nodes(expressions) if node.is_Pow))
        return {
            symbol: [value, value] if symbol in exponents and value.is_integer() else sorted((0.9 * value, 1.1 * value))
            for symbol, value in zip(self.free, self.defaults, strict=True)
        }

    def completed(self, p: ca.SX) -> ca.SX:
        """All the plant's parameters and signals, from the free ones."""
        bindings = dict(zip(self.free, p.elements(), strict=True))
        return lower((self.formulas.get(symbol, symbol) for symbol in self.plant.p), bindings)
