"""The routine that filters inputs, for each kind of set."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import lowered
from feasym.solvers.viability.filter.barrier import Barrier
from feasym.solvers.viability.filter.search_guard import SearchGuard
from feasym.solvers.viability.polytope_set import PolytopeSet

Corrector = Callable[[Floats, Floats], tuple[Floats, Mask]]
"""From columns of states and wanted inputs: the inputs, and whether each keeps its state in the set."""

_CHUNK = 2**14
_FAR = 1e3  # in scales; an input further beyond its bounds than this would only cost precision


def has_rows(safe_set: Any) -> bool:
    return isinstance(safe_set, Barrier) or (isinstance(safe_set, PolytopeSet) and not safe_set.horizon)


def corrector(safe_set: Any, margin: float) -> Corrector:
    if has_rows(safe_set):
        from feasym.solvers.viability.filter.rows import RowFilter  # it imports Numba, which is slow

        return RowFilter(safe_set, margin)
    if safe_set.table is not None:
        from feasym.solvers.viability.filter.grid import GridFilter

        return GridFilter(safe_set, margin)
    model, guard = lowered(safe_set.problem), SearchGuard(safe_set, margin)

    def correct(states: Floats, wanted: Floats) -> tuple[Floats, Mask]:
        states, (low, high), reach = model.wrapped(states), model.bounds.T[:, :, None], model.scales.input[:, None]
        wanted = np.clip(wanted, low - _FAR * reach, high + _FAR * reach)
        inputs, found = np.clip(wanted, low, high), np.empty(states.shape[1], bool)
        for start in range(0, len(found), _CHUNK):
            part = slice(start, start + _CHUNK)
            x, u, inside = states[:, part], inputs[:, part], found[part]
            inside[:] = guard.inside(x)
            unsafe = np.flatnonzero(inside)[~guard.passes(x[:, inside], u[:, inside])]
            if len(unsafe):
                u[:, unsafe], inside[unsafe] = guard.nearest(x[:, unsafe], wanted[:, part][:, unsafe])
            if not inside.all():
                u[:, ~inside] = guard.safest(x[:, ~inside])
        return inputs, found

    return correct
