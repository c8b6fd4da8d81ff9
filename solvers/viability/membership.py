"""Whether one state is in a grid's set, and the input that keeps it there. Python and the exported C both run this.

A state is inside if it is in the core, or is led there safely: by one step or by a held input, for all disturbances;
or, with none, by a run of bounded length. What leads the next state there is the rest of that, so the set is invariant.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.jit import call, kernel, part, whole
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.interpolation import Mesh, find_corners
from feasym.solvers.core.state_kernels import wrap
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.blocks import LONGEST_HOLD, NEAR, z_order
from feasym.solvers.viability.bounds import GIVEN, LEVEL, ROUND_OFF, BoundWork, Step, holds_out, lowest_failure
from feasym.solvers.viability.kernels import NEAREST, NOT_FINITE, Game, Scratch, safest_input, score_of

BROKE, UNDECIDED, INSIDE = range(3)
MARGINS, INPUTS, RUNS = range(3)

_FINE_ROUNDS = 8
_PARTS = 32


class Tables(NamedTuple):
    """The fields of a `Core` and its `proposed` table, the optimistic one on its `fine` mesh, all flat.

    steps: the most that a run may take.
    limits: maps a state to its highest scaled constraint.
    by_runs: whether the core is so small that runs steer for the regulator's set or, with none, stop.
    stopping: a game whose safest input by the one-node table `level` comes to rest.
    regulator: the address of `regulating`. A run takes its input wherever that leads to a margin under `deep`.
    """

    mesh: Mesh
    core: Any
    keys: Ints
    inputs: Floats
    held: Floats
    proposed: Any
    fine: Mesh
    optimistic: Any
    steps: int
    limits: int
    step: Step
    by_runs: bool
    stopping: Game
    point: Mesh
    level: Any
    regulated: bool
    regulator: int
    deep: float


class Work(NamedTuple):
    s: Scratch
    bounds: BoundWork
    law: Floats

    @classmethod
    def of(cls, game: Game, step: Step) -> Work:
        n, m = len(game.scales), len(game.bounds)
        return cls(Scratch.of(game), BoundWork.of(step, n, m, len(step.ranges), _PARTS), np.zeros(m + 1))


@part
def table_at(mesh: Mesh, V: Any, s: Scratch, x: Floats) -> float:
    """Off the grid, the nearest point counts. The cell is left in `s.corners[0]`."""
    for i in range(len(mesh.counts)):
        if not math.isfinite(x[i]):
            return np.inf
    value = 0.0
    for corner in range(find_corners(mesh, x, s.corners, s.weights)[0]):
        value += s.weights[corner] * V[s.corners[corner]]
    return value


@part
def give(ends: Floats, x: Floats, u: Floats) -> None:
    for j in range(len(x) + len(u)):
        value = x[j] if j < len(x) else u[j - len(x)]
        ends[GIVEN, j], ends[GIVEN + 1, j] = value, value


@part
def _run(
    game: Game,
    mesh: Mesh,
    V: Any,
    beyond: float,
    rounds: int,
    deep: float,
    t: Tables,
    work: Work,
    x: Floats,
    u: Floats,
) -> int:
    """The steps of the run that is safest by V until it is in a verified set, or at rest to the last bit.

    They are 0 if it does neither, and -1 if it breaks a constraint. `u` is its first input. Only a run that aims to
    stop, on a table of one node, may rest after its start. For another that is luck, which round-off would undo.
    """
    n, m, s = len(x), len(u), work.s
    hopeless = 0.99 * game.floor if beyond == NEAREST and not t.by_runs else NOT_FINITE  # the core's top
    for i in range(n):
        s.given[i] = x[i]
    for step in range(1, t.steps + 1):
        score = np.inf
        if t.regulated:
            call(t.regulator, s.given, work.law)
            for j in range(m):
                s.given[n + j] = s.best[j] = work.law[j]
                u[j] = work.law[j] if step == 1 else u[j]
            if work.law[m] <= 0:
                return step
            if deep > -np.inf:
                score = score_of(game, mesh, V, s, beyond)
                for i in range(n + game.rows):
                    s.best_after[i] = s.after[i]
        if score > deep and safest_input(game, mesh, V, s, beyond, rounds)[0] >= hopeless:
            break
        for j in range(len(u) if step == 1 else 0):
            u[j] = s.best[j]
        for row in range(game.rows):
            if s.best_after[n + row] > TOLERANCE / 100:
                return -1
        resting = len(game.disturbances) == 1 and (step == 1 or len(V) == 1)
        for i in range(n):
            resting &= s.best_after[i] == s.given[i] or t.mesh.counts[i] == 1
            s.given[i] = s.best_after[i]
        if resting or table_at(t.mesh, t.core, s, s.given) <= 0:
            return step
    return 0


@part
def assess(game: Game, t: Tables, work: Work, job: int, x: Floats, u: Floats) -> tuple[float, int]:
    """The margin of a state and its fate. Beside a large core, the margin of a state that is inside is 0.

    For the job INPUTS, `u` is the input that keeps the state inside, or else goes least far out. RUNS gives the steps
    of a run in place of the margin. That meets the worst sampled disturbance, so with any it is only evidence.
    """
    s, bounds, fate, aim = work.s, work.bounds, UNDECIDED, -ROUND_OFF * game.floor / 2
    margin = table_at(t.mesh, t.core, s, x)
    if margin <= 0 and job != RUNS:
        key, low, high = z_order(t.mesh, s.corners[0]) if job == INPUTS else 0, 0, len(t.keys)
        while job == INPUTS and high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if t.keys[middle] <= key else (low, middle)
        for j in range(len(u)):
            u[j] = t.inputs[low, j]
        return margin, INSIDE
    call(t.limits, x, s.out)
    h, undisturbed = s.out[0], len(game.disturbances) == 1
    if h <= TOLERANCE and margin < np.inf:
        if undisturbed or job == RUNS:
            if t.regulated:
                steps = _run(game, t.fine, t.optimistic, NEAREST, game.rounds, t.deep, t, work, x, u)
            elif t.by_runs:
                steps = _run(t.stopping, t.point, t.level, NEAREST, t.stopping.rounds, -np.inf, t, work, x, u)
            else:
                steps = _run(game, t.mesh, t.core, NEAREST, game.rounds, -np.inf, t, work, x, u)
            if steps <= 0:
                steps = _run(game, t.fine, t.optimistic, -game.floor, whole(_FINE_ROUNDS), -np.inf, t, work, x, u)
            fate = INSIDE if steps > 0 else BROKE if steps < 0 else UNDECIDED
            if job == RUNS:
                return 1.0 * steps, fate
            if steps > 0:
                return min(max(table_at(t.fine, t.optimistic, s, x), h), 0.0) if t.by_runs else 0.0, fate
        else:
            for i in range(len(x)):
                s.given[i] = x[i]
            if safest_input(game, t.mesh, t.core, s, NEAREST, game.rounds)[0] <= 0:
                for j in range(len(u)):
                    u[j] = s.best[j]
                give(bounds.ends, x, u)
                worst = lowest_failure(t.step, t.mesh, t.core, bounds, aim, aim > 0, len(bounds.parts))
                if bounds.parts[worst, LEVEL, 0] > 0:
                    return 0.0, INSIDE
        near = 2 * NEAR * game.floor
        for k in range(len(t.held) if table_at(t.mesh, t.proposed, s, x) <= near else 0):
            for j in range(len(u)):
                u[j] = t.held[k, j]
            give(bounds.ends, x, u)
            if holds_out(t.step, t.mesh, t.core, t.proposed, bounds, aim, near, whole(LONGEST_HOLD)):
                return 0.0, INSIDE
    else:
        margin, fate = max(h, margin) if h > 0 else np.inf, BROKE if h > 0 else UNDECIDED
    if job == INPUTS:
        for i in range(len(x)):
            s.given[i] = x[i]
        safest_input(game, t.fine, t.optimistic, s, -game.floor, whole(_FINE_ROUNDS))
        for j in range(len(u)):
            u[j] = s.best[j]
    return margin, fate


@kernel
def each(
    game: Game, t: Tables, work: Work, job: int, states: Floats, inputs: Floats, values: Floats, fates: Ints
) -> None:
    for index in range(len(states)):
        values[index], fates[index] = assess(game, t, work, job, states[index], inputs[index])


@part
def contains(turns: Floats, game: Game, t: Tables, work: Work, state: Floats, u: Floats, x: Floats) -> bool:
    return wrap(turns, x, state) and assess(game, t, work, whole(MARGINS), state, u)[1] == INSIDE
