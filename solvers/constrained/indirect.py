"""The methods that solve the constrained Bellman equation on a lattice."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from feasym.solvers.constrained.lattice import WIDE, Bellman, Choice, Lattice
from feasym.solvers.constrained.law import Law
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.game import worst_limit
from feasym.solvers.viability.grid_set import GridSet
from feasym.solvers.viability.polytope_set import PolytopeSet
from feasym.solvers.viability.safe_set import SafeSet
from feasym.symbolic.errors import SolverError

_ROUNDS = 80
_BACKUPS = 3000
_SETTLED = 1e-4
_NARROW = 0.004  # the reach of most backups, whose minimiser has barely moved


@dataclass(frozen=True, eq=False)
class Iterate:
    equation: Bellman
    choice: Choice
    W: Floats


def within(lattice: Lattice, guard: Law, largest: SafeSet | None) -> Bellman:
    """The equation on the largest EFR, which is None if nothing is constrained."""
    inside = lattice.worst_limit <= TOLERANCE
    if isinstance(largest, PolytopeSet):
        polytope = largest.outer if largest.horizon else largest.inner  # with a horizon, `inner` is far too small
        guard, inside = replace(guard, polytope=polytope), polytope.excess(lattice.states) <= 0
    elif isinstance(largest, GridSet):
        # The other margin counts leaving its grid as lost, which would make the policy pay to stay on it.
        # The guard keeps a little inside, since the tabulated margin is not exact between nodes.
        fence = replace(largest.optimistic, values=largest.optimistic.values.astype(float) + largest.usual_margin)
        guard, inside = replace(guard, fence=fence), inside & (largest.optimistic(lattice.states) <= 0)
    return Bellman(lattice, guard, inside)


def policy_iteration(equation: Bellman, start: Floats) -> Iterator[Iterate]:
    """Alternate  V = l + γ V∘f  and  u = argmin l + γ V∘f  with f in the region. The guard makes `start` feasible."""
    W = np.zeros(len(equation.states))
    choice = equation.improve(start[equation.inside], W, 0.0)
    for count in range(_ROUNDS):
        before, W = W, equation.evaluate(choice, W)
        yield Iterate(equation, choice, W)
        if count and equation.change(before, W) < _SETTLED:
            return
        choice = equation.improve(choice.inputs, W)
    raise unsettled()


def value_iteration(equation: Bellman, start: Floats) -> Iterator[Iterate]:
    """V ← min l + γ V∘f  with f in the region, from the LQR's value."""
    W, inputs = np.zeros(len(equation.states)), start[equation.inside]
    for count in range(_BACKUPS):
        wide = count < 16 or count % 8 == 0
        choice = equation.improve(inputs, W, WIDE if wide else _NARROW)
        before, W, inputs = W, choice.total, choice.inputs
        yield Iterate(equation, choice, W)
        if wide and equation.change(before, W) < _SETTLED / 2:
            return
    raise unsettled()


def scenery(lattice: Lattice, guard: Law, start: Floats) -> Iterator[Iterate]:
    """Learn the region {F <= 0} with the policy. F = max(h, F∘f) begins as the margin of `start`.

    Each round the safest inputs minimise F∘f and F becomes their margin, so it never rises. Within the region the
    critic evaluates V, and the actor minimises l + γ V∘f with f in the region.
    """
    nodes = np.ascontiguousarray(lattice.states.T)
    safest = lattice.search(guard, nodes, start, None, 0.0)
    F, inputs, W = _margin(lattice, safest), safest.inputs.copy(), np.zeros(len(nodes))
    growing = True
    for _ in range(2 * _ROUNDS):
        pessimistic, inside = replace(guard, fence=lattice.function(F)), F <= TOLERANCE
        if inside.any():
            equation = Bellman(lattice, pessimistic, inside)
            choice = equation.improve(inputs[inside], W[inside], 0.0)
            if growing:  # new nodes need a value before the actor can use it
                W[inside] = equation.evaluate(choice, W[inside])
            choice = equation.improve(choice.inputs, W[inside])
            before, found = W[inside], equation.evaluate(choice, W[inside])
            W, inputs = found[equation.owner], choice.inputs[equation.owner]
            yield Iterate(equation, choice, found)
            if not growing and equation.change(before, found) < _SETTLED:
                return
        if growing:
            safest = lattice.search(pessimistic, nodes, safest.inputs, None, 2 * WIDE)
            lower = np.minimum(F, _margin(lattice, safest))
            growing = bool((inside != (lower <= TOLERANCE)).mean() > _SETTLED or np.mean(F - lower) > _SETTLED)
            F = lower
        elif not inside.any():
            raise SolverError("The scenery found no safe state; give a `start` that is safe somewhere.")
    raise unsettled()


def _margin(lattice: Lattice, choice: Choice) -> Floats:
    """The highest constraint value on the run from each node."""
    count, task = len(choice.after), lattice.task
    ahead = task.model.kernel(task.limits_ahead)(lattice.states, choice.inputs.T).max(0, initial=-1e3)
    F = least = np.maximum(lattice.worst_limit, np.minimum(np.nan_to_num(ahead, nan=1e3), 1e3))
    moves = lattice.transition(choice.after, np.arange(count), count)
    # Beyond the lattice the margin goes on rising as the constraints do. If it levelled off it would be too optimistic.
    beyond = np.clip(np.nan_to_num(worst_limit(task.model, choice.after.T), nan=1e3), -1e3, 1e3)
    beyond = np.maximum(beyond - moves @ lattice.worst_limit, 0.0) * lattice.is_off(choice.after)
    for _ in range(_BACKUPS):
        before, F = F, np.clip(moves @ F + beyond, least, 1e3)
        if (F - before).max() < 1e-6:
            break
    return np.asarray(F)


def unsettled() -> SolverError:
    return SolverError("The value did not settle, so the summed cost may be infinite; give a discount, such as 0.99.")
