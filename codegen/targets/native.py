"""A graph as machine code, compiled in this process."""

import ctypes
from dataclasses import dataclass

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike, NDArray

from feasym.codegen.cache import key_of
from feasym.codegen.llvm.body import Body
from feasym.codegen.llvm.engine import address_of
from feasym.codegen.llvm.lanes import Lanes
from feasym.codegen.program import Program

_POINT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class PointFunction:
    """`address` is a `void(const double *in, double *out)` that any thread may call until the process ends.

    `in` holds all the inputs end to end, and `out` all the outputs' non-zeros, column by column. They must not overlap.
    """

    address: int
    inputs: int
    outputs: int

    def __call__(self, inputs: ArrayLike) -> NDArray[np.float64]:
        given, out = np.ascontiguousarray(inputs, float).reshape(self.inputs), np.empty(self.outputs)
        _POINT(self.address)(given.ctypes.data, out.ctypes.data)
        return out


_POINT_FUNCTIONS: dict[str, PointFunction] = {}


def point_function(function: ca.Function) -> PointFunction:
    key = key_of(function.serialize())
    if key not in _POINT_FUNCTIONS:
        program = Program.of(function)
        address = address_of(Body(program, Lanes(1)).source, "body")
        _POINT_FUNCTIONS[key] = PointFunction(address, sum(program.sizes), len(program.results))
    return _POINT_FUNCTIONS[key]
