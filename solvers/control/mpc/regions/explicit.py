"""A linear MPC's whole law: the regions on which it is affine, and the half-spaces on which it has no plan.

From one region, the program is solved just beyond each facet. Where what is found there does not cover the facet,
the rest of the facet is crossed too. The feasible set is convex, so this reaches all of it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import ConvexHull

from feasym.solvers.control.controller import Status
from feasym.solvers.control.mpc.regions.critical import CriticalRegions, with_slack
from feasym.solvers.control.mpc.regions.program import CondensedQP
from feasym.solvers.control.mpc.regions.solve import Solutions
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.polyhedra import MOST_HULL_DIMENSIONS, Shape, box, values
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.symbolic.errors import ModelError, SolverError

MAX_REGIONS = 3000
REACH = 10  # the law covers the window, enlarged this many times about its centre
_STEPS = (1e-6, 1e-8, 1e-5, 1e-4)  # beyond a facet: the usual one, one for a thin neighbour, and two that pass it by
_LEAPS = (1e-3, 1e-2, 1e-1)
_TOUCHING = 1e-9
_COVERED = 1e-7
_MOST_PATCHES = 500
_MOST_CUTS = 500
_START_CELLS = 4096
_SAMPLES = 1024
_OTHER_WAYS = 'or export it with target="casadi"'


@dataclass(frozen=True, eq=False)
class Piece:
    """Where `rows @ ξ <= 0`, the scaled first input is `gain @ ξ`. With no gain, no plan exists there.

    Rows have unit normals. `beyond` is the index of a piece across each.
    """

    rows: Floats
    beyond: Ints
    gain: Floats | None


@dataclass(frozen=True, eq=False)
class ExplicitLaw:
    """The pieces hold inside `domain` (state, end), where the program's conditions do. Regions come first.

    starts: the piece at the centre of each cell of an even grid over the window.
    """

    pieces: tuple[Piece, ...]
    domain: Floats
    starts: Ints

    @property
    def regions(self) -> int:
        return sum(piece.gain is not None for piece in self.pieces)


def explicit_law(program: CondensedQP, window: Floats) -> ExplicitLaw:
    n = len(window)
    if n > MOST_HULL_DIMENSIONS:
        raise ModelError(
            f"[states]: an explicit law serves {MOST_HULL_DIMENSIONS} states at most, and this MPC has {n}; "
            f"reduce the model, {_OTHER_WAYS}."
        )
    domain = window.mean(1, keepdims=True) + REACH * np.diff(window) * [-0.5, 0.5]
    explorer = _Explorer(program, np.vstack([box(*program.scaled(domain)[:-1].T), program.conditions]))
    explorer.refuse_if_sample_is_too_varied(program.scaled(window)[:-1])
    pieces = explorer.explore()

    side = int(_START_CELLS ** (1 / n) + 1e-9)
    centres = program.scaled(window[:, :1] + np.diff(window) * (np.indices((side,) * n).reshape(n, -1) + 0.5) / side)
    starts, least = np.zeros(side**n, int), np.full(side**n, np.inf)
    for index, piece in enumerate(pieces):
        miss = (piece.rows @ centres).max(0, initial=-np.inf)
        starts[miss < least], least = index, np.minimum(miss, least)
    return ExplicitLaw(pieces, domain, starts.reshape((side,) * n))


def _too_many() -> ModelError:
    return ModelError(f"[mpc] horizon: the explicit law has over {MAX_REGIONS:,} regions; shorten it, {_OTHER_WAYS}.")


def _corners(shape: Shape) -> Floats:
    """One a column."""
    if shape.generators is None:
        raise SolverError(f"A region of the explicit law is too thin to list; change the horizon, {_OTHER_WAYS}.")
    finite = shape.generators[shape.generators[:, -1] > 0]
    return np.asarray((finite[:, :-1] / finite[:, -1:]).T)


def _active_sets(found: Solutions) -> Ints:
    """One row a state: 1 for an active row, 2 for a broken one, and 3 for a row of a Farkas ray."""
    active = np.where(found.status == Status.SOLVED, 1, 3)
    return np.where(found.multipliers > 0, active, 2 * found.broken).T.astype(np.int8)


class _Explorer(CriticalRegions):
    """`found` has the rows and the gain of each piece, and `shapes` each region's part inside `walls`."""

    def __init__(self, program: CondensedQP, walls: Floats) -> None:
        super().__init__(program)
        self.walls = Shape.of(walls)
        self.found: list[tuple[Floats, Floats | None]] = []
        self.shapes: dict[int, Shape] = {}
        self.known: dict[bytes, int | None] = {}
        self.entered_from: dict[int, int] = {}

    def refuse_if_sample_is_too_varied(self, window: Floats) -> None:
        """Sampling counts regions far sooner than crossing facets does. It goes on while it finds many new ones."""
        random, seen, before = np.random.default_rng(0), set[bytes](), -_SAMPLES
        while len(seen) - before >= _SAMPLES // 50:
            # Small regions crowd near the centre, and others lie beyond the window.
            unit = random.uniform(-0.5, 0.5, (len(window), _SAMPLES)) * np.geomspace(0.2, 3, _SAMPLES)
            xi = np.vstack([window.mean(1, keepdims=True) + np.diff(window) * unit, np.ones(_SAMPLES)])
            found, before = self.solver.solve(xi[:, (self.conditions @ xi <= 0).all(0)]), len(seen)
            seen.update(row.tobytes() for row in _active_sets(found)[found.status == Status.SOLVED])
            if len(seen) > MAX_REGIONS:
                raise _too_many()

    def explore(self) -> tuple[Piece, ...]:
        self._find_first_region()
        crossed: dict[int, tuple[Floats, list[int]]] = {}
        for index, (_, gain) in enumerate(self.found):  # the list grows meanwhile
            if gain is not None:
                crossed[index] = self._cross_facets(index)
        first = next(iter(crossed))
        for index, (rows, gain) in enumerate(self.found):
            if gain is None:
                crossed[index] = rows, [self.entered_from.get(index, first)]
        places = np.argsort(list(crossed))
        return tuple(Piece(rows, places[beyond], self.found[index][1]) for index, (rows, beyond) in crossed.items())

    def _find_first_region(self) -> None:
        """Each state without a plan cuts down the set in which to look."""
        left, random = self.walls, np.random.default_rng(0)
        for _ in range(_MOST_CUTS):
            if left.flat or left.centre is None:
                break
            corners, before = _corners(left), len(self.found)
            inner = corners @ random.dirichlet(np.ones(corners.shape[1]), 3).T
            self._pieces_at(left.centre[:, None] + (inner - left.centre[:, None]) * [0.01, 0.1, 1.0])
            if self.shapes:
                return
            left = left.cut(np.vstack([left.rows[:0], *(-rows for rows, _ in self.found[before:])]))
        raise ModelError(
            "[mpc]: the states with a plan fill no volume, so there is no explicit law; "
            f"loosen the constraints or lengthen the horizon, {_OTHER_WAYS}."
        )

    def _pieces_at(self, points: Floats) -> list[int | None]:
        found = self.solver.solve(np.vstack([points, np.ones(points.shape[1])]))
        # A multiplier that is only round-off would give its region a facet that is only round-off. But that of an
        # input with no cost is as small, so all are kept where the region without them does not hold the point.
        sizes = found.multipliers * self.solver.norms
        small = (sizes < 1e-10 * sizes.max(0, initial=0.0)) & (sizes > 0) & (found.status == Status.SOLVED)
        pruned = replace(found, multipliers=np.where(small, 0.0, found.multipliers))
        indices = [self._piece(pruned, column, active) for column, active in enumerate(_active_sets(pruned))]
        for column in np.flatnonzero(small.any(0)).tolist():
            index = indices[column]
            if index is None or values(self.found[index][0], points[:, column]).max() > _TOUCHING:
                whole = self._piece(found, column, _active_sets(found)[column])
                indices[column] = index if whole is None else whole
        return indices

    def _piece(self, found: Solutions, column: int, active: Ints) -> int | None:
        if found.status[column] == Status.UNDECIDED:
            return None
        if (key := active.tobytes()) not in self.known:
            self.known[key] = self._add(found, column)
        return self.known[key]

    def _add(self, found: Solutions, column: int) -> int | None:
        if found.status[column] != Status.SOLVED:
            y = found.multipliers[:, [column]]
            ray = with_slack(-(y / y.sum()).T @ self.program.W, TOLERANCE)
            self.found.append((-ray / (np.linalg.norm(ray[0, :-1]) or 1.0), None))
            return len(self.found) - 1
        index = self._build(found, column)
        if index is None:
            return None
        rows = self.regions[index].rows  # those far beyond the walls would spoil the linear program
        try:
            shape = self.walls.cut(rows[values(rows, _corners(self.walls)).max(1) > 0])
        except SolverError:  # a sliver between nearly parallel rows; `_cover` notices if it is needed
            return None
        if shape.flat:
            return None
        if len(self.shapes) == MAX_REGIONS:
            raise _too_many()
        self.shapes[len(self.found)] = shape
        self.found.append((shape.rows, self.regions[index].gain))
        return len(self.found) - 1

    def _cross_facets(self, index: int) -> tuple[Floats, list[int]]:
        """The region's facets that are not on a wall, and a piece beyond each."""
        shape = self.shapes[index]
        rows, corners = shape.facets(), _corners(shape)
        rows = rows[np.abs(rows[:, None] - self.walls.rows).max(2).min(1) > _TOUCHING]
        gaps = -values(rows, corners)
        faces = [corners[:, gap <= gap.min() + _TOUCHING] for gap in gaps]
        centres = np.array([face.mean(1) for face in faces]).reshape(len(rows), len(corners))
        guesses = self._pieces_at((centres + _STEPS[0] * rows[:, :-1]).T)
        return rows, [self._cover(index, *facet) for facet in zip(rows, faces, guesses, strict=True)]

    def _cover(self, index: int, row: Floats, face: Floats, guess: int | None) -> int:
        """Find every piece across one facet, and give the one at its centre."""
        patches, across = [face], list[int]()
        for corners in patches:  # the list grows meanwhile
            centre = corners.mean(1)
            other, gap = self._across(index, centre, row[:-1], None if across else guess)
            lost = other is None and _width(corners) > _STEPS[-1] and self._is_decided(centre + _STEPS[0] * row[:-1])
            if len(patches) > _MOST_PATCHES or lost:
                raise SolverError(
                    f"The explicit law is too ill-conditioned; weigh each input in the cost, {_OTHER_WAYS}."
                )
            across.append(index if other is None else other)
            if other is None:  # what lies past the gap may touch no other region
                self._pieces_at(centre[:, None] + row[:-1, None] * _LEAPS)
                continue
            self.entered_from.setdefault(other, index)
            limits, left = with_slack(self.found[other][0], _COVERED + 2 * gap), corners
            for limit in limits[values(limits, corners).max(1) > 0]:
                rest, left = _clipped(left, -limit), _clipped(left, limit)
                patches += [rest] if rest.size and _width(rest) > _COVERED else []
        return across[0]

    def _is_decided(self, point: Floats) -> bool:
        """Where the controller has no answer, its law needs none."""
        return bool(self.solver.solve(np.append(point, 1.0)[:, None]).status[0] != Status.UNDECIDED)

    def _across(self, index: int, point: Floats, normal: Floats, guess: int | None) -> tuple[int | None, float]:
        """The piece nearest to a point of a facet on its far side, and how far it is."""
        best, least = None, np.inf
        for step in _STEPS:
            other = self._pieces_at((point + step * normal)[:, None])[0] if guess is None else guess
            if other is not None and other != index:
                gap = max(float(values(self.found[other][0], point).max()), 0.0)
                best, least = (other, gap) if gap < least else (best, least)
                # A half-space without plans starts the tolerance away.
                if gap <= (_TOUCHING if other in self.shapes else _COVERED):
                    break
            guess = None
        return (best, least) if least <= 2 * _STEPS[-1] else (None, 0.0)


def _width(corners: Floats) -> float:
    """A facet's extent in its narrowest direction."""
    sizes = np.linalg.svd(corners - corners.mean(1, keepdims=True), compute_uv=False)
    return float(np.append(sizes, np.zeros(len(corners)))[len(corners) - 2]) if len(corners) > 1 else np.inf


def _clipped(corners: Floats, row: Floats) -> Floats:
    """The corners of the part of a facet that keeps one row."""
    (height,) = values(row[None], corners)
    kept = height <= 0
    if kept.all() or not kept.any():
        return corners[:, kept]
    share = height[kept, None] / (height[kept, None] - height[~kept])
    crossings = corners[:, kept, None] * (1 - share) + corners[:, None, ~kept] * share
    points = np.hstack([corners[:, kept], crossings.reshape(len(corners), -1)])
    if len(points) < 3 or points.shape[1] <= 2 * len(points):
        return points
    # In these coordinates even a sliver is round, so that its hull is well conditioned.
    spread = np.linalg.svd(points - points.mean(1, keepdims=True), full_matrices=False).Vh[: len(points) - 1]
    return np.asarray(points[:, ConvexHull(spread.T, qhull_options="QJ").vertices])
