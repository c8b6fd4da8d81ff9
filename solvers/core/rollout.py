"""The closed loop on a batch of runs, each followed until its own fate is known."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.attraction import SLOW, attracted
from feasym.solvers.core.controller import Action, Memory, Outlook, Status
from feasym.solvers.core.loop import ClosedLoop
from feasym.solvers.core.tolerance import EPSILON, TOLERANCE

MINIMUM_STEPS = 1000
STEP_BUDGET = 32 * MINIMUM_STEPS
_PEAK_SCATTER = 0.1
_REVIEW_PERIOD = 17  # a prime, so that reviews do not fall in step with a short cycle
_EARLY_REVIEWS = frozenset({1, 2, 3, 4, 6, 8, 12, 24})

Watch = Callable[[int], None]


class Fate(IntEnum):
    """Why a run ended."""

    VIOLATED = 0
    PROVEN_INFEASIBLE = 1
    INFEASIBLE = 2
    UNDECIDED = 3  # the controller could not decide
    NOT_FINITE = 4
    STILL_CLOSING = 5
    ROUND_OFF = 6  # lost from an unstable boundary
    FIXED_POINT = 7
    INVARIANT = 8
    ATTRACTED = 9
    SURVIVED = 10
    NOT_FOLLOWED = 11


@dataclass(frozen=True)
class Ends:
    """Each run's fate, the step and state at which that was known, and whether it had a first or a clipped input."""

    fate: Ints
    step: Ints
    state: Floats
    started: Mask
    clipped: Mask


def follow(loop: ClosedLoop, starts: Floats, *, closed_loop: bool = True, watch: Watch | None = None) -> Ends:
    """Run from each column of `starts`. A run's length depends on that run alone.

    `watch` is told at each step how many runs have ended. It may raise, to stop them all.
    """
    tell = watch or (lambda _: None)
    ends = _run(loop, starts, closed_loop, tell)
    # On an unstable boundary round-off decides. Twins of a lost run, a hair to each side, then fare differently.
    doubted = np.flatnonzero((ends.fate <= Fate.INFEASIBLE) & (ends.step * np.log(loop.model.growth) > np.log(1e4)))
    hair = (
        1 + 1e-13 * np.random.default_rng(0).uniform(1, 2, (len(starts), 1)) * (-1) ** np.arange(len(starts))[:, None]
    )
    if len(doubted):
        twins = _run(loop, np.hstack([starts[:, doubted] * hair, starts[:, doubted] / hair]), True, lambda _: tell(0))
        differ = (twins.fate >= Fate.STILL_CLOSING) | (np.abs(twins.step - np.tile(ends.step[doubted], 2)) > 1)
        ends.fate[doubted[differ.reshape(2, -1).any(0)]] = Fate.ROUND_OFF
    return ends


def _run(loop: ClosedLoop, starts: Floats, closed_loop: bool, watch: Watch) -> Ends:
    model, runs = loop.model, _Runs(loop.model.wrapped(starts), loop.controller.start(starts.shape[1]))
    w, t = loop.surroundings(runs.x, runs.step)
    _judge(runs, model.excess(runs.x, w=w, t=t)[model.on_state])
    for tick in range(STEP_BUDGET + 1):
        watch(len(runs.index) - (left := runs.compress()))
        if not left:
            return runs.ends
        action = (
            loop.act(runs.x, runs.memory) if closed_loop else Action(runs.x, loop.first_status(runs.x), runs.memory)
        )
        if action.status.any():
            for status in list(Status)[1:]:
                runs.end(action.status == status, Fate[status.name])
        if tick == 0:
            runs.ends.started[runs.index[runs.open]] = True
        if np.any(action.clipped):
            runs.ends.clipped[runs.index[runs.open & action.clipped]] = True
        if not closed_loop:
            runs.end(runs.open, Fate.NOT_FOLLOWED)
            continue
        w, t = loop.surroundings(runs.x, runs.step)
        if not model.on_state.all():
            _judge(runs, model.excess(runs.x, action.inputs, w, t))

        before, remembered = runs.x, runs.memory
        runs.x, runs.memory = loop.advance(before, action.inputs, w, t), action.memory
        runs.step += 1
        excess = model.excess(runs.x, action.inputs, w, t)
        _judge(runs, excess if model.on_state.all() else excess[model.on_state])

        if loop.autonomous and (tick in _EARLY_REVIEWS or tick % _REVIEW_PERIOD == 0):
            _review(runs, loop, before, remembered, tick)
        if tick >= MINIMUM_STEPS // 4:
            _watch_trend(runs, excess, tick)
    watch(len(runs.index))
    return runs.ends


class _Runs:
    """The runs that are still open. Ended ones are recorded, and dropped by `compress`."""

    def __init__(self, starts: Floats, memory: Memory) -> None:
        count = starts.shape[1]
        self.ends = Ends(
            np.empty(count, np.int8), np.zeros(count, np.int64), starts.copy(), *np.zeros((2, count), bool)
        )
        self.piece, self.changed_piece = np.full(count, -1), np.zeros(count, bool)
        self.index, self.step, self.open = np.arange(count), np.zeros(count, np.int64), np.ones(count, bool)
        self.motion, self.probed = np.zeros(count), np.full(count, 4 * SLOW)
        self.x, self.memory = starts, memory
        self.trend: Floats | None = None

    def end(self, which: Mask, fate: Fate) -> None:
        columns = np.flatnonzero(which & self.open)
        if not len(columns):
            return
        index = self.index[columns]
        self.ends.fate[index] = fate
        self.ends.step[index] = self.step[columns]
        self.ends.state[:, index] = self.x.take(columns, 1)
        self.open[columns] = False

    def compress(self) -> int:
        if not self.open.all():
            keep = np.flatnonzero(self.open)
            self.index, self.step, self.open = self.index[keep], self.step[keep], self.open[keep]
            self.x, self.memory = self.x.take(keep, 1), self.memory.take(keep, 1)
            self.trend = None if self.trend is None else self.trend.take(keep, -1)
        return len(self.index)


def _judge(runs: _Runs, excess: Floats) -> None:
    worst = excess.max(0, initial=-np.inf)
    if not ((worst <= TOLERANCE).all() and np.isfinite(runs.x).all()):
        runs.end(np.asarray((excess > TOLERANCE).any(0)), Fate.VIOLATED)
        runs.end(np.isnan(worst) | ~np.isfinite(runs.x).all(0), Fate.NOT_FINITE)


def _review(runs: _Runs, loop: ClosedLoop, before: Floats, remembered: Memory, tick: int) -> None:
    """End the runs that have come to rest or are sure to. Barely moving is not enough."""
    scale = loop.model.scales.state[:, None]
    with np.errstate(invalid="ignore", over="ignore"):
        motion = (np.abs(runs.x - before) / scale).max(0)
        at_rest = motion <= 16 * EPSILON * np.minimum((np.abs(before) / scale).max(0), 1e3)
    if not loop.controller.memoryless:
        at_rest &= (np.abs(runs.memory - remembered) <= 1e-12).all(0)
    runs.end(at_rest, Fate.FIXED_POINT)
    if loop.foresee:
        _leap(runs, loop.foresee(runs.x, runs.memory))
    if tick == 0 or tick % _REVIEW_PERIOD:
        return
    # Probing costs some steps, so a run is probed again only once it has slowed down further.
    slow = np.flatnonzero(runs.open & (motion < runs.probed[runs.index] / 4) & (runs.piece[runs.index] < 0))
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


def _leap(runs: _Runs, outlook: Outlook) -> None:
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


def _watch_trend(runs: _Runs, excess: Floats, tick: int) -> None:
    """End the runs that no longer close on a constraint, judged over spans of steps that double.

    A run closes if a row peaks higher than in the span before, or has only risen over the span's last quarter.
    """
    if runs.trend is None:
        runs.trend = np.stack([np.zeros_like(excess), *[excess] * 5])
    earlier_rise, earlier_peak, peak, trough, latest, rise_start = runs.trend
    span_end = next(end for end in (MINIMUM_STEPS * 2**k // 2 for k in range(32)) if end >= tick)
    np.maximum(peak, excess, out=peak)
    np.minimum(trough, excess, out=trough)
    rise_start[:] = excess if tick <= span_end * 7 // 8 else np.where(excess < latest, np.inf, rise_start)
    latest[:] = excess
    if tick < span_end:
        return
    if tick >= MINIMUM_STEPS:
        # A run that kept one affine piece all span, and is not endless in it, may turn round at any time.
        suspect = (runs.piece >= 0)[runs.index] & ~runs.changed_piece[runs.index]
        with np.errstate(invalid="ignore"):
            # The peaks of a steady oscillation scatter a little. Real growth doubles with the span.
            rise = peak - earlier_peak
            real = suspect | (rise > _PEAK_SCATTER * (peak - trough)) | (rise > 1.5 * earlier_rise)
            closing = ((real & (rise > TOLERANCE / 100)) | (excess - rise_start > TOLERANCE / 100)).any(0)
        earlier_rise[:] = np.where(real & (rise > 0), rise, np.inf)
        runs.end(~closing & (~suspect | (tick == STEP_BUDGET)), Fate.SURVIVED)
        if tick == STEP_BUDGET:
            runs.end(closing, Fate.STILL_CLOSING)
    earlier_peak[:], peak[:], trough[:], runs.changed_piece[:] = peak, -np.inf, np.inf, False
