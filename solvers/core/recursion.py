"""The largest invariant polyhedron of a linear plant: Ω ← {x : some input keeps the limits and takes x into Ω}."""

from dataclasses import dataclass

import numpy as np

from feasym.solvers.core.affine import AffineSystem
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.polyhedra import FLAT, ZERO, Shape, TooManyFacetsError, values

_MOST_STEPS = 3000
_WORK = 30_000  # the facets of all iterates together
_WORK_OF_A_PROGRAM = 25  # what a facet counts for where each is pruned by its own linear program
_MOST_FACETS = {5: 600, 6: 250}
_FEW_FACETS = 50  # more, cutting ever less, become too nearly parallel for a hull
_FINITE_END = 1e4  # a recursion that ends does so with a jump of this many round-offs; one that converges, without


@dataclass(frozen=True)
class Bounds:
    """`inner` is invariant, and no invariant set reaches beyond `outer`. `inner` is None where none was found."""

    inner: Shape | None
    outer: Shape
    exact: bool


@dataclass(frozen=True)
class _Iterate:
    """`change` is how much the last step cut from `previous`."""

    shape: Shape
    previous: Shape
    change: float
    ended: bool
    crowded: bool = False


def largest_invariant(system: AffineSystem, view: Floats, noise: float) -> Bounds:
    """Every iterate is an outer bound. Where the recursion does not end, the inner bound serves the box `view`."""
    noise = max(noise, ZERO)
    last = _descend(system, Shape.of(np.empty((0, system.n + 1))), view, noise)
    if last.ended:
        return Bounds(last.shape, last.shape, True)
    if last.crowded:
        return Bounds(None, last.shape, False)
    if last.change <= max(noise, FLAT) or last.shape.bounded:
        return Bounds(_inside(system, last, noise), last.shape, False)

    # The set keeps changing far away. Fence that part off, on as few sides as will do.
    seen, found = last.shape.cut(view), []
    for fence in _fences(last, view):
        inner = _inside(system, _descend(system, last.shape.cut(fence), view, noise), noise)
        if inner is not None and not inner.empty:
            found.append((seen.excess(inner.rows), inner))
            if found[-1][0] <= FLAT:
                break
    return Bounds(min(found, key=lambda pair: pair[0])[1] if found else None, last.shape, False)


def stages(system: AffineSystem, first: Shape, steps: int, noise: float) -> tuple[list[Shape], bool]:
    """From `first`, the sets that can be taken into the one before, and whether they are all of up to `steps` steps.

    They end early on one that is empty or that repeats, and where the work runs out.
    """
    found, work, noise = [first], 0, max(noise, ZERO)
    while len(found) <= steps and not (last := found[-1]).empty:
        if work >= _WORK or len(found) > _MOST_STEPS:
            return found, False
        try:
            following = Shape.of(system.before(last.rows), last.centre)
        except TooManyFacetsError:
            return found, False
        if max(last.excess(following.rows), following.excess(last.rows)) <= noise:
            break
        found.append(following)
        work += _work(following)
    return found, True


def _step(system: AffineSystem, shape: Shape, target: Floats) -> Shape:
    return shape.cut(system.before(target))


def _work(shape: Shape) -> int:
    if len(shape.rows) > _MOST_FACETS.get(shape.rows.shape[1] - 1, 2000):
        return _WORK
    return len(shape.rows) * (_WORK_OF_A_PROGRAM if shape.generators is None else 1)


def _descend(system: AffineSystem, shape: Shape, view: Floats, noise: float) -> _Iterate:
    previous, change, work, last_seen = shape, np.inf, 0, 0
    for count in range(_MOST_STEPS):
        try:
            following = _step(system, shape, shape.rows)
        except TooManyFacetsError:
            return _Iterate(shape, previous, change, False, True)
        if following.empty:
            return _Iterate(following, shape, 0.0, True)
        cut = shape.excess(following.rows)
        ended = cut <= max(noise, FLAT) and change > _FINITE_END * max(cut, noise)
        if ended or cut <= noise or (cut <= FLAT and len(shape.rows) > _FEW_FACETS):
            return _Iterate(shape, previous, max(cut, 0.0), ended)
        if shape.generators is None or shape.bounded or shape.cut(view).excess(following.rows) > noise:
            last_seen = count
        previous, shape, change, work = shape, following, cut, work + _work(following)
        if work >= _WORK:
            return _Iterate(shape, previous, change, False, change > 1e-4)
        if count > 2 * last_seen + 20:
            break
    return _Iterate(shape, previous, change, False)


def _inside(system: AffineSystem, last: _Iterate, noise: float) -> Shape | None:
    """An invariant set just inside an iterate.

    Aim each step at Ω shrunk by ε. Once the result holds that shrunk set, it is invariant.
    """
    shape = last.shape
    if last.ended or (shape.flat and last.change <= noise):
        return shape
    shrink, work = max(4 * last.change, 100 * noise) * np.eye(system.n + 1)[-1], 0
    while work < _WORK // 4:
        try:
            target = Shape.of(shape.rows + shrink, shape.centre)
            following = _step(system, shape, target.rows)
        except TooManyFacetsError:
            break
        if following.empty:
            break
        if target.excess(following.rows) <= 10 * noise:
            return following
        shape, work = following, work + 10 + _work(following)
    return None


def _fences(last: _Iterate, view: Floats) -> list[Floats]:
    """The sides of the view beyond which the last step cut: each alone, and then all sides."""
    generators = last.previous.generators
    if generators is None:
        return [view]
    removed = generators[(last.shape.rows @ generators.T).max(0) > ZERO]
    sides = view[(view @ removed.T > 0).any(1)]
    if last.shape.centre is not None:
        sides = sides[np.argsort(values(sides, last.shape.centre))]
    return [*sides[:, None], view]
