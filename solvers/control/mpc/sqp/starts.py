"""Where a solve's attempts start. One local failure is not infeasibility, and one local optimum may be a poor one."""

import math

from feasym.codegen.jit import inner
from feasym.solvers.control.controller import Status
from feasym.solvers.control.mpc.sqp import fields as f
from feasym.solvers.control.mpc.sqp import iteration as i
from feasym.solvers.control.mpc.sqp.lanes import Lane, Space, hold, load
from feasym.solvers.core.tolerance import TOLERANCE

_WARM, _SCORING, _SEARCHING, _OPTIMISING, _ESCAPING = range(5)
_MOST_SEARCHES, _STARTS, _RETRIES, _ESCAPES = 24, 3, 3, 4
_SOLVED, _PROVEN_INFEASIBLE = int(Status.SOLVED), int(Status.PROVEN_INFEASIBLE)
_INFEASIBLE, _UNDECIDED = int(Status.INFEASIBLE), int(Status.UNDECIDED)


@inner
def take_run(c: Space, lane: Lane, run: int) -> None:
    s = c.s
    lane.run, lane.best, lane.iterations, lane.restorations = run, math.inf, 0, 0
    lane.searches, lane.optimisations, lane.least, lane.worst_guess = 0, 0, math.inf, 0.0
    lane.search_outcome, lane.varied, lane.scored, lane.saddle, lane.escapes = i.GAVE_UP, False, False, False, 0
    c.after[run * s.memory + f.OUTCOME] = f.NO_PLAN
    for j in range(s.states):
        c.w[s.root + j * s.width + lane.column] = c.states[run * s.states + j]
    last, lane.phase = c.before[run * s.memory + f.OUTCOME], _WARM
    if last == f.NO_PLAN:
        _replay(c, lane, _SCORING, 0)
        return
    load(c, lane, c.before, int(c.before[run * s.memory + f.HINGE]))
    if last == f.FREE:  # if it is still feasible it is still the best, even where a row's derivative says to turn back
        for j in range(s.inputs):
            c.w[c.t[s.input_places + 2 * j + 1] + lane.column] = c.w[c.t[s.input_places + 2 * j] + lane.column]
        i.try_inputs(c, lane)
    else:
        i.begin(c, lane, False, False, True)


@inner
def after_attempt(c: Space, lane: Lane) -> None:
    """Start the next attempt, or end the run."""
    s, outcome = c.s, lane.outcome
    reached, spent = c.after[lane.run * s.memory + f.OUTCOME], lane.iterations >= s.most_iterations
    enough = lane.phase == _WARM or s.convex or not (s.cost_sees_state or lane.multiplier)
    broken = lane.gaps or lane.worst > TOLERANCE or spent
    if outcome == i.UNAVOIDABLE:
        _finish(c, lane, _PROVEN_INFEASIBLE)
    elif (reached > f.NO_PLAN and spent) or (outcome == i.CONVERGED and enough) or lane.phase == _ESCAPING:
        _settle(c, lane)
    elif lane.phase == _SCORING:
        _score(c, lane, reached > f.NO_PLAN)
    elif outcome == i.TRIED or (outcome == i.FOUND and lane.phase != _SEARCHING and not s.kinked):
        i.restart(c, lane, lane.phase == _SEARCHING, True, False)
    elif (
        outcome in (i.STALLED, i.OUT_OF_ITERATIONS)
        and lane.restorations < 2 - s.kinked
        and broken
        and (reached < f.OPTIMAL or lane.guess >= 0)  # once mended, the start from rest seldom finds anything new
    ):
        lane.restorations += 1
        i.restart(c, lane, True, outcome == i.OUT_OF_ITERATIONS, bool(lane.gaps))
    elif (s.kinked or s.smoothed) and lane.phase == _WARM and reached > f.NO_PLAN:
        _settle(c, lane)
    elif not lane.scored:
        _replay(c, lane, _SCORING, 0)
    else:
        _cross_off(c, lane)
        if reached > f.NO_PLAN:
            _optimise(c, lane, reached >= f.OPTIMAL)
        else:
            _search(c, lane)


@inner
def _settle(c: Space, lane: Lane) -> None:
    """End with the best plan. If its Hessian was not positive it may be a saddle, so first try to leave it."""
    s = c.s
    if not lane.saddle or s.convex or lane.escapes >= _ESCAPES or lane.iterations >= s.most_iterations:
        _finish(c, lane, _SOLVED)
        return
    lane.phase, lane.saddle, lane.escapes = _ESCAPING, False, lane.escapes + 1
    load(c, lane, c.after, 0)
    for j in range(s.inputs):
        place = c.t[s.input_places + 2 * j] + lane.column
        c.w[place] += 0.1 * (c.w[s.guess_inputs + (s.guesses - 1) * s.inputs + j] - c.w[place])
    i.begin(c, lane, False, False, True)


@inner
def _finish(c: Space, lane: Lane, status: int) -> None:
    row = lane.run * c.s.memory
    for j in range(c.s.memory if status != _SOLVED else 0):
        c.after[row + j] = 0.0
    c.after[row + f.ITERATIONS], c.status[lane.run], lane.run = lane.iterations, status, -1


@inner
def _replay(c: Space, lane: Lane, phase: int, guess: int) -> None:
    s = c.s
    lane.phase, lane.guess = phase, guess
    for j in range(s.inputs):
        c.w[c.t[s.input_places + 2 * j + 1] + lane.column] = c.w[s.guess_inputs + guess * s.inputs + j]
    i.try_inputs(c, lane)


@inner
def _from_rest(c: Space, lane: Lane, restoring: bool) -> None:
    """The state held over the whole horizon, with gaps. On an unstable plant, no fixed plan stays near it."""
    s = c.s
    lane.guess = -1
    hold(c, lane, s.states * (s.stages + s.paths))
    for j in range(s.inputs):
        c.w[c.t[s.input_places + 2 * j] + lane.column] = c.w[s.guess_inputs + j]
    i.restart(c, lane, restoring, False, True)


@inner
def _scores(c: Space, lane: Lane) -> int:
    """Where the lane keeps each guess's score, and after those whether each is like a start that has been tried."""
    return c.s.scores + 2 * c.s.guesses * lane.column


@inner
def _score(c: Space, lane: Lane, has_plan: bool) -> None:
    """By violation, and then by cost. The first guess is the idle plan."""
    s, at = c.s, _scores(c, lane) + lane.guess
    c.w[at], c.w[at + s.guesses] = math.inf, 0.0
    if lane.violation < math.inf:
        c.w[at] = lane.violation + TOLERANCE * lane.cost / (1 + abs(lane.cost))
        lane.worst_guess = max(lane.worst_guess, lane.violation / math.sqrt(s.stages))
    lane.scored = lane.guess + 1 == s.guesses
    if has_plan and (lane.scored or not (s.cost_sees_state or lane.optimisations)):
        _optimise(c, lane, c.after[lane.run * s.memory + f.OUTCOME] >= f.OPTIMAL)
    elif not lane.scored:
        _replay(c, lane, _SCORING, lane.guess + 1)
    elif s.unstable or c.w[_scores(c, lane)] == math.inf:
        lane.phase = _SEARCHING
        _from_rest(c, lane, True)
    else:
        c.w[_scores(c, lane)] = math.inf
        _replay(c, lane, _SEARCHING, 0)


@inner
def _search(c: Space, lane: Lane) -> None:
    """It goes on for longer where the starts end in different places, or come close to a plan."""
    outcome, left = lane.outcome, lane.norm if lane.outcome == i.STUCK else math.inf
    lane.varied |= (outcome != i.STUCK and lane.guess >= 0) or (
        lane.least < math.inf and outcome == i.STUCK and abs(left - lane.least) > 0.05 * lane.least
    )
    if outcome == i.STUCK:
        lane.search_outcome, lane.least = outcome, min(left, lane.least)
    near_miss = lane.least < 0.05 * lane.worst_guess
    most = (_MOST_SEARCHES if near_miss else _MOST_SEARCHES // 3) if lane.varied else 3 if near_miss else 2
    guess = _next_guess(c, lane) if lane.searches < most and not (c.s.convex and outcome == i.STUCK) else -1
    lane.searches += 1
    if guess >= 0:
        _replay(c, lane, _SEARCHING, guess)
    else:
        _finish(c, lane, _INFEASIBLE if lane.search_outcome == i.STUCK else _UNDECIDED)


@inner
def _optimise(c: Space, lane: Lane, converged: bool) -> None:
    """From the best plan so far, then from rest, then from guesses."""
    count = lane.optimisations
    lane.phase, lane.optimisations, lane.restorations = _OPTIMISING, count + 1, 0
    if count >= _STARTS + (0 if converged or c.s.kinked else _RETRIES):
        _settle(c, lane)
    elif count == 0:
        lane.guess = -1
        load(c, lane, c.after, 0)
        i.restart(c, lane, False, False, False)
    elif count == 1:
        _from_rest(c, lane, False)
    else:
        guess = _next_guess(c, lane)
        if guess >= 0:
            _replay(c, lane, _OPTIMISING, guess)
        else:
            _settle(c, lane)


@inner
def _cross_off(c: Space, lane: Lane) -> None:
    """Mark the guesses that are like the last start, or like where it led."""
    s, at = c.s, _scores(c, lane)
    for k in range(s.guesses):
        from_start, from_end = 0.0 if lane.guess >= 0 else math.inf, 0.0
        for j in range(s.inputs):
            guessed, per_scale = c.w[s.guess_inputs + k * s.inputs + j], c.w[s.input_scales + j]
            from_start += abs(guessed - c.w[s.guess_inputs + max(lane.guess, 0) * s.inputs + j]) * per_scale
            from_end += abs(guessed - c.w[c.t[s.input_places + 2 * j] + lane.column]) * per_scale
        if min(from_start, from_end) <= 0.5 * s.inputs:
            c.w[at + s.guesses + k] = 1.0


@inner
def _next_guess(c: Space, lane: Lane) -> int:
    """The best guess that is unlike what has been tried, or failing that, any unused one; or -1."""
    at, count, best = _scores(c, lane), c.s.guesses, -1
    for k in range(count):
        if c.w[at + k] < math.inf:
            order = c.w[at + count + k] - c.w[at + count + best] if best >= 0 else -1.0
            if order < 0 or (order == 0 and c.w[at + k] < c.w[at + best]):
                best = k
    if best >= 0:
        c.w[at + best] = math.inf
    return best
