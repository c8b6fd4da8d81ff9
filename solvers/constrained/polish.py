"""Two corrections to a tabulated policy. Each is made by its real runs, which show what interpolation hides."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter

from feasym.solvers.constrained.indirect import Iterate
from feasym.solvers.constrained.lattice import Bellman, Choice
from feasym.solvers.constrained.law import Law
from feasym.solvers.core.arrays import Floats, Ints

_TRIAL_NODES = 2000
_REPLAYED_STEPS = 40
_NEGLIGIBLE = 1e-2  # of the mean value
_ENOUGH = 0.9  # of the region's nodes
_DEEPEST = 3  # cells


def sharpened(iterates: Iterable[Iterate]) -> Iterator[Iterate]:
    """The iterates, and against a curved constraint one more if its runs are cheaper.

    Each backup interpolates, which smears the toll over many cells and makes runs swing wide. The last improvement is
    therefore made on the costs of real runs.
    """
    for last in iterates:
        yield last
    equation = last.equation
    if not equation.toll.any():
        return
    W = _replayed(equation, last.choice, last.W, np.arange(len(last.W)))
    choice, some = equation.improve(last.choice.inputs, W), _trial_nodes(equation)
    if len(some) and _replayed(equation, choice, last.W, some).mean() < W[some].mean():
        yield Iterate(equation, choice, np.minimum(W, choice.total))


def secured(last: Iterate) -> Law:
    """The law, with its fence drawn in by whole cells if it loses many runs.

    A fence is only right to a cell. That costs little unless the policy rides it, as one that gains by an edge does.
    """
    law, states = last.equation.law(last.choice), last.equation.states[_trial_nodes(last.equation, 8)].T
    if (fence := law.fence) is None or not states.size:
        return law
    modes, tried = ["wrap" if period else "nearest" for period in fence.periods], []
    for cells in range(_DEEPEST + 1):
        drawn_in = replace(law, fence=replace(fence, values=maximum_filter(fence.values, 2 * cells + 1, mode=modes)))
        tried.append((drawn_in.apply(states)[1].mean(), drawn_in))
        if tried[-1][0] >= _ENOUGH:
            break
    return max(tried, key=lambda pair: pair[0])[1]


def _trial_nodes(equation: Bellman, thinning: int = 1) -> Ints:
    """Some of the region's nodes within the window."""
    shown = np.flatnonzero(equation.lattice.shares[equation.inside] > 0)
    return np.random.default_rng(0).permutation(shown)[: _TRIAL_NODES // thinning]


def _replayed(equation: Bellman, choice: Choice, W: Floats, nodes: Ints) -> Floats:
    """W at these nodes, with the first steps of each run really taken."""
    lattice, law, later = equation.lattice, equation.law(choice), W[equation.owner]
    small = _NEGLIGIBLE * np.abs(equation.value(W)).mean()
    found, paid = W[nodes], np.zeros(len(nodes))
    runs = np.flatnonzero(np.abs(found) > small)
    states = equation.states[nodes[runs]]
    for step in range(_REPLAYED_STEPS):
        inputs = np.column_stack([table(states.T, beyond=None) for table in law.tables])
        taken, weight = lattice.search(equation.guard, states, inputs, later, 0.0), lattice.discount**step
        fine = np.isfinite(taken.total) & np.isfinite(taken.violation)
        found[runs[fine]] = (paid[runs] + weight * taken.total)[fine]
        paid[runs] += weight * taken.cost
        going = fine & (np.abs(taken.total - taken.cost) > small)
        runs, states = runs[going], np.ascontiguousarray(taken.after[going])
    return found
