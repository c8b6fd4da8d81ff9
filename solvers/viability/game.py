"""A nonlinear problem as the compiled loops take it: one step function, and the inputs and disturbances to try."""

import itertools
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.loop.between import between_of
from feasym.symbolic.algebra import nodes, symbols_in
from feasym.symbolic.errors import ModelError

if TYPE_CHECKING:
    from feasym.solvers.viability.kernels import Game

_MOST_INPUTS = 125
_MOST_DISTURBANCES = 128
_DISTURBANCE_GAP = 0.02  # of a window: how far apart the next states of two neighbouring disturbances may lie


def lattice(ranges: Floats, counts: Any) -> Floats:
    """Every combination of evenly spaced values, one a row."""
    axes = [np.unique(np.linspace(low, high, count)) for (low, high), count in zip(ranges, counts, strict=True)]
    return np.array(list(itertools.product(*axes)), float)


def enters_affinely(model: Model, *symbols: sp.Symbol) -> bool:
    plant = model.plant
    formulas = [*map(plant.expand, plant.f), *(limit.h for limit in model.limits)]
    # Derivatives do not show a jump, such as that of sign(u).
    if any(node.has(*symbols) for node in nodes(formulas) if node.is_Function):
        return False
    return not symbols or bool(ca.is_linear(ca.vertcat(model.f, model.h), model.lower(symbols)))


@lru_cache(maxsize=16)
def disturbance_samples(model: Model, *barriers: sp.Expr) -> Floats:
    """The corners of the disturbances' box, and points between them where the worst case may lie there.

    It may if a disturbance does not enter affinely, or if a constraint or one of `barriers` is not linear: then the
    next states of two corners can lie on either side of an obstacle.
    """
    plant, ranges = model.plant, model.plant.ranges(model.plant.disturbances)
    counts = np.array([2 if enters_affinely(model, w) else 9 for w in plant.w], np.int64)
    if np.prod(counts, dtype=float) > _MOST_DISTURBANCES:
        raise ModelError(
            f"[disturbances]: their worst case needs more than {_MOST_DISTURBANCES} samples a step; merge some of them."
        )
    curved = len(counts) > 0 and plant.degree(*barriers, *(limit.h for limit in model.limits)) > 1
    wanted = counts.copy()
    for index, (w, width) in enumerate(zip(model.w.elements(), np.ptp(ranges, axis=1), strict=True)):
        spans = [0.0]
        if (curved or counts[index] > 2) and plant.dt is not None:
            spans += [_span(model, ca.jacobian(model.next_state, w) * width, np.ptp(model.window, axis=1))]
        if counts[index] > 2 and model.limits:
            spans += [_span(model, ca.jacobian(model.h, w) * width, 2 * model.limit_scales)]
        wanted[index] = np.clip(1 + np.ceil(max(spans) / _DISTURBANCE_GAP - 1e-9), counts[index], 51)
    while wanted.prod(dtype=float) > _MOST_DISTURBANCES:
        wanted[(wanted - counts).argmax()] -= 1
    return lattice(ranges, wanted)


def _span(model: Model, motion: ca.SX, sizes: Floats) -> float:
    """The largest part of its size that an entry of `motion` takes, at typical states and inputs."""
    spans = np.abs(model.kernel(motion)(*model.scales.samples())) / sizes[:, None]
    return float(spans[np.isfinite(spans)].max(initial=0.0))


def worst_limit(model: Model, states: Floats) -> Floats:
    """The highest scaled constraint on each state alone, at the worst disturbance."""
    varies = model.w.numel() and model.limits and ca.depends_on(model.h, model.w)
    samples = disturbance_samples(model) if varies else [model.nominal]
    return np.max([model.excess(states, w=w)[model.on_state].max(0, initial=-np.inf) for w in samples], 0)


def samples_of(ranges: Floats) -> Floats:
    """Points of a box, one a column."""
    return np.asarray(ranges[:, :1] + np.diff(ranges) * np.random.default_rng(0).uniform(0, 1, (len(ranges), 4096)))


def window_samples(model: Model) -> Floats:
    return samples_of(model.window)


def relevant_states(model: Model, *others: ca.SX) -> Mask:
    """The states that the constraints or `others` read, and those that move them. An odometer needs no axis.

    A state under a root or a divisor counts too, since it could make the step undefined.
    """
    n, plant = model.x.numel(), model.plant
    partial = [node.args[0] for node in nodes(map(plant.expand, plant.f)) if _is_partial(node)]
    relevant = np.array(ca.which_depends(ca.vertcat(model.h, *others, ca.SX(1, 1)), model.x, 1, False), bool)
    relevant |= [x in symbols_in(*partial) for x in plant.x]
    moves = np.array(ca.DM(ca.jacobian(model.f, model.x).sparsity(), 1).full(), bool)
    for _ in range(n):
        relevant = relevant | moves[relevant].any(0)
    return relevant if relevant.any() else np.arange(n) == 0


def _is_partial(node: sp.Basic) -> bool:
    if node.is_Pow:
        return not ((node.exp.is_Integer and node.exp > 0) or node.base.is_positive)
    return isinstance(node, sp.log | sp.asin | sp.acos | sp.acosh | sp.atanh)


def cells_moved(model: Model, motion: ca.SX, cell: Floats) -> Floats:
    """How many cells `motion` spans along its longest axis, at typical states and inputs."""
    unit = np.random.default_rng(0).uniform(0, 1, (len(cell) + len(model.bounds), 64))
    ranges = np.vstack([model.window, model.searched_bounds])
    points = np.split(ranges[:, :1] + np.diff(ranges) * unit, [len(cell)])
    spans = (np.abs(model.kernel(motion)(*points)) / cell[:, None]).max(0)
    return spans[np.isfinite(spans)] if np.isfinite(spans).any() else np.zeros(1)


def sampled(model: Model, step: float | None) -> Model:
    """The model itself, or a continuous one with its inputs held over `step`."""
    if step is None:
        return model
    return lowered(model.problem.replace(plant=model.plant.replace(step=step, method="rk4", substeps=None), mpc=None))


def input_counts(model: Model, cell: Floats) -> tuple[Ints, int]:
    """How many values of each input to try, and how often to halve the gaps that they leave."""
    wanted = []
    affine = [enters_affinely(model, u) for u in model.plant.u]
    for u, width, plain in zip(model.u.elements(), np.ptp(model.searched_bounds, axis=1), affine, strict=True):
        cells = np.median(cells_moved(model, ca.jacobian(model.next_state, u) * width, cell))
        wanted.append(max(1 + 2 * int(np.ceil(min(cells, 1e6) / 6)), 3 if plain else 13))
    counts = np.minimum(np.array(wanted, np.int64), 33)
    while counts.prod(dtype=float) > _MOST_INPUTS and counts.max() > 2:
        counts[counts.argmax()] = max(counts.max() - 2, 2)
    if counts.prod(dtype=float) > 2 * _MOST_INPUTS:
        raise ModelError(f"[inputs]: {len(counts)} are too many to search on a grid; use at most 7.")
    if (counts >= wanted).all() and enters_affinely(model, *model.plant.u):
        return counts, 0
    return counts, max(4, int(np.log2((wanted / counts).max())) + 3)


def input_samples(model: Model, counts: Ints) -> Floats:
    """The inputs to try, idlest first, since a tie goes to the first."""
    idle = model.scales.input_origin
    inputs = lattice(model.searched_bounds, counts)
    sizes = np.linalg.norm((inputs - idle) / model.scales.input, axis=1)
    order = np.argsort(sizes, kind="stable")
    return np.vstack([idle, inputs[order[sizes[order] > 1e-9]]])


def _extreme_inputs(model: Model, listed: Floats) -> Floats:
    """Of many inputs, those that push a state further than any listed one does, as at a narrow resonance."""
    if enters_affinely(model, *model.plant.u):
        return listed[:0]
    many = np.vstack([listed, samples_of(model.searched_bounds).T])
    found: list[int] = []
    for x in window_samples(model).T[:4]:
        for pushes in np.nan_to_num(model.rates(np.repeat(x[:, None], len(many), 1), many.T)):
            for push in (pushes, -pushes):
                if push.max() - push[: len(listed)].max() > np.ptp(push) / 20:
                    found.append(int(push.argmax()))
    return many[list(dict.fromkeys(found))[:4]]


@lru_cache(maxsize=16)
def compiled(model: Model, step: float | None, libm: bool = False) -> tuple[int, int]:
    """The address of `step_and_rows` as a map from [x, u, w], and the number of its rows."""
    from feasym.codegen.targets.native import point_function  # it imports Numba, which is slow

    held, graph = sampled(model, step), step_and_rows(model, step)
    function = ca.Function("step", [held.x, held.u, held.w], [graph])
    return point_function(function, libm).address, graph.numel() - held.x.numel()


def step_and_rows(model: Model, step: float | None) -> ca.SX:
    """The graph of the next state, and then of some rows.

    They are the constraints on the next state, and those with an input at the present one.
    With a `step` the plant is continuous, and a row is the most that it reaches within the step.
    """
    held = sampled(model, step)
    x, u, w = held.x, held.u, held.w
    graph = held.function(held.next_state, held.h / ca.DM(model.limit_scales) if model.limits else ca.SX(-1.0))
    after, now = graph(x, u, w, held.values, 0.0)
    after = model.wrap(after)
    then = graph(after, u, w, held.values, 0.0)[1]
    if between := between_of(held, True):
        then = held.function(between.crossings(then))(x, u, w, held.values, 0.0)
    if step is None:
        rows = ca.vertcat(*((then if alone else now)[i] for i, alone in enumerate(model.on_state.tolist() or [True])))
    else:
        half = sampled(model, step / 2)
        midway = model.wrap(half.function(half.next_state)(x, u, w, half.values, 0.0))
        middle = graph(midway, u, w, held.values, 0.0)[1]
        # A parabola rises an eighth of its second difference above its samples. Allow twice that.
        rising = ca.logic_and(middle > now, middle > then)
        bulge = ca.if_else(rising, (2 * middle - now - then) / 4, 0.0)
        rows = ca.fmax(middle + bulge, then) + 0 * (middle + then)  # fmax would drop a NaN
        rows = ca.vertcat(rows, *(now[i] for i in np.flatnonzero(~model.on_state).tolist()))
    return ca.cse(ca.densify(ca.vertcat(after, rows)))


def game_of(model: Model, step: float | None, input_counts: Ints, floor: float, rounds: int) -> Game:
    from feasym.solvers.viability.kernels import Game  # it imports Numba, which is slow

    held = sampled(model, step)
    bounds, listed = held.searched_bounds, input_samples(held, input_counts)
    return Game(
        *compiled(model, step),
        np.vstack([listed, _extreme_inputs(held, listed)]),
        np.ptp(bounds, axis=1) / (input_counts - 1),
        np.ascontiguousarray(bounds),
        disturbance_samples(model),
        model.scales.state,
        float(floor),
        int(rounds),
    )
