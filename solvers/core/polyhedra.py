"""Geometry of {ξ : rows @ [ξ, 1] <= 0}, in coordinates of size about 1. The set may be unbounded, flat or empty."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, QhullError

from feasym.solvers.core.arrays import Floats, Ints
from feasym.symbolic.errors import SolverError

FLAT = 1e-11  # a set thinner than this is flat
ZERO = 1e-13  # a coefficient below this is round-off
MOST_HULL_DIMENSIONS = 6
_PAIRS_WITHOUT_HULL = 3000
_MOST_PAIRS = 400_000
_PRECISE = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10, "presolve": False}


class TooManyFacetsError(SolverError):
    """A projection has more rows than can be pruned."""


@dataclass(frozen=True, eq=False)
class Shape:
    """`rows` have unit normals and are pruned. An equality is two opposite rows.

    centre: a point well inside; None for the empty set.
    generators: unit rows [ξ, 1] for vertices and [ξ, 0] for rays; None above `MOST_HULL_DIMENSIONS`.
    simplices: sets of rows, among which are all that meet; None where that is not known.
    """

    rows: Floats
    centre: Floats | None
    generators: Floats | None
    flat: bool = False
    simplices: Ints | None = None

    @classmethod
    def of(cls, rows: Floats, hint: Floats | None = None, most_dimensions: int = MOST_HULL_DIMENSIONS) -> Shape:
        """`hint` is a point that may be well inside."""
        n = rows.shape[1] - 1
        norms = np.linalg.norm(rows[:, :-1], axis=1)
        constant = norms <= ZERO
        if (rows[constant, -1] > FLAT).any():
            return cls.nothing(n)
        rows = rows[~constant] / norms[~constant, None]
        if not len(rows):
            return cls(rows, np.zeros(n), np.vstack([np.eye(n + 1), -np.eye(n + 1)[:-1]]))
        centre = np.zeros(n) if hint is None else hint
        if values(rows, centre).max() > -1e-2:
            centre, radius, weights = _deepest(rows)
            if radius < -FLAT:
                return cls.nothing(n)
            if radius <= FLAT:
                return _flat(rows, centre, rows[weights > 1e-7 * weights.max()])
        return _solid(rows, centre, most_dimensions)

    @classmethod
    def nothing(cls, n: int) -> Shape:
        return cls(np.eye(n + 1)[-1:], None, np.empty((0, n + 1)), True)

    @property
    def empty(self) -> bool:
        return self.centre is None

    @property
    def bounded(self) -> bool:
        if self.generators is not None:
            return bool((self.generators[:, -1] > 0).all())
        return bool(np.isfinite(self.excess(box(*np.zeros((2, self.rows.shape[1] - 1))))))

    def cut(self, rows: Floats) -> Shape:
        return Shape.of(np.vstack([self.rows, rows]), self.centre)

    def excess(self, rows: Floats) -> float:
        """How far the set reaches beyond these rows; far from the origin, as an angle."""
        if self.generators is None:
            return max((_highest(row, self.rows) for row in rows), default=-np.inf)
        blocks = (rows[start : start + 256] @ self.generators.T for start in range(0, len(rows), 256))
        return max((float(block.max(initial=-np.inf)) for block in blocks), default=-np.inf)

    def facets(self) -> Floats:
        """The rows without those that only touch the set, which round-off lets through a hull."""
        if self.generators is None or self.flat or len(self.rows) < 2:
            return self.rows
        touching = (self.rows @ self.generators.T > -10 * ZERO).astype(np.float32)
        own = touching.sum(1)
        covered = (touching @ touching.T == own[:, None]) & ((own > own[:, None]) | np.tri(len(own), k=-1, dtype=bool))
        if not covered.any():
            return self.rows
        kept = self.rows[~covered.any(1)]
        return kept if Shape.of(kept, self.centre).excess(self.rows) <= FLAT else self.rows


def values(rows: Floats, points: Floats) -> Floats:
    """Each row at a point, or at each column of points."""
    return rows[:, :-1] @ points + (rows[:, -1] if points.ndim == 1 else rows[:, -1:])


def box(low: Floats, high: Floats) -> Floats:
    """The rows of low <= ξ <= high, without the infinite ones."""
    unit = np.eye(len(low))
    rows = np.vstack([np.column_stack([unit, -high]), np.column_stack([-unit, low])])
    return rows[np.isfinite(rows[:, -1])]


def project(rows: Floats, kept: int) -> Floats:
    """The rows, not yet pruned, of the shadow on the first `kept` coordinates: Fourier-Motzkin elimination."""
    while rows.shape[1] - 1 > kept:
        simplices = None
        if (rows[:, -2] > 0).sum() * (rows[:, -2] < 0).sum() > _PAIRS_WITHOUT_HULL:
            shape = Shape.of(rows)
            rows, simplices = shape.rows, shape.simplices
        slope = np.where(np.abs(rows[:, -2]) > ZERO * np.abs(rows[:, :-1]).max(1), rows[:, -2], 0.0)
        pairs = (slope > 0)[:, None] & (slope < 0)
        if simplices is not None:  # only facets that meet give a facet of the shadow
            meeting = np.zeros((len(rows) + 1,) * 2, bool)
            meeting[simplices[:, :, None], simplices[:, None, :]] = True
            pairs &= meeting[:-1, :-1]
        upper, lower = np.nonzero(pairs)
        if len(upper) > _MOST_PAIRS:
            raise TooManyFacetsError("The set has too many facets to list; use fewer states or a longer step.")
        share = (slope[upper] / (slope[upper] - slope[lower]))[:, None]
        rest = (slope[lower] / (slope[lower] - slope[upper]))[:, None]
        rows = np.delete(np.vstack([rows[slope == 0], rest * rows[upper] + share * rows[lower]]), -2, 1)
    return rows


def _solve(cost: Floats, A: Floats, b: Floats, bounds: Any) -> Any:
    return linprog(cost, A, b, bounds=bounds, method="highs-ds", options=_PRECISE)


def _highest(row: Floats, rows: Floats) -> float:
    """The most that `row` reaches over the set; infinity where that is not established."""
    best = _solve(-row[:-1], rows[:, :-1], -rows[:, -1], (None, None))
    return float(row[-1] - best.fun) if best.success else np.inf


def _deepest(rows: Floats) -> tuple[Floats, float, Floats]:
    """The centre and the radius, at most 1, of the largest ball inside, and each row's multiplier."""
    n = rows.shape[1] - 1
    A, cost = np.column_stack([rows[:, :-1], np.ones(len(rows))]), -np.eye(n + 1)[-1]
    for reach in (4.0, None):  # a centre near the origin keeps the hull well conditioned
        used = np.arange(0, len(rows), 1 + len(rows) // 200)
        while True:
            best = _solve(cost, A[used], -rows[used, -1], [(reach and -reach, reach)] * n + [(None, 1.0)])
            if not best.success:
                raise SolverError(f"A linear program on the set's rows failed: {best.message}")
            misses = A @ best.x + rows[:, -1]
            misses[used] = 0.0
            if misses.max() <= ZERO:
                break
            used = np.union1d(used, np.argsort(misses)[-50:])
        if best.x[-1] > 1e-3:
            break
    weights = np.zeros(len(rows))
    weights[used] = -best.ineqlin.marginals
    return best.x[:-1], float(best.x[-1]), weights


def _spaces(normals: Floats, floor: float) -> tuple[Floats, Floats]:
    """Orthonormal rows that span the normals, and those that span the rest."""
    _, singular, directions = np.linalg.svd(normals, full_matrices=len(normals) < normals.shape[1])
    rank = int((singular > floor * singular[0]).sum())
    return (np.eye(rank) if rank == len(directions) else directions[:rank]), directions[rank:]


def _flat(rows: Floats, point: Floats, tight: Floats) -> Shape:
    """The set inside the plane on which the `tight` rows are equalities."""
    across, along = _spaces(tight[:, :-1], 1e-9)
    point = point - np.linalg.lstsq(tight[:, :-1], values(tight, point), rcond=1e-9)[0]
    slopes = rows[:, :-1] @ along.T
    crossing = np.linalg.norm(slopes, axis=1) > 1e-9
    inner = Shape.of(np.column_stack([slopes, values(rows, point)])[crossing])
    if inner.centre is None:
        return Shape.nothing(len(point))
    normals = np.vstack([across, -across, inner.rows[:, :-1] @ along])
    offsets = np.concatenate([np.zeros(2 * len(across)), inner.rows[:, -1]]) - normals @ point
    generators = None if inner.generators is None else _placed(inner.generators, along, point)
    return Shape(np.column_stack([normals, offsets]), point + inner.centre @ along, generators, True)


def _placed(generators: Floats, basis: Floats, point: Floats) -> Floats:
    placed = np.column_stack([generators[:, :-1] @ basis + generators[:, -1:] * point, generators[:, -1]])
    return np.asarray(placed / np.linalg.norm(placed, axis=1, keepdims=True))


def _solid(rows: Floats, centre: Floats, most_dimensions: int) -> Shape:
    """By polarity: the facets are the vertices of the hull of normal / slack and 0, and the vertices its facets."""
    basis, lines = _spaces(rows[:, :-1], ZERO)
    polar = np.vstack([rows[:, :-1] @ basis.T / -values(rows, centre)[:, None], np.zeros(len(basis))])
    if len(basis) == 1:
        simplices = np.array([[polar.argmax()], [polar.argmin()]])
        planes = np.array([[1.0, -polar.max()], [-1.0, polar.min()]])
    elif len(basis) > most_dimensions:
        return Shape(_pruned_one_by_one(rows), centre, None)
    else:
        try:
            hull = ConvexHull(polar)
        except QhullError:  # facets too nearly parallel to merge
            return Shape(_pruned_one_by_one(rows), centre, None)
        simplices, planes = hull.simplices, hull.equations
    kept = np.unique(np.append(simplices, len(rows)))
    weights = np.where((simplices == len(rows)).any(1) | (planes[:, -1] > -ZERO), 0.0, -planes[:, -1])
    generators = _placed(np.column_stack([planes[:, :-1], weights]), basis, centre)
    both_ways = np.column_stack([np.vstack([lines, -lines]), np.zeros(2 * len(lines))])
    return Shape(rows[kept[:-1]], centre, np.vstack([generators, both_ways]), False, np.searchsorted(kept, simplices))


def _pruned_one_by_one(rows: Floats) -> Floats:
    if len(rows) > 1000:
        raise TooManyFacetsError("The set has too many facets to list; use fewer states or a longer step.")
    kept = np.ones(len(rows), bool)
    for index, row in enumerate(rows):
        kept[index] = False
        kept[index] = _highest(row, np.vstack([rows[kept], row - np.eye(len(row))[-1]])) > ZERO
    return rows[kept]
