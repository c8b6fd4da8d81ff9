"""Checks of level sets, of runs that arrive in them, and of barrier functions."""

from typing import Any

import numpy as np
import sympy as sp
from flint import arb, arb_mat

from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.balls import ZERO, Formulas, any_verified, ball, jets, partial_of, smaller
from feasym.solvers.proofs.checker.cells import Motion, dot, holds, place, require, tiles
from feasym.symbolic.algebra import exact, substitute


class _Loop:
    def __init__(self, claim: claims.LevelCertificate) -> None:
        plant = claim.problem.plant
        self.claim, self.motion, self.n = claim, Motion(claim.problem, claim.sampling), len(plant.x)
        self.continuous = self.motion.method == "continuous"
        self.centre = Formulas([], map(exact, claim.centre))()
        self.window = [list(map(arb, ends)) for ends in claim.window]
        self.frame = [list(map(arb, row)) for row in claim.frame]
        self.value = Formulas(plant.x, [claim.value])
        self.gradient = Formulas(plant.x, [sp.diff(claim.value, x) for x in plant.x])
        self.policy = Formulas(plant.x, claims.within_bounds(plant, claim.policy))

    def state(self, z: Any) -> list[Any]:
        return [dot(row, z) + centre for row, centre in zip(self.frame, self.centre, strict=True)]

    def moved(self, x: Any, u: Any) -> list[Any]:
        return (self.motion.rate if self.continuous else self.motion.step)(x, u, self.motion.nominal)

    def walls(self, x: Any) -> list[Any]:
        return [row for s, (low, high) in zip(x, self.window, strict=True) for row in (low - s, s - high)]

    def where(self, z: Any) -> list[Any]:
        """Any of these being positive puts the state outside the set."""
        x = self.state(z)
        return [self.value(x)[0] - arb(self.claim.level), *self.walls(x)]

    def conditions(self, z: Any) -> list[Any]:
        """The change of V, then -V, then what must be negative in the core too."""
        x = self.state(z)
        u, (value,) = self.policy(x), self.value(x)
        moved = self.moved(x, u)
        change = dot(self.gradient(x), moved) if self.continuous else self.value(moved)[0] - value
        stays = [] if self.continuous else self.walls(moved)
        return [change, -value, *self.walls(x), *stays, *self.motion.rows(x, u, self.motion.nominal)]


def _any_positive(rows: Any) -> bool:
    return any(row > 0 for row in rows)


def _negative(rows: Any) -> bool:
    return all(row < 0 for row in rows)


def check_level(claim: claims.LevelCertificate) -> int:
    problem, loop = claim.problem, _Loop(claim)
    plant, n = problem.plant, loop.n
    require(claims.is_smooth(claim.value) and claim.level > 0, "its function is not smooth, or its level not positive")
    require(substitute(claim.value, dict(zip(plant.x, map(exact, claim.centre), strict=True))) == 0, "V is not 0 there")
    inverse, offsets = (
        arb_mat(loop.frame).inv(),
        [ball(*ends) - c for ends, c in zip(claim.window, loop.centre, strict=True)],
    )
    require(all(abs(dot(row, offsets)) < 1 for row in inverse.tolist()), "its cells do not cover its window")
    _check_core(loop)

    def settled(box: Any) -> bool:
        first = 2 if all(abs(side) < claim.core * (1 + 1e-6) for side in box) else 0
        return any_verified(box, (loop.where, _any_positive), (loop.conditions, lambda rows: _negative(rows[first:])))

    root, axes = [(-1.0, 1.0)] * n, range(n)
    for path, sides in tiles(root, claim.cells, axes):
        require(holds(settled, sides, axes, path), f"{place(path, sides)} does not meet the conditions")
    if claim.residual == np.inf:
        return len(claim.cells)
    stage = Formulas([*plant.x, *plant.u], [claims.stage_cost(problem)])

    def residual(z: Any) -> list[Any]:
        x = loop.state(z)
        return [loop.conditions(z)[0] + stage(x, loop.policy(x))[0]]

    def small(box: Any) -> bool:
        return any_verified(box, (loop.where, _any_positive), (residual, lambda rows: abs(rows[0]) < claim.residual))

    for path, sides in tiles(root, claim.residual_cells, axes):
        require(holds(small, sides, axes, path), f"{place(path, sides)} exceeds the residual's bound")
    return len(claim.cells) + len(claim.residual_cells)


def _check_core(loop: _Loop) -> None:
    """If f(0) = 0, then f = A z, with A within its Jacobian's bounds. So V and its change are quadratic forms."""
    claim, n = loop.claim, loop.n
    blurred = not claims.rests_exactly(claim.problem, claim.value, claim.policy, claim.centre)
    side = claim.core * (1 + 2e-6)
    x = loop.state(jets([ball(-side, side)] * n))
    moved, first = loop.moved(x, loop.policy(x)), loop.moved(loop.centre, loop.policy(loop.centre))

    def matrix(values: Any, at_centre: Any) -> Any:
        blur = [ball(-2, 2) * start / claims.BLUR if blurred else ZERO for start in at_centre]
        return arb_mat(
            [[partial_of(value, j) + extra for j in range(n)] for value, extra in zip(values, blur, strict=True)]
        )

    hessian = matrix(loop.gradient(x), loop.gradient(loop.centre))
    twice_value, floor = arb_mat(loop.frame).transpose() * hessian, ZERO
    if loop.continuous:
        fall = -hessian.transpose() * matrix(moved, first)
    else:
        fall = twice_value - matrix(moved, [ZERO] * n).transpose() * matrix(loop.gradient(moved), loop.gradient(first))
        floor = 2 * abs(loop.value(first)[0]) / claims.BLUR**2 if blurred else ZERO
    require(_definite(twice_value, ZERO) and _definite(fall, floor), "V is not shown to fall near the setpoint")


def _definite(matrix: Any, floor: Any) -> bool:
    """By elimination on the midpoint, less the norm of the radii."""
    rows = ((matrix + matrix.transpose()) * arb(0.5)).tolist()
    if not all(entry.is_finite() for row in rows for entry in row):
        return False
    shift = floor + max(sum((entry.rad() for entry in row), ZERO).upper() for row in rows)
    rows = [[entry.mid() - shift * (i == j) for j, entry in enumerate(row)] for i, row in enumerate(rows)]
    while rows and rows[0][0] > 0:
        top, *rest = rows
        rows = [
            [entry - row[0] * above / top[0] for entry, above in zip(row[1:], top[1:], strict=True)] for row in rest
        ]
    return not rows


def check_arrivals(claim: claims.ArrivalCertificate) -> int:
    count, loop = check_level(claim.region), _Loop(claim.region)
    plant, motion = claim.problem.plant, loop.motion
    require(not loop.continuous, "its region is not one of the sampled plant")
    turns = [(i, *plant.window[i]) for i, state in enumerate(plant.states) if state.periodic]
    for start, steps in zip(claim.states, claim.steps, strict=True):
        x, fault = list(map(arb, start)), f"the run from {start.tolist()} does not arrive safely"
        for _ in range(steps):
            u = loop.policy(x)
            require(all(row < 0 for row in motion.rows(x, u, motion.nominal)), fault)
            require(all(low <= x[i] < high for i, low, high in turns), fault)
            x = loop.moved(x, u)
        require(loop.value(x)[0] < claim.region.level and all(row < 0 for row in loop.walls(x)), fault)
    return count + len(claim.steps)


def check_barrier(claim: claims.BarrierCertificate) -> int:
    problem, motion = claim.problem, Motion(claim.problem, claim.sampling)
    plant, w, (rate,) = problem.plant, motion.disturbances, Formulas([], [exact(claim.rate)])()
    continuous, count = motion.method == "continuous", len(claim.functions)
    rows = [*claim.functions, *(h for h in claims.rows(problem, False) if h not in claim.functions)]
    rows += claims.seams(problem, claim.functions)
    require(claim.rate > 0 and (continuous or claim.rate <= 1), "its rate is out of range")
    require(not continuous or all(map(claims.is_smooth, claim.functions)), "its function is not smooth")
    values = Formulas([*plant.x, *plant.w], rows)
    smooth = [continuous and claims.is_smooth(h) and not h.has(*plant.w) for h in rows]
    gradients = [
        Formulas(plant.x, [sp.diff(h, x) for x in plant.x]) if ok else None for h, ok in zip(rows, smooth, strict=True)
    ]
    policy = None if claim.policy is None else Formulas(plant.x, claims.within_bounds(plant, claim.policy))
    inputs, axes = dict(zip(claim.cells.tolist(), claim.inputs, strict=True)), range(len(plant.x))

    def conditions(x: Any) -> list[Any]:
        u, now = policy(x) if policy else held, values(x, w)
        if continuous:
            f = motion.rate(x, u, w)
            kept = [
                dot(gradient(x), f) + h * rate if gradient else h for h, gradient in zip(now, gradients, strict=True)
            ]
            kept[count:] = map(smaller, kept[count:], now[count:], strict=True)
        else:
            kept = values(motion.step(x, u, w), w)
            kept[:count] = [after - h * (1 - rate) for after, h in zip(kept[:count], now[:count], strict=True)]
        return kept + motion.input_rows(x, u, w)

    def settled(box: Any) -> bool:
        return any_verified(box, (lambda x: values(x, w), _any_positive), (conditions, _negative))

    for path, sides in tiles(claims.outward(plant.window), claim.cells, axes):
        held = [] if policy else motion.bounded(map(arb, inputs[path]))
        require(holds(settled, sides, axes, path), f"{place(path, sides)} does not meet the conditions")
    return len(claim.cells)
