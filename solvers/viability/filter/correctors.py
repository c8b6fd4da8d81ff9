"""The routine that filters inputs, for each kind of set."""

from collections.abc import Callable
from typing import Any

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.viability.filter.barrier import Barrier
from feasym.solvers.viability.filter.search import SearchFilter
from feasym.solvers.viability.polytope_set import PolytopeSet

Corrector = Callable[[Floats, Floats], tuple[Floats, Mask]]
"""From columns of states and wanted inputs: the inputs, and whether each keeps its state in the set."""


def has_rows(safe_set: Any) -> bool:
    return isinstance(safe_set, Barrier) or (isinstance(safe_set, PolytopeSet) and not safe_set.horizon)


def corrector(safe_set: Any, margin: float) -> Corrector:
    if has_rows(safe_set):
        from feasym.solvers.viability.filter.rows import RowFilter  # it imports Numba, which is slow

        return RowFilter(safe_set, margin)
    if safe_set.table is not None:
        from feasym.solvers.viability.filter.grid import GridFilter

        return GridFilter(safe_set, margin)
    return SearchFilter(safe_set, margin)
