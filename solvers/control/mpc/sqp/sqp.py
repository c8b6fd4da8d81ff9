"""The MPC's program solved at each state: a feasible plan first, then Newton's method on its cost."""

import math

from feasym.codegen.jit import inner
from feasym.solvers.control.controller import Status
from feasym.solvers.control.mpc.sqp.program import STAGE, Program
from feasym.solvers.control.mpc.sqp.qp import factor, solve_qp
from feasym.solvers.control.mpc.sqp.search import (
    EXACT,
    FOUND,
    KEPT,
    STEP,
    STUCK,
    TRIAL,
    WARM,
    assign,
    restore,
    search,
)
from feasym.solvers.control.mpc.sqp.shooting import (
    differentiate_terms,
    hessian_of_lagrangian,
    linearise,
    replay,
    violation,
)
from feasym.solvers.control.mpc.sqp.space import FREE, QP, Work
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.tolerance import TOLERANCE

_ITERATIONS = 100
_BACKTRACKS = 16
_OPTIMAL, _FEASIBLE, _NO_PLAN = range(3)
_CONVERGED = 1e-4  # Newton's method leaves about the square of its last step
_SOLVED, _PROVEN_INFEASIBLE = int(Status.SOLVED), int(Status.PROVEN_INFEASIBLE)
_INFEASIBLE, _UNDECIDED = int(Status.INFEASIBLE), int(Status.UNDECIDED)


def solve_batch(p: Program, w: Work, s: QP, states: Floats, memory: Floats, status: Ints, optimal: bool) -> None:
    """Each row of `memory` is a run's last plan and whether it has one. It is replaced by the new plan."""
    size, m = len(p.low), p.gain.shape[0]
    for c in range(len(p.constants)):
        w.argument[w.chain.shape[1] + c] = p.constants[c]
    for run in range(len(states)):
        plan, warm = memory[run, :size], memory[run, size] > 0
        for j in range(size):
            plan[j] = min(max(plan[j + m if j + m < size else j] if warm else 0.0, p.low[j]), p.high[j])
        assign(w.path[0], states[run])
        cost = replay(p, w, plan, False)
        free = cost < math.inf and _is_free_optimum(p, w, plan)
        status[run] = _SOLVED if free else _solve(p, w, s, plan, cost, warm, optimal)
        memory[run, size] = FREE if free else 1.0 if status[run] == _SOLVED else 0.0


@inner
def _solve(p: Program, w: Work, s: QP, plan: Floats, cost: float, warm: bool, optimal: bool) -> int:
    for r in range(len(w.rows)):
        if p.row_fixed[r] and p.row_weight[r] == math.inf and w.rows[r] > TOLERANCE:
            return _PROVEN_INFEASIBLE if w.rows[r] < math.inf else _UNDECIDED
    other = w.plans[WARM]
    if warm:
        assign(other, plan)
        reached = _optimise(p, w, s, plan, cost)
        if reached == _OPTIMAL:
            return _SOLVED
        if reached == _NO_PLAN:
            assign(plan, other)
    else:
        idle = violation(p, w)[0] if cost < math.inf else math.inf
        steered_cost = replay(p, w, other, True)
        steered = violation(p, w)[0] if steered_cost < math.inf else math.inf
        if steered < idle or (steered == idle and steered_cost < cost):
            assign(plan, other)
    outcome = search(p, w, s, plan)
    if outcome != FOUND:
        return _INFEASIBLE if outcome == STUCK else _UNDECIDED
    if optimal and not warm and p.cost_sees_state:  # the first plan found may sit on a hilltop of the cost
        cost = replay(p, w, plan, False)
        for k in range(len(p.guesses)):
            guessed = replay(p, w, p.guesses[k], False)
            if guessed < cost and violation(p, w)[1] <= EXACT:
                cost = guessed
                assign(plan, p.guesses[k])
    if optimal:
        _optimise(p, w, s, plan, replay(p, w, plan, False))
    return _SOLVED


@inner
def _optimise(p: Program, w: Work, s: QP, plan: Floats, cost: float) -> int:
    """SQP with the exact Hessian and an l1 merit, from the plan last replayed. Gives what `plan` then is.

    If it does not converge, the plan is the cheapest feasible one that it met.
    """
    trial, kept, step, size = w.plans[TRIAL], w.plans[KEPT], w.plans[STEP], len(plan)
    kept_cost, penalty, damping = math.inf, 0.0, 0.0
    total, worst = violation(p, w)
    for r in range(len(w.rows)):
        w.multipliers[r] = 0.0
    for iteration in range(_ITERATIONS if cost + total < math.inf else 0):
        differentiate_terms(p, w, plan)
        if worst <= TOLERANCE and cost < kept_cost:
            kept_cost = cost
            assign(kept, plan)
        linearise(p, w, plan)
        hessian_of_lagrangian(p, w, plan)
        for relaxed in range(2 if worst <= TOLERANCE else 1):
            damping = _convex_model(p, w, s, plan, damping, relaxed > 0)
            solved = damping < math.inf and solve_qp(s, w.jacobian)
            if solved:
                break
        if not solved:
            break

        length, descent, largest = 0.0, 0.0, 0.0
        for j in range(size):
            step[j], length = s.d[j], max(length, abs(s.d[j]))
            descent += w.gradient[j] * s.d[j]
        for r in range(len(w.rows)):
            w.multipliers[r] = s.y[r]
            if p.row_weight[r] == math.inf:
                largest = max(largest, 1.5 * s.y[r])
            else:
                descent += p.row_weight[r] * (max(s.values[r], 0.0) - max(s.g[r], 0.0))
        penalty = max(largest, (penalty + largest) / 2)
        descent, accepted = min(descent - penalty * total, 0.0), False
        for attempt in range(_BACKTRACKS):
            share = 1.0 if attempt < 2 else 2.5 ** (1 - attempt)
            if attempt == 1 and not _correct(p, w, s, plan, step, damping):
                continue
            for j in range(size):
                value = min(max(plan[j] + (s.d[j] if attempt == 1 else share * step[j]), p.low[j]), p.high[j])
                trial[j] = value if abs(value) > 1e-30 else 0.0
            new_cost = replay(p, w, trial, False)
            new_total, new_worst = violation(p, w)
            # Near the solution, the merit changes by less than its round-off.
            close = length < _CONVERGED and new_worst < max(worst, 1e-6) and iteration < _ITERATIONS // 2
            merit = new_cost + penalty * new_total
            accepted = merit < math.inf and (close or merit <= cost + penalty * total + 1e-4 * share * descent)
            if accepted:
                break
        if not accepted:
            break
        assign(plan, trial)
        cost, total, worst = new_cost, new_total, new_worst
        if length < (_CONVERGED if damping == 0 else _CONVERGED / 100) and worst <= (TOLERANCE if relaxed else EXACT):
            return _OPTIMAL

    if restore(p, w, s, plan)[0] == FOUND and replay(p, w, plan, False) <= kept_cost:
        return _FEASIBLE
    if kept_cost < math.inf:
        assign(plan, kept)
    return _FEASIBLE if kept_cost < math.inf else _NO_PLAN


@inner
def _correct(p: Program, w: Work, s: QP, plan: Floats, step: Floats, damping: float) -> bool:
    """Solve for the step again, allowing for how the rows curved along it (a second-order correction)."""
    curved = False
    for r in range(len(w.rows)):
        if not w.rows[r] < math.inf:
            return False
        curved |= w.rows[r] > 0
        for j in range(len(plan)):
            w.rows[r] -= w.jacobian[j, r] * step[j]
    return curved and _convex_model(p, w, s, plan, 10 * damping, False) < math.inf and solve_qp(s, w.jacobian)


@inner
def _is_free_optimum(p: Program, w: Work, plan: Floats) -> bool:
    """Whether the plan meets every row and, with a cost on the inputs alone, no input can do better."""
    m, n = p.gain.shape[0], w.path.shape[1]
    free = not p.cost_sees_state
    for r in range(len(w.rows)):
        free &= w.rows[r] <= 0
    if free:
        differentiate_terms(p, w, plan)
    for j in range(len(plan) if free else 0):
        slope = p.tie_break * plan[j] + w.term_gradients[j // m, n + j % m, STAGE]
        free &= slope == 0 or plan[j] == (p.low[j] if slope > 0 else p.high[j])
    return free


@inner
def _convex_model(p: Program, w: Work, s: QP, plan: Floats, damping: float, relaxed: bool) -> float:
    """Set the QP up with a positive definite Hessian. Gives the damping that took, to start from next time.

    Curvature is added first across the limits that are active, where it does not change the step. With `relaxed`,
    rows that the plan misses by less than the tolerance need only get no worse.
    """
    size, H, top = len(plan), s.triangle, 1e-12
    for r in range(len(w.rows)):
        hard = p.row_weight[r] == math.inf
        s.g[r] = min(w.rows[r], 0.0) if relaxed and hard else w.rows[r]
        s.penalty[r] = 0.0 if p.row_fixed[r] else p.row_weight[r]
    for i in range(size):
        s.low[i], s.high[i] = p.low[i] - plan[i], p.high[i] - plan[i]
        top = max(top, abs(w.hessian[i, i]), 1e-6 * abs(w.gradient[i]))
    for attempt in range(30):
        added = max(damping / 10, 1e-6 * top) * 4.0 ** (attempt - 2) if attempt > 1 else 0.0
        for i in range(size):
            s.q[i] = w.gradient[i]
            for j in range(i + 1):
                H[i, j] = w.hessian[i, j]
            H[i, i] += added + (10 * top if attempt and (s.low[i] > -1e-9 or s.high[i] < 1e-9) else 0.0)
        for r in range(len(w.rows) if attempt else 0):
            if 0 < w.multipliers[r] < p.row_weight[r]:
                weight = 1e-300
                for i in range(size):
                    weight += w.jacobian[i, r] ** 2
                for i in range(size):
                    pull = 10 * top * w.jacobian[i, r] / weight
                    s.q[i] += pull * max(s.g[r], 0.0)
                    for j in range(i + 1):
                        H[i, j] += pull * w.jacobian[j, r]
        if factor(s):
            return added
    return math.inf
