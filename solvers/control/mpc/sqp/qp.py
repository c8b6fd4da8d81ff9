"""A small dense QP with priced rows, by the dual active-set method of Goldfarb and Idnani.

    minimise ½ dᵀ H d + q·d + Σ penalty_j max(0, (g + G d)_j)   subject to  low <= d <= high

An infinite penalty makes a row hard, and zero leaves it out. A row whose multiplier reaches its penalty is
reversed: from then on it is paid for, and counts as broken when it holds strictly. It is called from inside the
compiled SQP loop, where a call into CasADi would cost several times the solve.
"""

import math

from feasym.codegen.jit import inner
from feasym.solvers.control.mpc.sqp.space import QP
from feasym.solvers.core.arrays import Floats

_EXACT = 1e-13
_ROUND_OFF = 1e-10
_IMPLIED = 2  # in `is_active`: it holds because the active constraints do


@inner
def factor(s: QP) -> bool:
    """Replace the lower triangle of H, held in `s.triangle`, and set `s.root`. False if H is not positive definite."""
    L, root, size = s.triangle, s.root, len(s.d)
    for i in range(size):
        for j in range(i + 1):
            rest = L[i, j]
            for k in range(j):
                rest -= L[i, k] * L[j, k]
            if j < i:
                L[i, j] = rest * root[j, j]
            elif not rest > 1e-13 * abs(L[i, i]):
                return False
            else:
                L[i, i] = math.sqrt(rest)
        for j in range(size):
            root[i, j] = 1.0 if j == i else 0.0
        for k in range(i):
            entry = L[i, k]
            for j in range(k + 1):
                root[i, j] -= entry * root[k, j]
        inverse = 1 / L[i, i]
        for j in range(i + 1):
            root[i, j] *= inverse
    return True


@inner
def solve_qp(s: QP, G: Floats) -> bool:
    """Set `s.d` and `s.y`, using up `s.root`. G is (variable, row). False if the hard rows cannot all hold."""
    size, rows = G.shape
    J, d = s.root, s.d
    normal, image, step, trade, u = s.vectors[0], s.vectors[1], s.vectors[2], s.vectors[3], s.vectors[4]
    for i in range(size):
        d[i] = 0.0
    for k in range(size):
        along = 0.0
        for i in range(size):
            along += J[k, i] * s.q[i]
        for i in range(size):
            d[i] -= along * J[k, i]
    for j in range(rows):
        s.sign[j] = 1.0
    for j in range(2 * size + rows):
        s.is_active[j] = 0

    count, new, excess, paid = 0, -1, 0.0, 0.0
    for _ in range(50 + 10 * (size + rows)):
        if new < 0:
            new, excess = _most_broken(s, G)
            paid = 0.0
        if new < 0:
            for j in range(rows):
                s.y[j] = s.penalty[j] if s.sign[j] < 0 else 0.0
            for k in range(count):
                if s.active[k] >= 2 * size:
                    s.y[s.active[k] - 2 * size] += s.sign[s.active[k] - 2 * size] * u[k]
            return True

        # `step` moves d along the active constraints, and `trade` is what their multipliers give up for it.
        whole, free = 0.0, 0.0
        for i in range(size):
            normal[i] = s.sign[new - 2 * size] * G[i, new - 2 * size] if new >= 2 * size else 0.0
            step[i] = 0.0
        for k in range(size):
            along = 0.0 if new >= 2 * size else J[k, new] if new < size else -J[k, new - size]
            for i in range(size if new >= 2 * size else 0):
                along += J[k, i] * normal[i]
            image[k] = along
            whole += along**2
            if k >= count:
                free += along**2
                for i in range(size):
                    step[i] -= along * J[k, i]
        for k in range(count - 1, -1, -1):
            rest = image[k]
            for i in range(k + 1, count):
                rest -= s.triangle[k, i] * trade[i]
            trade[k] = rest / s.triangle[k, k]

        full = excess / free if free > 1e-20 * whole else math.inf
        if full == math.inf and paid == 0 and excess < _ROUND_OFF:  # such as the other half of an equality
            s.is_active[new], new = _IMPLIED, -1
            continue
        length, blocking = _cap(s, new) - paid, -1
        for k in range(count):
            room = u[k] if trade[k] > 0 else _cap(s, s.active[k]) - u[k]
            if room < length * abs(trade[k]):
                length, blocking = max(room, 0.0) / abs(trade[k]), k
        taken = min(length, full)
        if not taken < math.inf:
            return False
        for i in range(size if full < math.inf else 0):
            d[i] += taken * step[i]
        for k in range(count):
            u[k] -= taken * trade[k]
        paid, excess = paid + taken, excess - taken * free

        if full <= length:
            _add(s, count, math.sqrt(free))
            s.active[count], s.is_active[new], u[count] = new, 1, paid
            count, new = count + 1, -1
        elif blocking < 0:
            s.sign[new - 2 * size], new = -s.sign[new - 2 * size], -1
        else:
            if trade[blocking] < 0:
                s.sign[s.active[blocking] - 2 * size] *= -1
            _drop(s, count, blocking)
            count -= 1
    return False


@inner
def _cap(s: QP, constraint: int) -> float:
    return s.penalty[constraint - 2 * len(s.d)] if constraint >= 2 * len(s.d) else math.inf


@inner
def _most_broken(s: QP, G: Floats) -> tuple[int, float]:
    """The worst bound if any is broken, as bounds are cheap to test; else the worst row; else -1."""
    size, rows = G.shape
    found, worst = -1, _EXACT
    for i in range(size):
        if not (s.is_active[i] or s.is_active[size + i]):
            if s.d[i] - s.high[i] > worst:
                found, worst = i, s.d[i] - s.high[i]
            if s.low[i] - s.d[i] > worst:
                found, worst = size + i, s.low[i] - s.d[i]
    if found >= 0:
        return found, worst
    values = s.values
    for j in range(rows):
        values[j] = s.g[j]
    for i in range(size):
        entry = s.d[i]
        for j in range(rows):
            values[j] += entry * G[i, j]
    for j in range(rows):
        if s.sign[j] * values[j] > worst and s.penalty[j] > 0 and not s.is_active[2 * size + j]:
            found, worst = 2 * size + j, s.sign[j] * values[j]
    return found, worst


@inner
def _add(s: QP, count: int, length: float) -> None:
    """Reflect the free rows of the root so that only the first of them sees the new normal."""
    J, image, step, size = s.root, s.vectors[1], s.vectors[2], len(s.d)
    pivot = -math.copysign(length, image[count])
    image[count] -= pivot
    for i in range(size):
        step[i] = (step[i] + pivot * J[count, i]) / (pivot * image[count])
    for k in range(count, size):
        entry = image[k]
        for i in range(size):
            J[k, i] -= entry * step[i]
    for k in range(count):
        s.triangle[k, count] = image[k]
    s.triangle[count, count] = pivot


@inner
def _drop(s: QP, count: int, leaving: int) -> None:
    """Take a column out of the triangle, and rotate it and the root back into shape."""
    J, R, u = s.root, s.triangle, s.vectors[4]
    for j in range(len(s.is_active)):
        if j == s.active[leaving] or s.is_active[j] == _IMPLIED:
            s.is_active[j] = 0
    for k in range(leaving, count - 1):
        s.active[k], u[k] = s.active[k + 1], u[k + 1]
        for i in range(k + 2):
            R[i, k] = R[i, k + 1]
    for k in range(leaving, count - 1):
        length = math.sqrt(R[k, k] ** 2 + R[k + 1, k] ** 2)
        cosine, sine = R[k, k] / length, R[k + 1, k] / length
        for i in range(k, count - 1):
            R[k, i], R[k + 1, i] = cosine * R[k, i] + sine * R[k + 1, i], cosine * R[k + 1, i] - sine * R[k, i]
        for i in range(len(s.d)):
            J[k, i], J[k + 1, i] = cosine * J[k, i] + sine * J[k + 1, i], cosine * J[k + 1, i] - sine * J[k, i]
