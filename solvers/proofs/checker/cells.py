"""The cells of a certificate, and the plant that acts on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.claims import Floats, Ints, Mask
from feasym.solvers.proofs.checker.formulas import Formulas, gradient_of, jets, value_of
from feasym.solvers.proofs.checker.intervals import Interval, stack, where
from feasym.symbolic.errors import SolverError
from feasym.symbolic.problem import Problem
from feasym.symbolic.sampling import advance

_SPARE_HALVINGS = 12
_BATCH = 4096


class RejectedError(SolverError):
    """The certificate does not show what it claims. `cell` is (axis, end), if one is to blame."""

    def __init__(self, fault: str, cell: Floats | None = None) -> None:
        super().__init__(f"The certificate is rejected: {fault}.")
        self.cell = cell


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise RejectedError(otherwise)


class Cells(NamedTuple):
    """One column a box. `index` is the certificate's cell that it is part of, and `depth` counts its halvings."""

    low: Floats
    high: Floats
    index: Ints  # type: ignore[assignment]
    depth: Ints

    def take(self, chosen: Any) -> Cells:
        return Cells._make(array[..., chosen] for array in self)

    def halved(self, schedule: Ints) -> Cells:
        both = self.take(np.arange(2 * len(self.index)) // 2)
        axis, column = schedule[self.depth % len(schedule)], np.arange(len(self.index))
        both.high[axis, 2 * column] = both.low[axis, 2 * column + 1] = ((self.low + self.high) / 2)[axis, column]
        return both._replace(depth=both.depth + 1)

    @property
    def sides(self) -> list[Interval]:
        return list(map(Interval, self.low, self.high, strict=True))


def tiles(root: Floats, paths: Ints, schedule: Ints, owners: Ints | None = None, count: int = 1) -> Cells:
    """The boxes of the paths, once those of each of `count` owners are known to cover the root."""
    depth = np.searchsorted(1 << np.arange(claims.DEEPEST + 2), paths, "right") - 1
    require(((depth >= 0) & (depth <= claims.DEEPEST * bool(len(schedule)))).all(), "a path names no cell")
    # In the order of the tree's leaves, each cell must start where the one before it ends.
    owners, size = np.zeros(len(paths), int) if owners is None else owners, 1 << (claims.DEEPEST - depth)
    start = (paths - (1 << depth)) * size
    order = np.lexsort((start, owners))
    joined = np.array_equal(start[order], np.roll((start + size)[order], 1) % (1 << claims.DEEPEST))
    whole = np.array_equal(owners[order], np.cumsum(start[order] == 0) - 1) and (start == 0).sum() == count
    require(joined and whole and (owners >= 0).all(), "its cells leave a gap, or overlap")
    low, high = np.repeat(root.T[:, :, None], len(paths), 2)
    for level in range(depth.max(initial=0)):
        axis, deeper = schedule[level % len(schedule)], np.flatnonzero(depth > level)
        upper, middle = (paths[deeper] >> (depth[deeper] - 1 - level)) % 2 == 1, (low[axis] + high[axis]) / 2
        low[axis, deeper[upper]], high[axis, deeper[~upper]] = middle[deeper[upper]], middle[deeper[~upper]]
    return Cells(low, high, np.arange(len(paths)), depth)


Test = Callable[[Cells], Mask]
Rows = Callable[[list[Any], Cells], list[Any]]


def confirm(test: Test, cells: Cells, schedule: Ints, fault: str) -> None:
    """The search's bounds may be a little tighter than these, so a cell may be halved a few times more."""

    def within(cells: Cells, spare: int) -> None:
        for start in range(0, len(cells.index), _BATCH):
            batch = cells.take(slice(start, start + _BATCH))
            if not len((left := batch.take(~test(batch))).index):
                continue
            if not (spare and len(schedule)):
                cell = np.column_stack([left.low[:, 0], left.high[:, 0]])
                raise RejectedError(f"the cell about ({', '.join(f'{at:.4g}' for at in cell.mean(1))}) {fault}", cell)
            within(left.halved(schedule), spare - 1)

    within(cells, _SPARE_HALVINGS)


def any_of(*reasons: tuple[Rows, Callable[[Interval, Cells], Mask]]) -> Test:
    """The test that for some (function, accept), the function's bounds are accepted.

    Plain bounds go first, and then the mean-value form, which costs far more.
    """

    def test(cells: Cells) -> Mask:
        settled = np.zeros(len(cells.index), bool)
        for bound in (plain_bounds, mean_value_form):
            for function, accept in reasons:
                if len((left := cells.take(~settled)).index):
                    settled[~settled] = accept(bound(function, left), left)
        return settled

    return test


def plain_bounds(function: Rows, cells: Cells) -> Interval:
    return stack(function(cells.sides, cells), len(cells.index))


def mean_value_form(function: Rows, cells: Cells) -> Interval:
    """f(box) is within f(m) + f'(box) (box - m), and within its plain bounds."""
    middle, bounds = np.clip((cells.low + cells.high) / 2, cells.low, cells.high), []
    offsets, points = Interval(cells.low, cells.high) - Interval(middle), list(map(Interval, middle))
    for whole, form in zip(function(jets(cells.sides), cells), function(points, cells), strict=True):
        plain, terms = value_of(whole), gradient_of(whole) * offsets
        form = sum((terms[axis] for axis in range(len(middle))), form)
        cut = Interval(np.maximum(plain.low, form.low), np.minimum(plain.high, form.high))
        bounds.append(where(form.defined, cut, plain))
    return stack(bounds, len(cells.index))


def any_positive(rows: Interval, _: Any = None) -> Mask:
    return (rows.low > 0).any(0)


def all_negative(rows: Interval, _: Any = None) -> Mask:
    return (rows.high < 0).all(0)


def dot(left: Iterable[Any], right: Iterable[Any]) -> Any:
    first, *rest = (a * b for a, b in zip(left, right, strict=True))
    return sum(rest, first)


def affine(offset: Any, matrix: Floats, columns: Sequence[sp.Expr]) -> list[sp.Expr]:
    """offset + matrix columns, with the floats of the matrix taken exactly."""
    return [start + dot(map(sp.Rational, row), columns) for start, row in zip(offset, matrix, strict=True)]


class Motion:
    """A problem's dynamics and constraints, as functions of lists of intervals or jets, or of what `formulas` takes."""

    def __init__(self, problem: Problem, sampling: claims.Sampling, formulas: Any = Formulas) -> None:
        self.plant = plant = problem.plant
        self.method, self.substeps = sampling
        allowed = {"discrete": ["discrete"], "caputo": []}.get(plant.kind, ["continuous"])
        if plant.kind == "continuous" and plant.dt is not None:
            stated_method = [plant.method] if plant.method in ("euler", "rk4") else []
            allowed += stated_method or ["exact"] * plant.is_linear + ["rk4"] * (not plant.samples_exactly)
        stated = (
            plant.method in (None, "exact")
            or self.method == "continuous"
            or self.substeps == plant.number(plant.substeps or 1)
        )
        require(self.method in allowed and stated, "it samples the plant otherwise than the model does")
        require(self.method == "continuous" or self.substeps >= 1, "its step has no substeps")
        self.rate = formulas([*plant.x, *plant.u, *plant.w], map(plant.bind, plant.f))
        self.state_rows = formulas([*plant.x, *plant.w], claims.rows(problem, False))
        self.input_rows = formulas([*plant.x, *plant.u, *plant.w], claims.rows(problem, True))
        self.bounded = formulas(plant.u, claims.within_bounds(plant, plant.u))
        self.nominal = formulas([], [plant.bind(w.usual) for w in plant.disturbances])()
        self.disturbances = [Interval(*ends) for ends in claims.outward(plant.ranges(plant.disturbances))]
        self.dt = formulas([], [plant.bind(plant.step)])()[0] if plant.step is not None else None
        if self.method == "exact":
            rates = [sp.Dummy() for _ in plant.x]
            self._exact_step = formulas([*plant.x, *rates], affine(plant.x, claims.hold(plant), rates))

    def rows(self, x: Any, u: Any, w: Any) -> list[Any]:
        return self.state_rows(x, w) + self.input_rows(x, u, w)

    def step(self, x: Any, u: Any, w: Any) -> list[Any]:
        if self.method == "discrete":
            return self.rate(x, u, w)
        if self.method == "exact":
            after = self._exact_step(x, self.rate(x, u, w))
        else:
            after = advance(
                self.method, self.substeps, lambda _, at: _Column(self.rate(at, u, w)), 0, _Column(x), self.dt
            )
        return [u[self.plant.held[i]] if i in self.plant.held else state for i, state in enumerate(after)]


class _Column:
    def __init__(self, entries: Iterable[Any]) -> None:
        self.entries = list(entries)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.entries)

    def __add__(self, other: _Column) -> _Column:
        return _Column([a + b for a, b in zip(self.entries, other.entries, strict=True)])

    def __rmul__(self, factor: Any) -> _Column:
        return _Column([entry * factor for entry in self.entries])
