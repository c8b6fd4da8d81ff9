"""A graph as Python source that builds a `casadi.Function`."""

import math
from operator import attrgetter

import casadi as ca
import numpy as np

from feasym.codegen.listing import Language
from feasym.codegen.routine import Floats, Routine, harmless
from feasym.codegen.targets import python

_CASADI = Language(attrgetter("casadi"), "{name} = {value}", "out[{entry}] = {value}", "ca.inf", 'float("nan")')


def source(routines: list[Routine], title: str) -> str:
    """A module that needs only CasADi."""
    note = "Each name at the end is a casadi.Function. A result with three axes or more has the leading ones merged."
    parts = [f'"""{harmless(title)}\n\n{note}\n"""\n\nimport casadi as ca\n', *python.defaults(routines)]
    for routine in routines:
        names = [argument.name for argument in routine.arguments]
        lines = [*python.docstring(routine)]
        lines += [f'{a.name} = ca.SX.sym("{a.name}", {len(a.entries)})' for a in routine.arguments]
        lines += [f"out = ca.SX.zeros({math.prod(routine.shape)})"]
        lines += [line for line in python.body(routine, _CASADI) if not line.endswith("] = 0.0")]
        if len(routine.shape) > 1:
            lines.append(f"out = ca.reshape(out, {routine.shape[-1]}, {math.prod(routine.shape[:-1])}).T")
        lines.append(f"return ca.Function({routine.name!r}, [{', '.join(names)}], [out], {names}, ['out'])")
        parts.append(python.function(f"_build_{routine.name}()", lines))
    return "\n\n".join([*parts, "".join(f"{routine.name} = _build_{routine.name}()\n" for routine in routines)])


def load(text: str, routines: list[Routine]) -> list[Mapped]:
    namespace = python.run(text)
    return [Mapped(namespace[routine.name]) for routine in routines]


class Mapped:
    """A function on batches. CasADi's columns lie in memory as NumPy's rows do, so nothing is converted."""

    def __init__(self, function: ca.Function) -> None:
        self.function = function
        inputs = function.sx_in()
        self._by_rows = ca.Function("rows", inputs, [ca.densify(ca.vec(function.call(inputs)[0].T))])

    def __call__(self, arrays: list[Floats]) -> Floats:
        out = np.empty((len(arrays[0]), self._by_rows.nnz_out(0)))
        if out.size:
            flat = [np.array(array, order="C").ravel() for array in arrays]
            mapped = self._by_rows.map(len(out))
            buffer, evaluate = mapped.buffer()
            for index, array in enumerate(flat):
                buffer.set_arg(index, array.data)
            buffer.set_res(0, out.ravel().data)
            evaluate()
        return out
