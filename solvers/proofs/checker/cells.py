"""The cells of a certificate, and the plant that acts on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from flint import arb

from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.balls import Formulas, ball
from feasym.symbolic.problem import Problem
from feasym.symbolic.sampling import advance

Sides = list[tuple[float, float]]
_SPARE_HALVINGS = 12


class RejectedError(Exception):
    """The certificate does not show what it claims."""


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise RejectedError(otherwise)


def halves(sides: Sides, axis: int) -> list[Sides]:
    low, high = sides[axis]
    middle = (low + high) / 2
    return [[*sides[:axis], side, *sides[axis + 1 :]] for side in ((low, middle), (middle, high))]


def tiles(root: Any, cells: Iterable[int], schedule: Sequence[int]) -> Iterator[tuple[int, Sides]]:
    """Each cell with its box, once the cells are known to cover the root."""
    named, found = set(map(int, cells)), []
    pending = [(1, [(float(low), float(high)) for low, high in root])]
    while pending:
        path, sides = pending.pop()
        if path in named:
            found.append((path, sides))
            continue
        depth = path.bit_length() - 1
        require(depth < claims.DEEPEST and len(schedule), "its cells leave a gap")
        pending += enumerate(halves(sides, schedule[depth % len(schedule)]), 2 * path)
    require(len(found) == len(named), "its cells overlap")
    return iter(found)


def holds(test: Callable[[list[Any]], bool], sides: Sides, schedule: Sequence[int], path: int = 1) -> bool:
    """Balls are a little wider than the search's intervals, so a cell may be halved a few times more."""

    def within(sides: Sides, depth: int, spare: int) -> bool:
        if test([ball(*side) for side in sides]):
            return True
        parts = halves(sides, schedule[depth % len(schedule)]) if spare and len(schedule) else []
        return bool(parts) and all(within(part, depth + 1, spare - 1) for part in parts)

    return within(sides, path.bit_length() - 1, _SPARE_HALVINGS)


def dot(left: Iterable[Any], right: Iterable[Any]) -> Any:
    return sum((a * b for a, b in zip(left, right, strict=True)), arb(0))


class Motion:
    """A problem's dynamics and constraints, as functions of lists of balls or jets."""

    def __init__(self, problem: Problem, sampling: claims.Sampling) -> None:
        self.plant = plant = problem.plant
        self.method, self.substeps = sampling
        allowed = {"discrete": ["discrete"], "caputo": []}.get(plant.kind) or ["continuous"] * (plant.kind != "caputo")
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
        self.rate = Formulas([*plant.x, *plant.u, *plant.w], map(plant.bind, plant.f))
        self.state_rows = Formulas([*plant.x, *plant.w], claims.rows(problem, False))
        self.input_rows = Formulas([*plant.x, *plant.u, *plant.w], claims.rows(problem, True))
        self.bounded = Formulas(plant.u, claims.within_bounds(plant, plant.u))
        self.nominal = Formulas([], [plant.bind(w.usual) for w in plant.disturbances])()
        self.disturbances = [ball(*ends) for ends in claims.outward(plant.ranges(plant.disturbances))]
        self.dt = Formulas([], [plant.bind(plant.step)])()[0] if plant.step is not None else None
        self.hold = [list(map(arb, row)) for row in claims.hold(plant)] if self.method == "exact" else []

    def rows(self, x: Any, u: Any, w: Any) -> list[Any]:
        return self.state_rows(x, w) + self.input_rows(x, u, w)

    def step(self, x: Any, u: Any, w: Any) -> list[Any]:
        if self.method == "discrete":
            return self.rate(x, u, w)
        if self.method == "exact":
            rate = self.rate(x, u, w)
            after = [state + dot(row, rate) for state, row in zip(x, self.hold, strict=True)]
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


def place(path: int, sides: Sides) -> str:
    return f"cell {path}, about ({', '.join(f'{np.mean(side):.4g}' for side in sides[:6])}),"
