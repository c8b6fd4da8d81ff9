"""One attempt: SQP iterations that lower the cost, or Levenberg-Marquardt iterations that lower the violation.

Each function takes up a lane after the sweep that it waited for, and sets what it `need`s next. An attempt ends when
the lane needs `NOTHING`, with its `outcome`.
"""

import math

from feasym.codegen.jit import inner
from feasym.solvers.control.mpc.sqp import fields as f
from feasym.solvers.control.mpc.sqp.lanes import Lane, Space, forget_multipliers, largest, save, tell, total
from feasym.solvers.core.tolerance import TOLERANCE

NOTHING, DERIVATIVES, STEP, TRIAL = range(4)
CONVERGED, STALLED, OUT_OF_ITERATIONS, FOUND, STUCK, GAVE_UP, UNAVOIDABLE, TRIED = range(8)

_ITERATIONS, _ACTIVE_SETS, _INTERIOR_STEPS, _SHORTEST = 200, 10, 80, 1e-6
_EXACT = TOLERANCE / 100
_NEAR = 1e-4  # a scaled step and KKT residual, of which Newton's method leaves about the square
_STATIONARY = 1e-2  # a plan is stuck if, to first order, no plan in reach removes this share of its violation
_NUDGE, _FIRST_CENTRE = 1e-12, 0.05
_ON_A_KINK = 25  # iterations, after which a model with kinks is better smoothed
_CLOSE = 0.03  # a step up to this size is first tried through the plant, which leaves no gaps
_FUNNEL = 100.0


@inner
def begin(c: Space, lane: Lane, restoring: bool, from_trial: bool, gaps: bool) -> None:
    """From the last trial, or from the iterate that is in place."""
    lane.restoring, lane.gaps, lane.attempt_iterations, lane.nudges, lane.small = restoring, gaps, 0, 0, 0
    lane.funnel, lane.damping, lane.trust = 0.0, 0.0, c.s.least_damping
    tell(c, lane, f.OBJECTIVE, 0.0 if restoring else 1.0)
    tell(c, lane, f.NUDGE, 0.0)
    _renew(c, lane, from_trial, 0.0)


@inner
def restart(c: Space, lane: Lane, restoring: bool, from_trial: bool, gaps: bool) -> None:
    forget_multipliers(c, lane)
    begin(c, lane, restoring, from_trial, gaps)


@inner
def _renew(c: Space, lane: Lane, from_trial: bool, blend: float) -> None:
    tell(c, lane, f.RENEW, 2.0 if from_trial else 1.0)
    tell(c, lane, f.BLEND, blend)
    tell(c, lane, f.HAS_GAPS, 1.0 if lane.gaps else 0.0)
    if not lane.restoring:
        tell(c, lane, f.ROW_SOFTNESS, f.SOFTNESS)
    lane.need = DERIVATIVES


@inner
def _end(lane: Lane, outcome: int) -> None:
    lane.need, lane.outcome = NOTHING, outcome


@inner
def _fail(lane: Lane) -> None:
    _end(lane, GAVE_UP if lane.restoring else STALLED)


@inner
def after_derivatives(c: Space, lane: Lane) -> None:
    tell(c, lane, f.RENEW, 0.0)
    lane.cost, lane.violation = total(c, lane, f.COST), total(c, lane, f.VIOLATION)
    lane.worst, lane.gap = largest(c, lane, f.WORST), total(c, lane, f.GAP) if lane.gaps else 0.0
    lane.modified = False
    tell(c, lane, f.CURVATURE, 1.0)
    if not math.isfinite(lane.cost + lane.violation):
        _look_beside(c, lane)
    elif lane.restoring:
        lane.norm = math.sqrt(total(c, lane, f.SQUARES))
        _damp(c, lane, 1.0)
    else:
        lane.last_damping, lane.damping = lane.damping, 0.0
        tell(c, lane, f.DAMPING, 0.0)
        _solve(lane)


@inner
def _look_beside(c: Space, lane: Lane) -> None:
    """A removable singularity, such as 0/0, has no derivatives at its very point."""
    lane.nudges += 1
    if lane.nudges > 2:
        _fail(lane)
    else:
        tell(c, lane, f.NUDGE, _NUDGE if lane.nudges == 1 else -_NUDGE)
        _renew(c, lane, False, 0.0)


@inner
def _damp(c: Space, lane: Lane, factor: float) -> None:
    """The step minimises |violation|² / 2 size + δ |d|² / 2. As δ falls with the size, it ends quadratically."""
    size = max(lane.norm, lane.gap, f.SOFTNESS)
    lane.trust *= factor
    lane.damping = lane.trust * (size / c.s.stages + 1e-11 / size)
    tell(c, lane, f.ROW_SOFTNESS, size)
    tell(c, lane, f.DAMPING, lane.damping)
    _solve(lane)
    if lane.trust > 1e9:
        _end(lane, STUCK)


@inner
def _solve(lane: Lane) -> None:
    lane.need, lane.interior, lane.qp_iterations = STEP, False, 0


@inner
def after_step(c: Space, lane: Lane) -> None:
    """Guess the active set, and revise it a few times. Where that does not settle, use the interior-point method."""
    if total(c, lane, f.INDEFINITE) > 0:
        _convexify(c, lane)
        return
    descent = total(c, lane, f.DESCENT)
    if not math.isfinite(total(c, lane, f.PIVOTS) + descent):
        _look_beside(c, lane)
        return
    lane.step, lane.qp_iterations = largest(c, lane, f.STEP), lane.qp_iterations + 1
    if lane.interior:
        solved = _interior_step(c, lane, descent)
    else:
        # Round-off can make a weakly active row come and go, so each revision forgives more.
        solved = largest(c, lane, f.ERROR) <= 1e-15 * (1 << 3 * lane.qp_iterations // 2) + 1e-6 * min(
            lane.step * lane.step, 1.0
        )
        if not solved and lane.qp_iterations < _ACTIVE_SETS:
            tell(c, lane, f.REVISING, 1.0)
        elif not solved:
            _begin_interior(c, lane, _FIRST_CENTRE)
    if solved and lane.restoring:
        _plan_restoration(c, lane)
    elif solved:
        _plan_descent(c, lane, descent)


@inner
def _convexify(c: Space, lane: Lane) -> None:
    """Leave out the curvature of the plant and the rows. If the cost's own is negative too, add damping."""
    if not (lane.modified or (c.s.smoothed and not lane.restoring)):
        lane.modified = True
        tell(c, lane, f.CURVATURE, 0.0)
    elif lane.restoring:
        _damp(c, lane, 8.0)
    else:
        lane.modified, lane.damping = True, max(8 * lane.damping, lane.last_damping / 8, 1e-9)
        tell(c, lane, f.DAMPING, lane.damping)
        if lane.damping > 1e12:
            _fail(lane)


@inner
def _begin_interior(c: Space, lane: Lane, centre: float) -> None:
    lane.interior, lane.qp_iterations, lane.first_centre = True, 0, centre
    tell(c, lane, f.ADVANCING, 1.0)
    tell(c, lane, f.CENTRE, centre)


@inner
def _interior_step(c: Space, lane: Lane, descent: float) -> bool:
    """Whether the full step stays inside, with a duality gap that is small beside what it gains."""
    blocking, slack_blocking = largest(c, lane, f.BLOCKING), largest(c, lane, f.SLACK_BLOCKING)
    product, by_multiplier = total(c, lane, f.PRODUCT), total(c, lane, f.BY_MULTIPLIER)
    by_slack, by_both = total(c, lane, f.BY_SLACK), total(c, lane, f.BY_BOTH)
    if lane.restoring:
        enough = 1e-3 * abs(lane.norm - math.sqrt(total(c, lane, f.LEFT_SQUARES))) + 1e-6 * (lane.norm + lane.gap)
    else:
        enough = (0.0 if c.s.convex else 1e-3 * abs(descent)) + 1e-13 * (abs(lane.cost) + 1e-3)
    inside = (
        max(blocking, slack_blocking) <= 1 or largest(c, lane, f.ERROR) <= _EXACT
    )  # at the end, round-off oversteps
    if inside and abs(product + by_multiplier + by_slack + by_both) <= enough:
        return True
    conflict = not lane.restoring and inside and largest(c, lane, f.GIVE) > 1e-2
    if lane.qp_iterations >= _INTERIOR_STEPS or conflict:
        _fail(lane)
        return False
    if (
        max(blocking, slack_blocking) > 1e3 and lane.first_centre < 1e8
    ):  # the multipliers are far larger than it began with
        _begin_interior(c, lane, 1e3 * lane.first_centre)
        return False
    share, slack_share = 0.995 / max(blocking, 0.995), 0.995 / max(slack_blocking, 0.995)
    short = 1 - min(share, slack_share)
    product += share * by_multiplier + slack_share * (by_slack + share * by_both)
    tell(c, lane, f.ADVANCING, 2.0)
    tell(c, lane, f.SHARE, share)
    tell(c, lane, f.SLACK_SHARE, slack_share)
    tell(c, lane, f.CENTRE, product / total(c, lane, f.PAIRS) * min(0.02 + short * short, 0.5))
    return False


@inner
def _plan_restoration(c: Space, lane: Lane) -> None:
    lane.predicted = math.sqrt(total(c, lane, f.LEFT_SQUARES)) - lane.norm
    if abs(lane.predicted) + lane.gap <= _STATIONARY * lane.norm * min(max(lane.step, lane.gaps, 1e-6), 1.0):
        _end(lane, STUCK)
    else:
        _try(c, lane, 1.0, False)


@inner
def _plan_descent(c: Space, lane: Lane, descent: float) -> None:
    left = total(c, lane, f.LEFT)
    if lane.worst > TOLERANCE and left > 0.5 * lane.violation and left > 1e-5 * lane.gaps:  # the QP's rows conflict
        _fail(lane)
        return
    lane.multiplier, lane.predicted = largest(c, lane, f.MULTIPLIER), descent
    residual, near = largest(c, lane, f.RESIDUAL) / (1 + abs(lane.cost)), _NEAR / 100 if lane.modified else _NEAR
    flat = abs(descent) <= 1e-12 * (abs(lane.cost) + 1e-3) and residual <= _NEAR * _NEAR
    # Active rows give way while their multipliers change, so that takes up to three small steps.
    small = flat or (lane.step <= near and residual <= near)
    lane.small = lane.small + (3 if largest(c, lane, f.GIVE) <= 2e-15 else 1) if small else 0
    last = lane.iterations + 1 >= c.s.most_iterations
    # Across a rounded kink, the QP's states would leave gaps that no short step closes.
    _try(c, lane, 1.0, not (lane.small or last or lane.step <= _CLOSE or c.s.smoothed))


@inner
def _try(c: Space, lane: Lane, alpha: float, linear: bool) -> None:
    lane.need, lane.alpha, lane.linear = TRIAL, alpha, linear
    tell(c, lane, f.ALPHA, alpha)
    tell(c, lane, f.LINEAR, 1.0 if linear else 0.0)
    if 0 <= alpha < (1e-2 if lane.restoring else _SHORTEST):
        _fail(lane)


@inner
def try_inputs(c: Space, lane: Lane) -> None:
    """Replay the inputs that have been put in the trial."""
    _try(c, lane, -1.0, False)


@inner
def after_trial(c: Space, lane: Lane) -> None:
    """Only a trial that went through the plant is a plan."""
    cost, violation, worst = total(c, lane, f.COST), total(c, lane, f.VIOLATION), largest(c, lane, f.WORST)
    gap, norm = total(c, lane, f.GAP) if lane.linear else 0.0, math.sqrt(total(c, lane, f.SQUARES))
    finite = math.isfinite(cost + violation + gap)
    feasible = finite and not lane.linear and worst <= TOLERANCE
    optimal = feasible and lane.small >= 3 and (worst <= _EXACT or worst >= lane.worst / 2)
    if not lane.linear and TOLERANCE < largest(c, lane, f.WORST_FIXED) < math.inf:
        _end(lane, UNAVOIDABLE)
    elif lane.alpha < 0:
        lane.cost, lane.violation = cost, violation if finite else math.inf
        _keep(c, lane, feasible, cost)
        _end(lane, TRIED)
    elif lane.restoring:
        _keep(c, lane, feasible, cost)
        if feasible:
            _end(lane, FOUND)
        elif (
            finite
            and _passes(lane, norm - lane.norm, lane.gap, gap)
            and (lane.linear or norm <= 2 * lane.norm + lane.gap)
        ):
            lane.trust = max(lane.trust / 8, c.s.least_damping) if norm - lane.norm < lane.predicted / 2 else lane.trust
            _accept(c, lane)
        elif lane.gaps:
            _try(c, lane, 0.4 * lane.alpha if lane.linear else 1.0, True)
        else:
            _damp(c, lane, 16.0)
    elif optimal:
        lane.iterations += 1
        outcome = lane.run * c.s.memory + f.OUTCOME
        # A local optimum does not replace a plan that is clearly cheaper.
        margin = 1e-3 * abs(lane.best) + TOLERANCE if c.after[outcome] < f.OPTIMAL else -1e-9 * abs(lane.best)
        if cost < lane.best + margin:
            lane.best, lane.saddle = cost, lane.modified
            save(c, lane)
            free = not c.s.cost_sees_state and lane.multiplier == 0 and lane.step <= 1e-15
            c.after[outcome] = f.FREE if free else f.OPTIMAL
        _end(lane, CONVERGED if c.after[outcome] >= f.OPTIMAL else STALLED)
    else:
        _keep(c, lane, feasible, cost)
        change, before = cost - lane.cost - 1e-15 * abs(lane.cost), lane.violation + lane.gap
        if finite and (lane.small or _passes(lane, change, before, violation + gap)):
            lane.iterations += 1
            _accept(c, lane)
        elif lane.small:  # the solution itself may be a removable singularity
            _try(c, lane, 0.9 * lane.alpha if lane.alpha > 0.8 else 0.0, False)
        else:
            _try(c, lane, 0.4 * lane.alpha if lane.linear or c.s.smoothed else 1.0, not c.s.smoothed)


@inner
def _passes(lane: Lane, change: float, before: float, after: float) -> bool:
    """The funnel of Gould and Toint. The infeasibility, `before` and `after` the trial, stays under a falling bound.

    A step that promises more than that infeasibility's square must lower the objective by a share of its promise.
    """
    lane.funnel = lane.funnel or max(_FUNNEL, 1.25 * before)
    if -lane.alpha * lane.predicted > before * before + 1e-300:
        if after <= lane.funnel and change <= 1e-4 * lane.alpha * lane.predicted:
            return True
        if not (after < 0.5 * before and change < 3 * before):  # it may still earn its keep by mending
            return False
    if after > 0.99 * lane.funnel or change > 3 * (abs(lane.alpha * lane.predicted) + before) or before == 0:
        return False
    lane.funnel = ((lane.funnel if lane.attempt_iterations < 4 else min(lane.funnel, 10 * before)) + after) / 2
    return True


@inner
def _accept(c: Space, lane: Lane) -> None:
    lane.attempt_iterations, lane.gaps, lane.nudges = lane.attempt_iterations + 1, lane.linear, 0
    if not lane.restoring and lane.iterations >= c.s.most_iterations:
        _end(lane, OUT_OF_ITERATIONS)
    elif lane.attempt_iterations >= (_ON_A_KINK if c.s.kinked and not lane.restoring else _ITERATIONS):
        _fail(lane)
    else:
        _renew(c, lane, True, lane.alpha)


@inner
def _keep(c: Space, lane: Lane, feasible: bool, cost: float) -> None:
    """Until a plan is optimal, the answer is the cheapest feasible one."""
    outcome = lane.run * c.s.memory + f.OUTCOME
    if feasible and cost < lane.best and c.after[outcome] < f.OPTIMAL:
        lane.best, c.after[outcome] = cost, f.FEASIBLE
        save(c, lane)
