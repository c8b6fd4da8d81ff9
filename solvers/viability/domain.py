"""The grid that the margin is computed on: the window's nodes, and cells that widen beyond it."""

import math

import numpy as np

from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.grid import Grid
from feasym.solvers.core.model import Model
from feasym.solvers.viability.game import disturbance_samples, relevant_states, worst_limit
from feasym.symbolic.errors import ModelError

MAX_STATES = 5
MAX_BYTES = 4 * 2**30
_CHUNK = 2**16
_PROBES = 4096


def require_fit(model: Model, counts: Ints) -> None:
    relevant = relevant_states(model)
    if relevant.sum() > MAX_STATES:
        raise ModelError(
            f"[states]: a grid serves {MAX_STATES} states of a nonlinear plant at most, and {relevant.sum()} matter "
            "here; reduce the model, or give safety_filter a barrier function."
        )
    if not fits(model, counts, 1):
        largest = next(c for c in range(int((MAX_BYTES / 20) ** (1 / relevant.sum())), 0, -1) if fits(model, c, 1))
        raise ModelError(
            f"grid: the margin on {' x '.join(map(str, counts[relevant]))} nodes and their padding needs more than "
            f"{MAX_BYTES // 2**30} GB; use at most {largest} a state."
        )


def fits(model: Model, counts: Ints | int, widening: int) -> bool:
    periodic = np.array([state.periodic for state in model.plant.states])
    sizes = (counts + 2 * _padding(model, counts, widening) * ~periodic)[relevant_states(model)]
    return math.prod(sizes.tolist()) * (40 + 4 * len(disturbance_samples(model))) <= MAX_BYTES


def padded_axes(model: Model, counts: Ints, widening: int, relevant: Mask | None = None) -> tuple[Floats, ...]:
    """The padding is a window wide on each side, and 8 times that for each `widening` above 1.

    It stops two nodes after the constraints rule every state out.
    """
    relevant, axes = relevant_states(model) if relevant is None else relevant, []
    for index, (state, (low, high)) in enumerate(zip(model.plant.states, model.window, strict=True)):
        nodes = Grid.over(model.plant, np.where(np.arange(len(counts)) == index, counts, 2)).nodes[index]
        if not relevant[index]:
            nodes = np.array([(low + high) / 2])
        elif not state.periodic:
            cells = int(_padding(model, counts[index], widening))
            steps = (nodes[1] - nodes[0]) * _widening_steps(cells, (len(nodes) - 1) * 8 ** (widening - 1))
            nodes = np.concatenate([low - steps[::-1], nodes, high + steps])
        axes.append(nodes)
    random = np.random.default_rng(0)
    probes = np.array([random.choice(nodes, _PROBES) for nodes in axes])
    return tuple(
        nodes if state.periodic or len(nodes) == 1 else nodes[_needed(model, probes, index, nodes, counts[index])]
        for index, (state, nodes) in enumerate(zip(model.plant.states, axes, strict=True))
    )


def cell_sizes(model: Model, counts: Ints, relevant: Mask) -> Floats:
    """Within the window; infinite for a state that does not matter."""
    periodic = np.array([state.periodic for state in model.plant.states])
    return np.where(relevant, np.ptp(model.window, axis=1) / (counts - ~periodic), np.inf)


def limit_table(model: Model, axes: tuple[Floats, ...]) -> Floats:
    """The highest constraint at each node."""
    grid = Grid(axes, tuple(range(len(axes))))
    table = np.empty(grid.size, np.float32)
    for start in range(0, grid.size, _CHUNK):
        flat = np.arange(start, min(start + _CHUNK, grid.size))
        table[start : start + _CHUNK] = np.clip(worst_limit(model, grid.states(flat)), -1e30, 1e30)
    return table.reshape(grid.shape)  # type: ignore[return-value]


def _padding(model: Model, counts: Ints | int, widening: int) -> Ints:
    """The table chooses the disturbances that a run meets, so with those it needs finer cells beyond the window."""
    finer = {1: 4, 2: 4, 3: 2}.get(int(relevant_states(model).sum()), 1) if model.plant.disturbances else 1
    return np.asarray(np.clip(counts // 8, 4, 40) * max(widening, finer))


def _widening_steps(cells: int, reach: float) -> Floats:
    """The sums of r, r², ..., of which the last is about `reach`."""
    ratios = np.geomspace(1.0, 8.0, 400)
    sums = np.cumsum(ratios[:, None] ** np.arange(1, cells + 1), 1)
    return np.asarray(sums[np.abs(sums[:, -1] - reach).argmin()])


def _needed(model: Model, probes: Floats, index: int, nodes: Floats, count: int) -> Mask:
    padding, needed = (len(nodes) - count) // 2, np.ones(len(nodes), bool)
    for position in [*range(padding), *range(padding + count, len(nodes))]:
        plane = probes.copy()
        plane[index] = nodes[position]
        needed[position] = (worst_limit(model, plane) <= 0).any()
    first, last = np.flatnonzero(needed)[[0, -1]]
    return (np.arange(len(nodes)) >= first - 2) & (np.arange(len(nodes)) <= last + 2)
