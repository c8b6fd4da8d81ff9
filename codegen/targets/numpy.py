"""A graph as NumPy source."""

import math
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from feasym.codegen.operations import OPERATIONS

_BLOCK = 8192  # temporaries of this length stay in the processor's cache


def column_kernel(function: ca.Function) -> Callable[..., NDArray[np.float64]]:
    """A function with one dense output, on batches that have one column a point.

    The first argument has shape (n, k). Each later one has that many columns, or no such axis.
    """
    namespace: dict[str, Any] = {"np": np, "math": math, "inf": math.inf, "nan": math.nan}
    exec(_source(function), namespace)  # noqa: S102 (the source holds only our own names and numbers)
    body, rows = namespace["body"], function.nnz_out(0)

    def kernel(*arguments: NDArray[np.float64]) -> NDArray[np.float64]:
        count = arguments[0].shape[1]
        out = np.empty((rows, count))
        with np.errstate(all="ignore"):
            for start in range(0, count, _BLOCK):
                part = slice(start, start + _BLOCK)
                body(out[:, part], *(a[:, part] if a.ndim == 2 else a for a in arguments))
        return out

    return kernel


def _source(function: ca.Function) -> str:
    lines = [f"def body(out, {', '.join(f'a{i}' for i in range(function.n_in()))}):", "pass"]
    for index in range(function.n_instructions()):
        code = function.instruction_id(index)
        taken, given = function.instruction_input(index), function.instruction_output(index)
        if code == ca.OP_OUTPUT:
            lines.append(f"out[{given[1]}] = t{taken[0]}")
        elif code == ca.OP_INPUT:
            lines.append(f"t{given[0]} = a{taken[0]}[{taken[1]}]")
        elif code == ca.OP_CONST:
            lines.append(f"t{given[0]} = {function.instruction_constant(index)!r}")
        else:
            lines.append(f"t{given[0]} = " + OPERATIONS[code].numpy.format(*(f"t{i}" for i in taken)))
    return "\n    ".join(lines)
