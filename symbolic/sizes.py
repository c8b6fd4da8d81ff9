"""Limits on an expression once its definitions and parameters are written out."""

import math
import sys

import sympy as sp

from feasym.symbolic.algebra import LARGEST_EXACT_BITS, nodes
from feasym.symbolic.errors import ModelError, shorten

_ROUND_OFF = 1e-9


class Sizes:
    """The depth and the operations of expressions that build on each other. Each shared part is measured once."""

    def __init__(self, most_depth: int, most_operations: float = math.inf) -> None:
        self.most_depth, self.most_operations = most_depth, most_operations
        self.depths: dict[sp.Basic, int] = {}
        self.operations: dict[sp.Basic, int] = {}

    def checked(self, value: sp.Expr) -> sp.Expr:
        for node in nodes([value], self.depths):
            self.depths[node] = max((self.depths[child] + 1 for child in node.args), default=0)
            self.operations[node] = sum(self.operations[child] for child in node.args) + bool(node.args)
        if self.depths[value] > self.most_depth:
            raise ModelError(f"written out, it is nested over {self.most_depth} deep; shorten the chain of names.")
        if self.operations[value] > self.most_operations:
            raise ModelError(f"written out, it has over {self.most_operations:,} operations; give it as a number.")
        return value


def require_floats(value: sp.Basic, most_bits: int = LARGEST_EXACT_BITS) -> None:
    """Refuse a constant part that is complex, or that no float holds.

    It goes from the inside out, so that it stops before a number such as exp(exp(exp(9))) is computed.
    """
    constants: dict[sp.Basic, sp.Expr] = {}
    for node in nodes([value]):
        if node.is_Rational:
            if max(abs(node.p), node.q).bit_length() > most_bits or abs(node.p) // node.q > sys.float_info.max:
                raise _out_of_range()
            constants[node] = node
        elif node.is_Float or node.is_NumberSymbol:
            constants[node] = node
        elif isinstance(node, sp.Expr) and node.args and all(child in constants for child in node.args):
            number = node.func(*(constants[child].evalf(30) for child in node.args))
            if number.is_number:  # a table's value is not
                constants[node] = _real(number, node)


def _real(number: sp.Expr, node: sp.Expr) -> sp.Expr:
    value = complex(number)
    if math.isinf(value.real):
        raise _out_of_range()
    if not abs(value.imag) <= _ROUND_OFF:
        raise ModelError(f"{shorten(node)} has no real value; look for a negative root or an argument out of range.")
    return number if number.is_Number else sp.Float(value.real)


def _out_of_range() -> ModelError:
    return ModelError("a number in it is out of range; use numbers that fit a 64-bit float.")
