"""The search for a feasible plan. One local failure is not infeasibility, so it starts from many plans."""

import math

from feasym.codegen.jit import inner
from feasym.solvers.control.mpc.sqp.program import Program
from feasym.solvers.control.mpc.sqp.qp import solve_qp
from feasym.solvers.control.mpc.sqp.shooting import differentiate_terms, linearise, replay, violation
from feasym.solvers.control.mpc.sqp.space import MOST_STARTS, QP, Work
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.tolerance import TOLERANCE

EXACT = TOLERANCE / 100
FOUND, STUCK, GAVE_UP = 0, 1, 2
TRIAL, START, KEPT, WARM, STEP = range(5)  # the rows of `Work.plans`
_ITERATIONS = 100
_STATIONARY = 1e-2  # a plan is stuck if, to first order, no plan in reach removes this share of its violation


@inner
def assign(target: Floats, source: Floats) -> None:
    for j in range(len(target)):
        target[j] = source[j]


@inner
def restore(p: Program, w: Work, s: QP, plan: Floats) -> tuple[int, float]:
    """Lower the summed violation in a trust region, from `plan`. Gives the outcome and what is left."""
    trial, size, radius = w.plans[TRIAL], len(plan), 2.0
    if replay(p, w, plan, False) == math.inf:
        return GAVE_UP, math.inf
    total, worst = violation(p, w)
    moved, stuck = True, False
    for _ in range(_ITERATIONS if total < math.inf else 0):
        if worst <= EXACT:
            break
        if moved:
            differentiate_terms(p, w, plan)
            linearise(p, w, plan)
            for r in range(len(w.rows)):
                s.g[r], s.penalty[r] = w.rows[r], 1.0 if p.row_weight[r] == math.inf and not p.row_fixed[r] else 0.0
        gain, enough = 0.0, _STATIONARY * total * min(radius, 1.0)
        for j in range(size):
            s.low[j], s.high[j] = max(p.low[j] - plan[j], -radius), min(p.high[j] - plan[j], radius)
            slope = 0.0
            for r in range(len(w.rows)):
                slope += w.jacobian[j, r] * s.penalty[r] if s.g[r] > 0 else 0.0
            gain -= slope * (s.low[j] if slope > 0 else s.high[j])
        if gain > enough:
            # The slight curvature picks the shortest of equal steps, and vanishes with the violation.
            for i in range(size):
                s.q[i] = 0.0
                for j in range(size):
                    s.root[i, j] = radius * math.sqrt(size / (_STATIONARY * total)) if i == j else 0.0
            if not solve_qp(s, w.jacobian):
                break
            gain = total
            for r in range(len(w.rows)):
                gain -= s.penalty[r] * max(s.values[r], 0.0)
        # An unbounded input may have to go far, so a step to the edge of the region is never the last.
        edge = False
        for j in range(size):
            edge |= gain > 1e-3 * enough and moved and radius >= 2 and p.high[j] - p.low[j] > 2 * radius
        if (gain <= enough and not (edge and radius < 1e6)) or radius < 1e-10:
            stuck = True
            break
        if gain <= enough:
            radius *= 8
            continue
        length = 0.0
        for j in range(size):
            trial[j], length = min(max(plan[j] + s.d[j], p.low[j]), p.high[j]), max(length, abs(s.d[j]))
        finite = replay(p, w, trial, False) < math.inf
        after, after_worst = violation(p, w)
        moved = finite and after < total - 0.01 * gain
        if not moved or after > total - 0.25 * gain:
            radius = length / 3
        elif after < total - 0.7 * gain:
            radius = max(radius, 2 * length)
        if moved:
            assign(plan, trial)
            total, worst = after, after_worst
    return (FOUND if worst <= TOLERANCE else STUCK if stuck else GAVE_UP), total


@inner
def search(p: Program, w: Work, s: QP, plan: Floats) -> int:
    """Make `plan` feasible, or else the least violating plan found.

    The guesses are tried best first, each unlike the earlier starts and where those led. The search goes on
    for longer where the starts end in different places, or come close to a plan.
    """
    outcome, least = restore(p, w, s, plan)
    if outcome == FOUND:
        return FOUND
    start, cheapest, worst_guess = w.plans[START], math.inf, 0.0
    for k in range(len(p.guesses)):
        cost = replay(p, w, p.guesses[k], False)
        total, worst = violation(p, w)
        w.scores[k] = total if cost < math.inf else math.inf
        worst_guess = max(worst_guess, total if w.scores[k] < math.inf else 0.0)
        if worst <= TOLERANCE and cost < cheapest:
            cheapest = cost
            assign(plan, p.guesses[k])
    if cheapest < math.inf:
        return FOUND

    assign(w.tried[0], plan)
    varied = outcome != STUCK
    for attempt in range(MOST_STARTS):
        near_miss = least < 0.05 * worst_guess
        if attempt >= (MOST_STARTS if varied and near_miss else MOST_STARTS // 3 if varied else 3 if near_miss else 2):
            break
        k = _next_guess(p, w, 2 * attempt + 1 if attempt else 0)
        if k < 0:
            break
        assign(start, p.guesses[k])
        result, left = restore(p, w, s, start)
        assign(w.tried[2 * attempt + 1], p.guesses[k])
        assign(w.tried[2 * attempt + 2], start)
        varied |= result != STUCK or abs(left - least) > 0.05 * least
        if result == FOUND or left < least * (1.05 if result == STUCK and outcome == GAVE_UP else 0.95):
            outcome = result
        if result == FOUND or left < least:
            least = left
            assign(plan, start)
        if result == FOUND:
            break
    return outcome


@inner
def _next_guess(p: Program, w: Work, tried: int) -> int:
    """The least violating guess that is unlike the first `tried` plans, or failing that, any unused one."""
    best, best_is_new = -1, False
    for k in range(len(p.guesses)):
        is_new = True
        for t in range(tried):
            distance = 0.0
            for j in range(len(p.low)):
                distance += abs(p.guesses[k, j] - w.tried[t, j])
            is_new &= distance > 0.5 * len(p.low)
        better = best < 0 or is_new > best_is_new or (is_new == best_is_new and w.scores[k] < w.scores[best])
        if w.scores[k] < math.inf and better:
            best, best_is_new = k, is_new
    if best >= 0:
        w.scores[best] = math.inf
    return best
