"""The filter for a grid's set, which Python and the exported C both run.

Sampled disturbances propose an input, and bounds over their whole box confirm it. Where no input is safe by the margin,
the state's own verified input is applied.
"""

from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.jit import kernel, part, whole
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.model import lowered
from feasym.solvers.viability.bounds import LEVEL, ROUND_OFF, lowest_failure
from feasym.solvers.viability.filter.request import REFUSED, SAFE, UNSAFE, Ranges, admit, clip
from feasym.solvers.viability.grid_set import GridSet
from feasym.solvers.viability.kernels import NEAREST, NOT_FINITE, Game, score_of
from feasym.solvers.viability.membership import INPUTS, INSIDE, MARGINS, Tables, Work, assess, give, table_at

_HALVINGS = 12
_TANGENTS = 3
_NUDGE = 1e-3  # of an input's scale
_BACK_OFF = 1e-3  # of the way back to a clear input, where no margin keeps the next state off the boundary


class Search(NamedTuple):
    """anchor: a clear input. far: one that is not. gradient: of the next state's margin, by the scaled input."""

    x: Floats
    after: Floats
    goal: Floats
    anchor: Floats
    far: Floats
    trial: Floats
    gradient: Floats
    unused: Floats


@part
def _next_margin(game: Game, t: Tables, work: Work, x: Floats, u: Floats) -> float:
    """By the core's table, at the worst sampled disturbance. It is infinite if a constraint breaks."""
    n, s = len(x), work.s
    for j in range(n + len(u)):
        s.given[j] = x[j] if j < n else u[j - n]
    if score_of(game, t.mesh, t.core, s, NEAREST) >= NOT_FINITE:
        return np.inf
    for row in range(game.rows):
        if s.after[n + row] > 0:
            return np.inf
    return table_at(t.mesh, t.core, s, s.after)


@part
def _clear(game: Game, t: Tables, work: Work, f: Search, margin: float, u: Floats) -> bool:
    """Whether the input keeps the constraints, and the next state inside by the margin."""
    ahead = _next_margin(game, t, work, f.x, u)
    if len(game.disturbances) == 1:
        if not -margin < ahead < np.inf or (margin > 0 and not t.by_runs):
            return ahead <= -margin
        for i in range(len(f.x)):
            f.after[i] = work.s.after[i]
        return assess(game, t, work, whole(MARGINS), f.after, f.unused)[0] <= -margin
    if ahead > -margin:
        return False
    bounds = work.bounds
    give(bounds.ends, f.x, u)
    aim = -max(margin, ROUND_OFF * game.floor)
    return bool(
        bounds.parts[lowest_failure(t.step, t.mesh, t.core, bounds, aim, aim > 0, len(bounds.parts)), LEVEL, 0] > 0
    )


@part
def _distance(ranges: Ranges, a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += ((a[j] - b[j]) / ranges.scale[j]) ** 2
    return total


@part
def _tangent(ranges: Ranges, game: Game, t: Tables, work: Work, f: Search, u: Floats) -> float:
    """Fill in the gradient at u, with a largest entry of 1. Gives the λ at which every input is on a bound."""
    steepest, longest = 0.0, 0.0
    for j in range(len(u)):
        for i in range(len(u)):
            f.trial[i] = u[i] + (_NUDGE * ranges.scale[i] if i == j else 0.0)
        above = min(_next_margin(game, t, work, f.x, f.trial), game.floor)
        f.trial[j] = u[j] - _NUDGE * ranges.scale[j]
        f.gradient[j] = above - min(_next_margin(game, t, work, f.x, f.trial), game.floor)
        steepest = max(steepest, abs(f.gradient[j]))
    for j in range(len(u)):
        f.gradient[j] = f.gradient[j] / steepest if abs(f.gradient[j]) > _NUDGE * steepest else 0.0
        end = game.bounds[j, 0 if f.gradient[j] > 0 else 1]
        longest = max(longest, (f.goal[j] - end) / ranges.scale[j] / f.gradient[j] if f.gradient[j] != 0 else 0.0)
    return longest


@part
def apply(
    ranges: Ranges, game: Game, t: Tables, margin: float, work: Work, f: Search, x: Floats, wanted: Floats, u: Floats
) -> int:
    """Bisect towards the wanted input from the nearest clear one.

    With several inputs, then bisect along clip(goal - λ gradient), where the nearest input to a plane lies.
    """
    if not admit(ranges, x, wanted, f.x, f.goal, u):
        return REFUSED
    m, inside = len(u), assess(game, t, work, whole(INPUTS), f.x, f.anchor)[1] == INSIDE
    least = np.inf
    clip(ranges, f.goal, f.far)
    for j in range(m):
        u[j] = f.anchor[j]
    if not inside:
        return UNSAFE
    for k in range(-2, len(game.inputs)):
        for j in range(m):
            f.trial[j] = f.far[j] if k == -2 else f.anchor[j] if k == -1 else game.inputs[k, j]
        distance = _distance(ranges, f.trial, f.goal)
        if distance < least and _clear(game, t, work, f, margin, f.trial):
            least = distance
            for j in range(m):
                u[j] = f.trial[j]
            if k == -2:
                return SAFE
    for j in range(m):
        f.anchor[j] = u[j]
    for turn in range(0 if least == np.inf else 1 if m == 1 else 1 + _TANGENTS):
        low, high = 0.0, _tangent(ranges, game, t, work, f, u) if turn else 1.0
        for _ in range(_HALVINGS * (2 if turn else 1)):
            share = (low + high) / 2
            for j in range(m):
                along = f.goal[j] - share * f.gradient[j] * ranges.scale[j]
                f.trial[j] = along if turn else f.far[j] + share * (f.anchor[j] - f.far[j])
            clip(ranges, f.trial, f.trial)
            if not _clear(game, t, work, f, margin, f.trial):
                low = share
                continue
            high = share
            if _distance(ranges, f.trial, f.goal) < _distance(ranges, u, f.goal):
                for j in range(m):
                    u[j] = f.trial[j]
    if margin == 0 and least < np.inf:
        for j in range(m):
            f.trial[j] = u[j] + _BACK_OFF * (f.anchor[j] - u[j])
        if _clear(game, t, work, f, margin, f.trial):
            clip(ranges, f.trial, u)
    return SAFE


@kernel
def _apply_each(
    ranges: Ranges,
    game: Game,
    t: Tables,
    margin: float,
    work: Work,
    f: Search,
    x: Floats,
    wanted: Floats,
    u: Floats,
    returned: Ints,
) -> None:
    for index in range(len(x)):
        returned[index] = apply(ranges, game, t, margin, work, f, x[index], wanted[index], u[index])


class GridFilter:
    def __init__(self, safe_set: GridSet, margin: float) -> None:
        self.fixed = Ranges.of(lowered(safe_set.problem)), safe_set.game, safe_set.tables, float(margin)

    def arguments(self) -> tuple[Any, ...]:
        """Those of `apply` before the state, with work arrays of their own."""
        _, game, tables, _ = self.fixed
        sizes = [len(game.scales)] * 2 + [len(game.bounds)] * 6
        return *self.fixed, Work.of(game, tables.step), Search(*map(np.zeros, sizes))

    def __call__(self, states: Floats, wanted: Floats) -> tuple[Floats, Mask]:
        x, wanted = (np.array(columns.T, float, order="C") for columns in (states, wanted))
        inputs, returned = np.full(wanted.shape, np.nan), np.empty(len(x), np.int8)
        _apply_each(*self.arguments(), x, wanted, inputs, returned)  # type: ignore[call-arg]
        return inputs.T, returned == SAFE
