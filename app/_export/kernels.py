"""A library's function from the kernel that Python runs."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from feasym._export.library import Cases, Entry
from feasym.codegen.routine import Argument
from feasym.codegen.transpile import Invocation, Parameter
from feasym.solvers.core.arrays import Floats


def kernel_entry(
    name: str,
    summary: str,
    kernel: Callable[..., int],
    fixed: tuple[Any, ...],
    given: Mapping[Argument, Floats],
    output: Argument | None = None,
    tolerance: Floats | float = 0.0,
) -> Entry:
    """The function `kernel(*fixed, *given, output)`, whose result is an integer or a truth value.

    `given` holds each argument's values to check at, one column a case. Its library needs no other `code`.
    """
    rows = tuple(np.array(columns.T, float, order="C") for columns in given.values())
    outputs = np.full((len(rows[0]), len(output.entries) if output else 0), np.nan)
    used = deepcopy(fixed)  # the C starts from work arrays that no call has touched
    returned = [kernel(*used, *case) for case in zip(*rows, *[outputs] * bool(output), strict=True)]
    parameters = [Parameter(a.name, (len(a.entries),)) for a in filter(None, [*given, output])]
    cases = Cases(rows, np.array(returned, int), outputs, tolerance)
    return Entry(name, summary, tuple(given), output, Invocation(kernel, (*fixed, *parameters)), cases)
