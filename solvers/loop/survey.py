"""The sets that all runs of a loop share. Pilot runs from fixed starts suggest them, so no map's nodes affect them."""

import threading
from dataclasses import replace

import numpy as np

from feasym.solvers.core.arrays import Floats, fixed_uniform
from feasym.solvers.core.goal import Goal
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.invariant.boxes import BoxUnion, Closure
from feasym.solvers.loop.invariant.equilibria import SharedTube
from feasym.solvers.loop.invariant.review import KnownSets
from feasym.solvers.loop.invariant.tubes import Tubes
from feasym.solvers.loop.rollout import follow
from feasym.solvers.loop.runs import Ends, Fate
from feasym.solvers.loop.trajectory import run_sampled

_TUBE_PILOTS, _TUBE_STEPS = 12, 400
_BOX_PILOTS, _BOX_STEPS, _TAIL = 128, 2000, 1000
_MOST_FAILURES = 3


class Survey:
    """Each kind is found when a run first needs it, by whichever thread that is."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tubes: list[Tubes] | None = None
        self._boxes: list[BoxUnion] | None = None

    def tubes(self, sets: KnownSets) -> list[Tubes]:
        with self._lock:
            if self._tubes is None:
                self._tubes = _find_tubes(sets)
            return self._tubes

    def boxes(self, sets: KnownSets) -> list[BoxUnion]:
        with self._lock:
            if self._boxes is None:
                self._boxes = _find_boxes(sets)
            return self._boxes


def _pilots(loop: ClosedLoop, count: int, steps: int) -> Ends:
    """From states of the window that keep the constraints; nearer its middle at first, where most runs are safe."""
    model = loop.model
    spread = (2 * fixed_uniform(len(model.window), 8 * count) - 1) * np.resize([0.25, 1.0], 8 * count)
    starts = model.window.mean(1, keepdims=True) + np.diff(model.window) / 2 * spread
    starts[list(model.plant.held)] = model.idle[list(model.plant.held.values()), None]
    kept = (model.excess(starts, w=np.asarray(loop.disturbance))[model.on_state] <= 0).all(0)
    return follow(KnownSets(replace(loop, goal=Goal())), starts[:, kept][:, :count], steps, check_round_off=False)


def _find_tubes(sets: KnownSets) -> list[Tubes]:
    ends, found, failures = _pilots(sets.loop, _TUBE_PILOTS, _TUBE_STEPS), list[Tubes](), 0
    states: Floats = ends.state[:, ends.among(Fate.PROVEN_SET, Fate.CHECKED_SET, Fate.LASTING)]
    while states.shape[1] and failures < _MOST_FAILURES:
        tube, states = sets.equilibria.grown(states[:, 0]), states[:, 1:]
        if tube is None or any(SharedTube(sets.equilibria, other).contains(tube.apex)[0] for other in found):
            failures += 1
        else:
            found.append(tube)
            states = states[:, ~SharedTube(sets.equilibria, tube).contains(states)]
    return found


def _find_boxes(sets: KnownSets) -> list[BoxUnion]:
    loop = replace(sets.loop, disturbance=sets.conditions.disturbances.mean(0))
    ends, closure, found, failures = (
        _pilots(loop, _BOX_PILOTS, _BOX_STEPS),
        Closure(sets.conditions),
        list[BoxUnion](),
        0,
    )
    # Under a disturbance function, an equilibrium needs boxes too.
    states: Floats = ends.state[
        :, ends.among(Fate.LASTING, *(() if sets.loop.autonomous else (Fate.PROVEN_SET, Fate.CHECKED_SET)))
    ]
    tails = run_sampled(loop, states, _TAIL * loop.model.dt)
    for tail in tails.x[(tails.violated_at < 0) & (tails.stopped_at < 0)]:
        if failures < _MOST_FAILURES and not any(union.contains(tail.T).any() for union in found):
            union = closure.around(tail.T)
            found, failures = [*found, union] if union else found, failures + (union is None)
    return found
