"""A graph as NumPy source."""

import inspect
import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import casadi as ca
import numpy as np

from feasym.codegen.listing import Language, statements
from feasym.codegen.program import Program
from feasym.codegen.routine import Floats, Routine, Rows, harmless
from feasym.codegen.targets import batches, in_place, python

_BLOCK = 8192  # temporaries of this length stay in the processor's cache
_NUMPY = Language(attrgetter("numpy"), "{name} = {value}", "out[{entry}] = {value}", "np.inf", "np.nan", True)


def column_kernel(function: ca.Function) -> Callable[..., Floats]:
    """A function with one dense output, on batches that have one column a point.

    The first argument has shape (n, k). Each later one has that many columns, or no such axis.
    """
    program = Program.of(function)
    head = f"body(out, {', '.join(f'a{i}' for i in range(len(program.sizes)))})"
    source = python.function(head, list(statements(program, _NUMPY, "a{}[{}]".format)))
    body, rows = python.run(f"import math\nimport numpy as np\n{source}")["body"], len(program.results)

    def kernel(*arguments: Floats) -> Floats:
        count = arguments[0].shape[1]
        out = np.empty((rows, count))
        with np.errstate(all="ignore"):
            for start in range(0, count, _BLOCK):
                part = slice(start, start + _BLOCK)
                body(out[:, part], *(a[:, part] if a.ndim == 2 else a for a in arguments))
        return out

    return kernel


def source(routines: list[Routine], title: str, readable: bool = False) -> str:
    """A module that needs only NumPy. It has a call for each operation, or if `readable`, formulas in users' names."""
    public, private = [], []
    driver: Callable[..., Any] = batches._evaluate if readable else batches._evaluate_in_place
    for routine in routines:
        names, body = [argument.name for argument in routine.arguments], f"_{routine.name}_body"
        listed = (a.name if a.default is None else f"{a.name}={a.name.upper()}" for a in routine.arguments)
        sizes = [argument.size for argument in routine.arguments]
        if readable:
            lines, taken, room = python.body(routine, _NUMPY), ["out", *names], []
        else:
            lines, buffers = in_place.statements(routine.program, _NUMPY, names)
            taken, room = ["out", "work", *names], [str(buffers)]
        call = f"return {driver.__name__}({body}, {routine.shape}, {sizes}, {', '.join(room + names)})"
        public.append(python.function(f"{routine.name}({', '.join(listed)})", [*python.docstring(routine), call]))
        private.append(python.function(f"{body}({', '.join(taken)})", lines))
    note = "Each function takes one point or a batch: entries lie on the last axis, and batch axes before it."
    imports = "import math\nfrom typing import Any\n\nimport numpy as np\n"
    helpers = inspect.getsource(batches._as_rows), inspect.getsource(driver)
    head = f'"""{harmless(title)}\n\n{note}\n"""\n\n{imports}'
    return "\n\n".join([head, *python.defaults(routines), *public, *private, *helpers])


def load(text: str, routines: list[Routine]) -> list[Rows]:
    namespace = python.run(text)

    def rows(routine: Routine) -> Rows:
        def evaluate(arrays: list[Floats]) -> Floats:
            given = (array[:, 0] if a.scalar else array for a, array in zip(routine.arguments, arrays, strict=True))
            return namespace[routine.name](*given).reshape(len(arrays[0]), math.prod(routine.shape))

        return evaluate

    return [rows(routine) for routine in routines]
