"""CasADi graphs for the functions whose textbook form overflows, loses a NaN or has no usable derivative.

A branch that is not taken is still evaluated, so each is given an argument at which it stays finite.
"""

import math
from typing import Any

import casadi as ca

from feasym.symbolic.sampling import HOLD_REACH, hold_series


def larger(a: Any, b: Any) -> Any:
    """A NaN on either side selects both. `fmax` would drop it, and a broken constraint would look satisfied."""
    return ca.if_else(ca.logic_not(a < b), a, 0) + ca.if_else(ca.logic_not(b <= a), b, 0)


def smaller(a: Any, b: Any) -> Any:
    return ca.if_else(ca.logic_not(b < a), a, 0) + ca.if_else(ca.logic_not(a <= b), b, 0)


def modulo(x: Any, y: Any) -> Any:
    """With the sign of y. `fmod` is exact, where x - y floor(x / y) is not."""
    rest = ca.fmod(x, y)
    return rest + ca.if_else(rest * ca.sign(y) < 0, y, 0)


def angle(y: Any, x: Any) -> Any:
    """In (-π, π]: a real zero has no sign."""
    turn = ca.atan2(y, x)
    return turn + ca.if_else(ca.logic_and(y == 0, turn < 0), 2 * math.pi, 0)


def sinc(x: Any) -> Any:
    small = ca.fabs(x) < 0.5
    square, far, series = ca.if_else(small, x, 0) ** 2, ca.if_else(small, 1, x), 1
    for k in range(18, 0, -2):
        series = 1 - square * (1 / (k * (k + 1))) * series
    return ca.if_else(small, series, ca.sin(far) / far)


def sech(x: Any) -> Any:
    decay = ca.exp(ca.if_else(x > 0, -x, x))
    return 2 * decay / (1 + decay**2)


def erfc(x: Any) -> Any:
    """Laplace's continued fraction takes over where 1 - erf(x) would cancel."""
    far = fraction = ca.if_else(x > 2, x, 2)
    for k in range(70, 0, -1):
        fraction = far + (k / 2) / fraction
    return ca.if_else(x > 2, ca.exp(-(far**2)) / (math.sqrt(math.pi) * fraction), 1 - ca.erf(x))


def softplus(x: Any) -> Any:
    return ca.if_else(x > 0, x, 0) + ca.log1p(ca.exp(ca.if_else(x > 0, -x, x)))


def scaled_sum(terms: list[tuple[float, Any]]) -> tuple[Any, Any]:
    """Σ c exp(a) over the pairs (c, a), as m and s with the sum equal to s exp(m), where m is the largest a."""
    total, top = terms[0]
    for factor, exponent in terms[1:]:
        rises = exponent > top
        ratio = ca.exp(ca.if_else(rises, top - exponent, exponent - top))
        total = ca.if_else(rises, factor + total * ratio, total + factor * ratio)
        top = ca.if_else(rises, exponent, top)
    return top, total


def solve(matrix: Any, right: Any) -> Any:
    """Gaussian elimination, with the pivots chosen at run time."""
    n = matrix.size1()
    rows = ca.vertsplit(ca.densify(ca.horzcat(matrix, right)))
    for k in range(n):
        for i in range(k + 1, n):
            swap = ca.fabs(rows[i][k]) > ca.fabs(rows[k][k])
            rows[k], rows[i] = ca.if_else(swap, rows[i], rows[k]), ca.if_else(swap, rows[k], rows[i])
        for i in range(k + 1, n):
            rows[i] = rows[i] - rows[i][k] / rows[k][k] * rows[k]
    found: dict[int, Any] = {}
    for k in reversed(range(n)):
        found[k] = (rows[k][0, n:] - sum(rows[k][j] * row for j, row in found.items())) / rows[k][k]
    return ca.vertcat(*(found[k] for k in range(n)))


def matrix_power(matrix: Any, exponent: Any) -> Any:
    count = int(exponent)
    return ca.mpower(matrix if count >= 0 else solve(matrix, ca.SX.eye(matrix.size1())), abs(count))


def hold(jacobian: Any, dt: Any, doublings: Any) -> Any:
    """The hold matrix, or NaN where the plant is too fast for the series."""
    within = ca.norm_fro(jacobian) * ca.fabs(dt) <= HOLD_REACH * 2 ** int(doublings)
    step = ca.if_else(within, dt, math.nan)
    return hold_series(ca.sparsify(jacobian), step, int(doublings), ca.SX.eye(jacobian.size1()))
