"""The closed loop on a batch of runs, each followed until its own fate is known."""

from collections.abc import Callable

import numpy as np

from feasym.solvers.control.controller import Action, Memory, Outlook, Status
from feasym.solvers.core.arrays import Floats, fixed_uniform
from feasym.solvers.core.model import Kernel
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.attraction import SLOW, attracted
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.coasting import coast
from feasym.solvers.loop.runs import Ends, Fate, Runs
from feasym.solvers.loop.trend import MINIMUM_STEPS, STEP_BUDGET, watch_trend

_REVIEW_PERIOD = 17  # a prime, so that reviews do not fall in step with a short cycle
_EARLY_REVIEWS = frozenset({1, 2, 3, 4, 6, 8, 12, 24})
_COASTING_REVIEWS = frozenset({8, *(_REVIEW_PERIOD * 2**k for k in range(2, 6))})

Watch = Callable[[int], None]


def follow(loop: ClosedLoop, starts: Floats, *, closed_loop: bool = True, watch: Watch | None = None) -> Ends:
    """Run from each column of `starts`. A run's length depends on that run alone.

    `watch` is told at each step how many runs have ended. It may raise, to stop them all.
    """
    tell = watch or (lambda _: None)
    ends = _run(loop, starts, closed_loop, tell)
    # On an unstable boundary round-off decides. Twins of a lost run, a hair to each side, then fare differently.
    doubted = np.flatnonzero((ends.fate <= Fate.INFEASIBLE) & (ends.step * np.log(loop.model.growth) > np.log(1e4)))
    hair = 1 + 1e-13 * (1 + fixed_uniform(len(starts), 1)) * (-1) ** np.arange(len(starts))[:, None]
    if len(doubted):
        twins = _run(loop, np.hstack([starts[:, doubted] * hair, starts[:, doubted] / hair]), True, lambda _: tell(0))
        differ = (twins.fate >= Fate.STILL_CLOSING) | (np.abs(twins.step - np.tile(ends.step[doubted], 2)) > 1)
        ends.fate[doubted[differ.reshape(2, -1).any(0)]] = Fate.ROUND_OFF
    return ends


def _run(loop: ClosedLoop, starts: Floats, closed_loop: bool, watch: Watch) -> Ends:
    model, runs = loop.model, Runs(loop.model.wrapped(starts), loop.controller.start(starts.shape[1]))
    last = loop.goal.steps(model.dt)
    w, t = loop.surroundings(runs.x, runs.step)
    _judge(runs, model.excess(runs.x, w=w, t=t)[model.on_state])

    for tick in range(STEP_BUDGET + 1 if last is None else last):
        watch(len(runs.index) - (left := runs.compress()))
        if not left:
            break
        action = _act(runs, loop, tick, closed_loop)
        if not closed_loop:
            break
        w, t = loop.surroundings(runs.x, runs.step)
        if not model.on_state.all():
            _judge(runs, model.excess(runs.x, action.inputs, w, t))

        before, remembered = runs.x, runs.memory
        runs.x, runs.memory = loop.advance(before, action.inputs, w, t), action.memory
        runs.step += 1
        excess = model.excess(runs.x, action.inputs, w, t)
        on_state = excess if model.on_state.all() else excess[model.on_state]
        _judge(runs, on_state)
        unmarked = runs.open & ~runs.ends.between[runs.index]
        broken = loop.broken_between((before, action.inputs, w), runs.x, on_state, unmarked)
        runs.ends.between[runs.index[broken]] = True
        if loop.distance:
            excess = np.vstack([excess, -_arrive(runs, loop.distance)])  # closing on the target is a trend too

        if loop.autonomous and (tick in _EARLY_REVIEWS or tick % _REVIEW_PERIOD == 0):
            _review(runs, loop, before, remembered, tick)
        if last is not None:
            runs.end(runs.step >= last, Fate.LASTED)
        elif tick >= MINIMUM_STEPS // 4:
            watch_trend(runs, loop, excess[:, None], runs.x[:, None], tick)
    watch(len(runs.index))
    if loop.distance:
        runs.ends.fate[np.isin(runs.ends.fate, (Fate.FIXED_POINT, Fate.SURVIVED, Fate.LASTED))] = Fate.NOT_REACHED
    return runs.ends


def _act(runs: Runs, loop: ClosedLoop, tick: int, closed_loop: bool) -> Action:
    """The controller's inputs. The runs for which it has none end here."""
    action = loop.act(runs.x, runs.memory) if closed_loop else Action(runs.x, loop.first_status(runs.x), runs.memory)
    if action.status.any():
        for status in list(Status)[1:]:
            runs.end(action.status == status, Fate[status.name])
    if np.any(action.clipped):
        runs.ends.clipped[runs.index[runs.open & action.clipped]] = True
    if tick == 0:
        runs.ends.started[runs.index[runs.open]] = True
        if not closed_loop:
            runs.end(runs.open, Fate.NOT_FOLLOWED)
        elif loop.distance:
            _arrive(runs, loop.distance)
    return action


def _arrive(runs: Runs, distance: Kernel) -> Floats:
    rows = distance(runs.x)
    runs.end(np.asarray((rows <= TOLERANCE).all(0)), Fate.REACHED)
    return rows


def _judge(runs: Runs, excess: Floats) -> None:
    worst = excess.max(0, initial=-np.inf)
    if not ((worst <= TOLERANCE).all() and np.isfinite(runs.x).all()):
        runs.end(np.asarray((excess > TOLERANCE).any(0)), Fate.VIOLATED)
        runs.end(np.isnan(worst) | ~np.isfinite(runs.x).all(0), Fate.NOT_FINITE)


def _review(runs: Runs, loop: ClosedLoop, before: Floats, remembered: Memory, tick: int) -> None:
    """End the runs that have come to rest or are sure to. Barely moving is not enough."""
    scale = loop.model.scales.state[:, None]
    with np.errstate(invalid="ignore", over="ignore"):
        motion = (np.abs(runs.x - before) / scale).max(0)
        at_rest = loop.model.scales.at_rest(motion, before)
    if not loop.controller.memoryless:
        at_rest &= (np.abs(runs.memory - remembered) <= 1e-12).all(0)
    runs.end(at_rest, Fate.FIXED_POINT)
    if loop.distance:  # a run that is sure to be safe may still have the target ahead of it
        return
    if loop.foresee:
        _leap(runs, loop.foresee(runs.x, runs.memory))
    if not loop.goal and tick in _COASTING_REVIEWS:
        _coast(runs, loop)
    # Where the controller can prove a run endless, it gets the time to.
    if tick <= (MINIMUM_STEPS // 4 if loop.foresee else 0) or tick % _REVIEW_PERIOD:
        return
    # Probing costs some steps, so a run is probed again only once it has slowed down further.
    slow = np.flatnonzero(
        runs.open & (motion < np.minimum(SLOW, runs.probed[runs.index] / 4)) & (runs.piece[runs.index] < 0)
    )
    if len(slow):
        runs.probed[runs.index[slow]] = motion[slow]
        for fate, found in zip(
            (Fate.FIXED_POINT, Fate.ATTRACTED), attracted(loop, runs.x[:, slow], runs.memory[:, slow]), strict=True
        ):
            runs.end(np.isin(np.arange(len(motion)), slow[found]), fate)
    # Where the equilibria form a line, none attracts, but a run can still die away into round-off.
    fading = (motion < 1e-13) & (motion < runs.motion[runs.index] / 2) & (runs.motion[runs.index] > 1e-13)
    runs.end(fading & (runs.piece[runs.index] < 0) & (loop.model.growth < 1 + 1e-9), Fate.ATTRACTED)
    runs.motion[runs.index] = motion


def _coast(runs: Runs, loop: ClosedLoop) -> None:
    if loop.coasting and len(tried := np.flatnonzero(loop.coasting(runs.memory)[1] & runs.open)):
        coasted = coast(loop, runs.x[:, tried], runs.memory[:, tried])
        lasting = coasted.fate == Fate.SURVIVED
        runs.step[tried[lasting]] += coasted.step[lasting]
        runs.end(np.isin(np.arange(len(runs.index)), tried[lasting]), Fate.SURVIVED)


def _leap(runs: Runs, outlook: Outlook) -> None:
    endless, piece = np.isinf(outlook.steps), np.full(len(runs.index), -1)
    piece[outlook.runs] = outlook.piece
    runs.changed_piece[runs.index] |= runs.piece[runs.index] != piece
    runs.piece[runs.index] = piece
    certain = np.zeros(len(runs.index), bool)
    certain[outlook.runs[endless]] = True
    runs.end(certain, Fate.INVARIANT)
    leaping = outlook.runs[~endless]
    runs.x[:, leaping] = outlook.states[:, ~endless]
    runs.step[leaping] += outlook.steps[~endless].astype(np.int64)
