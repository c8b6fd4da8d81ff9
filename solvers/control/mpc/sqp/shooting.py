"""A plan put through the plant, and the exact derivatives of its cost and rows. Compiled once, for every model."""

import math

from feasym.codegen.jit import call, inner
from feasym.solvers.control.mpc.sqp.program import HESSIAN, JACOBIAN, STAGE, TERMINAL, VALUE, Program
from feasym.solvers.control.mpc.sqp.space import Work
from feasym.solvers.core.arrays import Floats


@inner
def _evaluate(p: Program, address: int, w: Work, substep: int, plan: Floats, first: int) -> None:
    """Call a stage function at a point of the path, with the inputs that start at `plan[first]`."""
    n, argument = w.path.shape[1], w.argument
    for a in range(n):
        argument[a] = w.path[substep, a]
    for c in range(w.chain.shape[1] - n):
        argument[n + c] = plan[first + c]
    for c in range(p.signals.shape[1]):
        argument[p.first_signal + c] = p.signals[substep // p.substeps, c]
    call(address, argument, w.result)


@inner
def _usable(value: float) -> float:
    """A derivative at a kink or a pole counts as zero. The replay still judges the plan."""
    return value if math.isfinite(value) else 0.0


@inner
def replay(p: Program, w: Work, plan: Floats, feedback: bool) -> float:
    """Fill the path and the rows from `w.path[0]`, and give the cost with its soft penalties, infinite if not a number.

    With `feedback`, the plan is written by the program's linear gain on the way.
    """
    m, n, steps = p.gain.shape[0], w.path.shape[1], len(w.step_jacobians)
    cost, poison = 0.0, 0.0
    for i in range(steps + 1):
        at, first = i * p.substeps, min(i, steps - 1) * m
        for c in range(m if feedback and i < steps else 0):
            value = p.gain[c, n]
            for a in range(n):
                value += p.gain[c, a] * w.path[at, a]
            plan[first + c] = min(max(_usable(value), p.low[first + c]), p.high[first + c])
        _evaluate(p, p.terms[VALUE], w, at, plan, first)
        for t in range(w.terms.shape[1]):
            w.terms[i, t] = w.result[t]
        cost += w.result[STAGE if i < steps else TERMINAL]
        for k in range(at, at + p.substeps if i < steps else 0):
            _evaluate(p, p.dynamics[VALUE], w, k, plan, first)
            for a in range(n):
                w.path[k + 1, a] = w.result[a]
                poison += 0.0 * w.result[a]
    for j in range(len(w.rows)):
        row = w.terms[p.row_step[j], p.row_term[j]]
        if p.row_decay[j] > 0:
            row -= p.row_decay[j] * w.terms[p.row_earlier[j], p.row_term[j]]
        w.rows[j] = math.inf if math.isnan(row) else max(row, -1e100)
        if w.rows[j] > 0 and p.row_weight[j] < math.inf:
            cost += p.row_weight[j] * w.rows[j]
    for j in range(len(plan)):
        cost += 0.5 * p.tie_break * plan[j] ** 2
    return cost if math.isfinite(cost + poison) else math.inf


@inner
def violation(p: Program, w: Work) -> tuple[float, float]:
    """The sum and the largest of what the last replay missed its hard rows by."""
    total, worst = 0.0, 0.0
    for j in range(len(w.rows)):
        if w.rows[j] > 0 and p.row_weight[j] == math.inf and not p.row_fixed[j]:
            total, worst = total + w.rows[j], max(worst, w.rows[j])
    return total, worst


@inner
def differentiate_terms(p: Program, w: Work, plan: Floats) -> None:
    steps, (_, width, terms) = len(w.step_jacobians), w.term_gradients.shape
    for i in range(steps + 1):
        _evaluate(p, p.terms[JACOBIAN], w, i * p.substeps, plan, min(i, steps - 1) * p.gain.shape[0])
        for b in range(width):
            for t in range(terms):
                w.term_gradients[i, b, t] = _usable(w.result[b * terms + t])


@inner
def linearise(p: Program, w: Work, plan: Floats) -> None:
    """The cost's gradient and the rows' Jacobian at the last replay. `differentiate_terms` comes first."""
    (steps, width, n), size, S = w.step_jacobians.shape, len(plan), w.sensitivity
    m = width - n
    for i in range(steps):
        _chain_substeps(p, w, plan, i)
        for a in range(n):
            for j in range(i * m):
                S[i + 1, a, j] = 0.0
            for b in range(n):
                slope = w.step_jacobians[i, b, a]
                for j in range(i * m):
                    S[i + 1, a, j] += slope * S[i, b, j]
            for c in range(m):
                S[i + 1, a, i * m + c] = w.step_jacobians[i, n + c, a]
    for j in range(size):
        w.gradient[j] = p.tie_break * plan[j] + w.term_gradients[j // m, n + j % m, STAGE]
    for i in range(1, steps + 1):
        for a in range(n):
            slope = w.term_gradients[i, a, STAGE if i < steps else TERMINAL]
            for j in range(i * m):
                w.gradient[j] += slope * S[i, a, j]
    for r in range(len(w.rows)):
        i, earlier, t = p.row_step[r], p.row_earlier[r], p.row_term[r]
        for j in range(size):
            w.jacobian[j, r] = 0.0
        for a in range(n):
            slope, decayed = w.term_gradients[i, a, t], p.row_decay[r] * w.term_gradients[earlier, a, t]
            for j in range(i * m if slope != 0 or decayed != 0 else 0):
                w.jacobian[j, r] += slope * S[i, a, j] - decayed * S[earlier, a, j]
        for c in range(m if i < steps else 0):
            w.jacobian[i * m + c, r] = w.term_gradients[i, n + c, t]


@inner
def _chain_substeps(p: Program, w: Work, plan: Floats, i: int) -> None:
    _, width, n = w.step_jacobians.shape
    for k in range(i * p.substeps, (i + 1) * p.substeps):
        _evaluate(p, p.dynamics[JACOBIAN], w, k, plan, i * (width - n))
        first = k == i * p.substeps
        for b in range(width):
            for a in range(n):
                w.substep_jacobians[k, b, a] = _usable(w.result[b * n + a])
                w.chain[k, b, a] = (1.0 if a == b else 0.0) if first else w.step_jacobians[i, b, a]
        for b in range(width):
            for a in range(n):
                slope = w.substep_jacobians[k, b, a] if first or b >= n else 0.0
                for c in range(0 if first else n):
                    slope += w.chain[k, b, c] * w.substep_jacobians[k, c, a]
                w.step_jacobians[i, b, a] = slope


@inner
def hessian_of_lagrangian(p: Program, w: Work, plan: Floats) -> None:
    """The lower triangle of the Lagrangian's Hessian in the plan, by one backward sweep. `linearise` comes first."""
    (steps, width, n), size = w.step_jacobians.shape, len(plan)
    m, Q = width - n, w.curvature[0]
    for i in range(steps + 1):
        for t in range(w.weights.shape[1]):
            w.weights[i, t] = 1.0 if t == (STAGE if i < steps else TERMINAL) else 0.0
    for r in range(len(w.rows)):
        w.weights[p.row_step[r], p.row_term[r]] += w.multipliers[r]
        w.weights[p.row_earlier[r], p.row_term[r]] -= p.row_decay[r] * w.multipliers[r]
    for i in range(steps, -1, -1):
        _stage_curvature(p, w, plan, i)
        now, later, used = w.sweep[i % 2], w.sweep[1 - i % 2], min((i + 1) * m, size)
        for b in range(width):
            for j in range(used):
                now[b, j] = Q[b, n + j - i * m] if j >= i * m else 0.0
            for a in range(n):
                bend, slope = Q[b, a], w.step_jacobians[min(i, steps - 1), b, a]
                for j in range(i * m):
                    now[b, j] += bend * w.sensitivity[i, a, j]
                for j in range(used if i < steps else 0):
                    now[b, j] += slope * later[a, j]
        for c in range(m if i < steps else 0):
            for j in range(used):
                w.hessian[i * m + c, j] = now[n + c, j]
            w.hessian[i * m + c, i * m + c] += p.tie_break


@inner
def _stage_curvature(p: Program, w: Work, plan: Floats, i: int) -> None:
    """Step i's share of the Hessian in its own variables. It also takes the costate back over the step."""
    steps, width, n = w.step_jacobians.shape
    Q, half, costate, earlier = w.curvature[0], w.curvature[1], w.costate[0], w.costate[1]
    first, weights = min(i, steps - 1) * (width - n), width + len(p.constants)
    for t in range(w.weights.shape[1]):
        w.argument[weights + t] = w.weights[i, t]
    _evaluate(p, p.terms[HESSIAN], w, i * p.substeps, plan, first)
    for b in range(width):
        for c in range(width):
            Q[b, c] = _usable(w.result[b * width + c])
    for k in range((i + 1) * p.substeps - 1 if i < steps else -1, i * p.substeps - 1, -1):
        for a in range(n):
            w.argument[weights + a] = costate[a]
        _evaluate(p, p.dynamics[HESSIAN], w, k, plan, first)
        # Q += Zᵀ H Z, where Z takes the step's variables to the substep's.
        for b in range(width):
            for c in range(width):
                half[b, c] = _usable(w.result[b * width + c]) if b >= n or p.substeps == 1 else 0.0
                for a in range(n if p.substeps > 1 else 0):
                    half[b, c] += w.chain[k, b, a] * _usable(w.result[a * width + c])
        for b in range(width):
            for c in range(width):
                Q[b, c] += half[b, c] if c >= n or p.substeps == 1 else 0.0
                for a in range(n if p.substeps > 1 else 0):
                    Q[b, c] += half[b, a] * w.chain[k, c, a]
        for b in range(n):
            earlier[b] = 0.0
            for a in range(n):
                earlier[b] += w.substep_jacobians[k, b, a] * costate[a]
        for b in range(n):
            costate[b] = earlier[b]
    for a in range(n):
        costate[a] = costate[a] if i < steps else 0.0
        for t in range(w.weights.shape[1]):
            costate[a] += w.weights[i, t] * w.term_gradients[i, a, t]
