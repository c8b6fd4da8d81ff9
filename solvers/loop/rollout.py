"""Runs that are followed until each is lost, enters an invariant set, or has used up its steps."""

from collections.abc import Callable

import numpy as np

from feasym.solvers.core.arrays import Floats, Ints, Mask, fixed_uniform
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.invariant.review import KnownSets, Review
from feasym.solvers.loop.runs import LOST, Ends, Fate, OpenRuns
from feasym.solvers.loop.steps import Steps, first_true, take_steps

Watch = Callable[[int], None]


def usual_steps(loop: ClosedLoop) -> int:
    """The budget of a run when none is given."""
    return 10_000 if loop.controller.solves_each_state else 20_000


def first_step(loop: ClosedLoop, starts: Floats) -> Ends:
    """Only whether the controller has a solution."""
    runs = _started(loop, starts)
    if runs.compress():
        status = loop.controller.first_status(runs.x)
        runs.ends.started[runs.index] = status == 0
        runs.record(np.arange(len(status)), np.where(status, status, Fate.NOT_FOLLOWED), 0, runs.x)
    return runs.ends


def follow(
    sets: KnownSets, starts: Floats, max_steps: int, watch: Watch = lambda _: None, *, check_round_off: bool = True
) -> Ends:
    """Run from each column of `starts`. A run's end depends on that run alone. A goal's duration replaces `max_steps`.

    `watch` is told after each block how many runs have ended. It may raise, to stop them all.
    """
    loop = sets.loop
    last = loop.goal.steps(loop.model.dt) or max_steps
    ends = _run(sets, starts, last, watch)
    # On an unstable boundary round-off decides. Twins of a lost run, a hair to each side, then fare differently.
    doubted = np.flatnonzero(ends.among(*LOST) & (ends.step * np.log(loop.model.growth) > np.log(1e4)))
    if len(doubted) and check_round_off:
        hair = 1 + 1e-13 * (1 + fixed_uniform(len(starts), 1)) * (-1) ** np.arange(len(starts))[:, None]
        pairs, steps = np.hstack([starts[:, doubted] * hair, starts[:, doubted] / hair]), ends.step[doubted]
        twins = _run(sets, pairs, min(last, int(steps.max())) + 2, lambda _: watch(0))
        differ = ~twins.among(*LOST) | (np.abs(twins.step - np.tile(steps, 2)) > 1)
        ends.fate[doubted[differ.reshape(2, -1).any(0)]] = Fate.ROUND_OFF
    if loop.distance:
        ends.fate[ends.among(Fate.PROVEN_SET, Fate.CHECKED_SET, Fate.LASTED)] = Fate.NOT_REACHED
    return ends


def _started(loop: ClosedLoop, starts: Floats) -> OpenRuns:
    model = loop.model
    runs = OpenRuns(model.wrapped(starts), loop.controller.start(starts.shape[1]))
    worst = model.excess(runs.x, w=loop.disturbances(runs.x, 0.0))[model.on_state].max(0, initial=-np.inf)
    runs.end(worst > TOLERANCE, Fate.VIOLATED)
    runs.end(np.isnan(worst), Fate.NOT_FINITE)
    return runs


def _run(sets: KnownSets, starts: Floats, last: int, watch: Watch) -> Ends:
    loop, runs = sets.loop, _started(sets.loop, starts)
    review = Review(sets, runs)
    known = starts.shape[1]
    while True:
        watch(known - (known := runs.compress()))
        if not known:
            return runs.ends
        steps = take_steps(loop, runs.x, runs.memory, runs.tick, min(review.next_tick, last) - runs.tick)
        _judge(runs, steps, review.repeats(steps))
        runs.tick, runs.memory = runs.tick + len(steps.status), steps.memories[-1]
        runs.before, runs.inputs, runs.x = steps.x[:, -2], steps.u[:, -1], steps.x[:, -1]
        if runs.tick in (review.next_tick, last):
            runs.compress()
            review(final=runs.tick == last)
        if loop.goal.duration is not None:
            runs.end(runs.tick + runs.leapt >= last, Fate.LASTED)
        elif runs.tick == last:
            runs.end(runs.open, Fate.LASTING)


def _judge(runs: OpenRuns, steps: Steps, repeats: Mask) -> None:
    """End each run at its first event. Each is (where, fate, 1 if it lies after the step), in order."""
    loop, ends, (length, count) = steps.loop, runs.ends, steps.status.shape
    events: list[tuple[Mask, Fate | Ints, int]] = [
        (steps.status != 0, steps.status, 0),
        (steps.unconverged & (not loop.controller.limits_iterations), Fate.UNCONVERGED, 0),
        (steps.with_inputs > TOLERANCE, Fate.VIOLATED, 0),
        (steps.inaccurate, Fate.INACCURATE, 0),
        (steps.on_states > TOLERANCE, Fate.VIOLATED, 1),
        ((steps.stops != 0) | np.isnan(steps.on_states) | np.isnan(steps.with_inputs), Fate.NOT_FINITE, 0),
        (steps.crossed, Fate.CROSSED, 1),
        (repeats, Fate.PROVEN_SET, 1),
    ]
    if loop.distance:
        arrived = (loop.distance(steps.x.reshape(len(steps.x), -1)) <= TOLERANCE).all(0).reshape(-1, count)
        events.insert(-1, (arrived[1:], Fate.REACHED, 1))
        events.insert(1, (arrived[:-1], Fate.REACHED, 0))
    if runs.tick == 0:
        ends.started[runs.index] = steps.status[0] == 0
    events = [event for event in events if event[0].any()]
    first = first_true(np.logical_or.reduce([event[0] for event in events])) if events else np.full(count, length)
    if steps.clipped.any():
        ends.clipped[runs.index[first_true(steps.clipped & (steps.status == 0)) <= np.minimum(first, length - 1)]] = (
            True
        )
    if steps.breaches is not None:
        steps.breaches.keep_deepest(loop.model, runs.index, first, ends.between_limit, ends.between_depth)
    columns = np.flatnonzero(first < length)
    for where, fate, later in events:
        own = columns[where[first[columns], columns] & runs.open[columns]]
        at = first[own]
        runs.record(
            own,
            fate[at, own] if isinstance(fate, np.ndarray) else fate,
            runs.tick + at + later,
            steps.x[:, at + later, own],
        )
