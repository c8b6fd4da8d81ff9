"""A polyhedron in the user's units."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.tolerance import EPSILON, Scales
from feasym.symbolic.errors import ModelError, SolverError

if TYPE_CHECKING:
    from feasym.solvers.core.polyhedra import Shape

_ENTRIES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class Polytope:
    """{x : A x <= b}, with no redundant row. It may be unbounded, flat (an equality is two rows) or empty.

    Rows are scaled so that A x - b is a distance in the coordinates (x - origin) / scale.
    bound: "exact", or whether it is an "inner" or an "outer" bound of the set that it stands for.
    """

    A: Floats
    b: Floats
    origin: Floats
    scale: Floats
    bound: str = "exact"

    @classmethod
    def of(cls, shape: Shape, scales: Scales, bound: str = "exact") -> Polytope:
        rows = shape.facets()
        A = np.where(np.abs(rows[:, :-1]) > 4 * EPSILON, rows[:, :-1], 0.0) / scales.state
        return cls(A, A @ scales.state_origin - rows[:, -1], scales.state_origin, scales.state, bound)

    @property
    def exact(self) -> bool:
        return self.bound == "exact"

    @property
    def rows(self) -> Floats:
        """The rows on the scaled [x, 1]."""
        return np.column_stack([self.A * self.scale, self.A @ self.origin - self.b])

    @property
    def round_off(self) -> float:
        """A state that misses a row by no more than this is on the boundary, and so inside."""
        return 1e-12 + 256 * EPSILON * float(np.max(np.abs(self.origin) / self.scale))

    @property
    def empty(self) -> bool:
        return bool((~self.A.any(1) & (self.b < 0)).any())

    @property
    def flat(self) -> bool:
        return self._shape.flat

    @property
    def bounded(self) -> bool:
        return self._shape.bounded

    @property
    def centre(self) -> Floats | None:
        """A state well inside, if there is any."""
        return None if self._shape.centre is None else self.origin + self.scale * self._shape.centre

    @cached_property
    def vertices(self) -> Floats:
        """One a row; in the plane, anticlockwise. The set is their hull plus the cone of `rays`."""
        finite = self._generators[self._generators[:, -1] > 0]
        points = _distinct(finite[:, :-1] / finite[:, -1:])
        if points.shape[1] == 2 and len(points):
            points = points[np.argsort(np.arctan2(*(points - points.mean(0)).T[::-1]))]
        return self.origin + self.scale * points

    @property
    def rays(self) -> Floats:
        """The directions in which the set goes on for ever, one a row."""
        return self.scale * _distinct(self._generators[self._generators[:, -1] == 0, :-1])

    @cached_property
    def volume(self) -> float:
        from scipy.spatial import ConvexHull

        if self.flat or not self.bounded:
            return 0.0 if self.flat else np.inf
        points = (self.vertices - self.origin) / self.scale
        # Many vertices share each facet. Above three states, joggling them is what keeps Qhull from failing.
        options = "QJ" if len(self.scale) > 3 else "Qt"
        size = np.ptp(points) if len(self.scale) == 1 else ConvexHull(points, qhull_options=options).volume
        return float(size * self.scale.prod())

    def excess(self, states: Floats) -> Floats:
        """The scaled distance beyond the nearest row, less round-off, for each column: at most 0 inside."""
        worst, block = np.empty(states.shape[1]), max(1, _ENTRIES_AT_ONCE // (1 + len(self.b)))
        for start in range(0, len(worst), block):
            part = slice(start, start + block)
            worst[part] = (self.A @ states[:, part] - self.b[:, None]).max(0, initial=-np.inf)
        return worst - self.round_off

    def contains(self, states: Any) -> Mask:
        """For states with the state on the last axis."""
        states = np.asarray(states, float)
        if states.shape[-1:] != self.scale.shape:
            raise ModelError(f"states: got the shape {states.shape}, but its last axis must be {len(self.scale)}.")
        return (self.excess(states.reshape(-1, len(self.scale)).T) <= 0).reshape(states.shape[:-1])

    @cached_property
    def _shape(self) -> Shape:
        from feasym.solvers.core.polyhedra import Shape  # SciPy is slow to import, and membership does not need it

        return Shape.of(self.rows, most_dimensions=10)

    @property
    def _generators(self) -> Floats:
        if self._shape.generators is None:
            raise SolverError("This polytope has too many vertices to list; use its rows A and b.")
        return self._shape.generators

    def __repr__(self) -> str:
        what = "empty" if self.empty else f"{len(self.b)} rows"
        return f"Polytope({what}, {len(self.scale)} states, {self.bound}{'' if self.exact else ' bound'})"


def _distinct(points: Floats) -> Floats:
    from scipy.spatial import KDTree

    return np.delete(points, KDTree(points).query_pairs(1e-10, output_type="ndarray")[:, 1], 0)
