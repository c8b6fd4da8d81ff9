"""Where to compare: seeded random points, zero, corners, and both sides of every branch."""

import itertools
from typing import Any

import casadi as ca
import numpy as np

from feasym.codegen.routine import Floats
from feasym.codegen.specification import Specification
from feasym.codegen.targets.numpy import column_kernel
from feasym.codegen.verification.reference import COMPARISONS, SIGNED

_CANDIDATES = 2048
_FARTHEST = 6  # an unbounded side is sampled to this power of ten
_ENOUGH = 6


def choose_points(specification: Specification, count: int) -> Floats:
    """`count` points, then more for branches and for outputs that are defined at few of them. A row a point."""
    random = np.random.default_rng(0)
    low, high = specification.domain.T
    candidates = _candidates(low, high, random)
    centre = np.clip(0.0, low, high)
    ends = [np.where(np.isfinite(end), end, np.clip(centre + side, low, high)) for end, side in ((low, -1), (high, 1))]
    corners = np.where(random.random((count // 12, len(low))) < 0.5, *ends)
    on_axes = np.where(random.random((count // 12, len(low))) < 0.5, centre, candidates[: count // 12])
    chosen = [np.array([centre, *ends]), corners, on_axes, candidates[: count - 3 - 2 * len(corners)]]

    defined = np.isfinite(_kernel(specification, [specification.values])(candidates))
    extra = {int(i) for row in defined if row[:count].mean() < 0.75 for i in np.flatnonzero(row)[: 2 * _ENOUGH]}
    if switches := _switches(specification):
        evaluate = _kernel(specification, switches)
        sides = [(np.flatnonzero(row < 0)[:2], np.flatnonzero(row >= 0)[:2]) for row in evaluate(candidates)]
        extra |= {int(index) for pair in sides for side in pair for index in side}
        both = [(row, below[0], above[0]) for row, (below, above) in enumerate(sides) if len(below) and len(above)]
        both = both[:: len(both) // count + 1]
        if both:
            rows, below, above = np.array(both).T
            chosen += _beside_the_switch(evaluate, rows, candidates[below], candidates[above])
    chosen.append(candidates[sorted(index for index in extra if index >= len(chosen[3]))])
    return np.clip(np.concatenate(chosen), low, high)


def _candidates(low: Floats, high: Floats, random: np.random.Generator) -> Floats:
    """Three points in four are spread evenly, over two units on an unbounded side. The rest take every magnitude."""
    shape, centre = (_CANDIDATES, len(low)), np.clip(0.0, low, high)
    start, end = np.where(np.isfinite(low), low, centre - 2), np.where(np.isfinite(high), high, centre + 2)
    share = random.random(shape)
    even = start * (1 - share) + end * share
    signs = np.where(random.random((_CANDIDATES, 1)) < 0.3, 1, random.choice([-1, 1], shape))
    exponents = random.uniform(-_FARTHEST + 1, _FARTHEST - 1, (_CANDIDATES, 1)) + random.uniform(-1, 1, shape)
    scaled = centre + signs * 10**exponents
    return np.where((np.arange(_CANDIDATES) % 4 == 3)[:, None] & (low <= scaled) & (scaled <= high), scaled, even)


def _kernel(specification: Specification, graphs: list[Any]) -> Any:
    kernel = column_kernel(ca.Function("probe", [ca.vertcat(*specification.inputs)], [ca.densify(ca.vertcat(*graphs))]))
    return lambda points: kernel(points.T)


def _switches(specification: Specification) -> list[Any]:
    """Graphs whose signs choose the branches."""
    found = []
    for kind, _, children in specification.tree.nodes:
        if kind in SIGNED:
            found.append(specification.node_graphs[children[0]])
        elif kind in COMPARISONS or kind in ("Max", "Min"):
            graphs = [specification.node_graphs[child] for child in children]
            found += [a - b for a, b in itertools.combinations(graphs, 2)]
    return found


def _beside_the_switch(evaluate: Any, rows: Any, below: Floats, above: Floats) -> list[Floats]:
    """By bisection: points a little to each side of where each switch changes sign, then as close as floats go."""
    found = []
    for halving in range(64):
        middle = below / 2 + above / 2
        negative = (evaluate(middle)[rows, np.arange(len(rows))] < 0)[:, None]
        below, above = np.where(negative, middle, below), np.where(negative, above, middle)
        if halving == 32:
            found += [2 * below - above, 2 * above - below]
    return [*found, below, above]
