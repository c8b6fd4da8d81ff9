"""The check of a level set."""

from typing import Any

import numpy as np
from flint import arb, arb_mat

from feasym.solvers.proofs.checker import claims, squares
from feasym.solvers.proofs.checker.cells import Cells, all_negative, any_of, any_positive, confirm, dot, require, tiles
from feasym.solvers.proofs.checker.claims import Floats, Mask
from feasym.solvers.proofs.checker.formulas import Formulas, gradient_of, jets
from feasym.solvers.proofs.checker.intervals import ZERO, Interval, exactly, magnitude, stack
from feasym.solvers.proofs.checker.loop import Loop
from feasym.symbolic.algebra import exact, substitute


def check_level(claim: claims.LevelCertificate) -> int:
    problem, loop = claim.problem, Loop(claim)
    plant, n = problem.plant, len(claim.centre)
    require(claims.is_smooth(claim.value) and claim.level > 0, "its function is not smooth, or its level not positive")
    require(substitute(claim.value, dict(zip(plant.x, map(exact, claim.centre), strict=True))) == 0, "V is not 0 there")
    require(all(wall.high < 0 for wall in loop.walls(loop.centre)), "its centre is not inside its window")
    inverse = arb_mat(claim.frame.tolist()).inv().tolist()
    offsets = [_ball(Interval(*ends) - centre) for ends, centre in zip(claim.window, loop.centre, strict=True)]
    require(all(abs(dot(row, offsets)) < 1 for row in inverse), "its cells do not cover its window")

    def outside(z: Any, _: Cells) -> list[Any]:
        x = loop.state(z)
        return [loop.value(x)[0] - claim.level, *loop.walls(x)]

    def met(rows: Interval, cells: Cells) -> Mask:
        in_core = (np.maximum(-cells.low, cells.high) <= claim.core).all(0)
        return (in_core | (rows.high[:2] < 0).all(0)) & (rows.high[2:] < 0).all(0)

    root, axes = np.tile([-1.0, 1.0], (n, 1)), np.arange(n)
    if claim.squares:
        squares.check_squares(claim)
    else:
        _check_core(claim, loop)
        settled = any_of((outside, any_positive), (lambda z, _: loop.conditions(loop.state(z)), met))
        confirm(settled, tiles(root, claim.cells, axes), axes, "does not meet the conditions")
    count = len(claim.squares) or len(claim.cells)
    if claim.residual == np.inf:
        return count
    stage = Formulas([*plant.x, *plant.u], [claims.stage_cost(problem)])

    def residual(z: Any, _: Cells) -> list[Any]:
        x = loop.state(z)
        u = loop.policy(x)
        return [loop.change(x, loop.moved(x, u)) + stage(x, u)[0]]

    small = any_of((outside, any_positive), (residual, lambda rows, _: magnitude(rows).high[0] < claim.residual))
    confirm(small, tiles(root, claim.residual_cells, axes), axes, "exceeds the residual's bound")
    return count + len(claim.residual_cells)


@exactly()
def check_limit(claim: claims.LevelCertificate, state: Floats) -> None:
    """That a condition fails at this state, or is a tie or undefined there, just above the level."""
    rows = stack(Loop(claim).conditions(list(map(Interval, state))), 1)
    near = claim.level <= -rows.high[1, 0] < claim.level / claims.GAP**2
    require(near and not all_negative(rows)[0], "no condition fails just above its level, at the state that it names")


def _ball(bounds: Interval) -> Any:
    return arb(float(bounds.low)).union(arb(float(bounds.high)))


def _check_core(claim: claims.LevelCertificate, loop: Loop) -> None:
    """If f(0) = 0, then f = A z, with A within its Jacobian's bounds. So V and its change are quadratic forms."""
    blurred, n = not claims.rests_exactly(claim.problem, claim.value, claim.policy, claim.centre), len(claim.centre)
    require(claim.core > 0, "its core is empty")
    x = loop.state(jets([Interval(-claim.core, claim.core)] * n))
    moved, first = loop.moved(x, loop.policy(x)), loop.moved(loop.centre, loop.policy(loop.centre))

    def matrix(values: Any, at_centre: Any) -> Any:
        blurs = [Interval(-2 / claims.BLUR, 2 / claims.BLUR) * start if blurred else ZERO for start in at_centre]
        zeros = Interval(np.zeros((n, 1)))
        rows = [gradient_of(value) + blur + zeros for value, blur in zip(values, blurs, strict=True)]
        return arb_mat([[_ball(row[j, 0]) for j in range(n)] for row in rows])

    hessian = matrix(loop.gradient(x), loop.gradient(loop.centre))
    twice_value, floor = arb_mat(claim.frame.tolist()).transpose() * hessian, arb(0)
    if loop.continuous:
        fall = -hessian.transpose() * matrix(moved, first)
    else:
        fall = twice_value - matrix(moved, [ZERO] * n).transpose() * matrix(loop.gradient(moved), loop.gradient(first))
        floor += 2 * abs(_ball(loop.value(first)[0])) / claims.BLUR**2 if blurred else 0
    falls = squares.definite(twice_value) and squares.definite(fall, floor)
    require(falls, "V is not shown to fall near the setpoint")
    if blurred:  # V may rise in this box, so runs must not leave the set from there
        x = loop.state([Interval(-claims.BLUR, claims.BLUR)] * n)
        (value,) = loop.value(x if loop.continuous else loop.moved(x, loop.policy(x)))
        require(value.high < claim.level, "its level is within the rounding of its setpoint")
