"""The compiled loops for a goal. V[k] is the margin with k steps left, and l is the target's highest row.

V[k](x) = max(h(x), min(l(x), min over u, max over w, of V[k - 1](f(x, u, w))))
"""

from typing import Any

import numpy as np

from feasym.codegen.jit import call, kernel, whole
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.interpolation import Mesh, find_corners
from feasym.solvers.viability.kernels import Game, Scratch, best_input

_TOLERANCE = 1e-11
_NOT_FINITE = 1e30


@kernel
def back_up(game: Game, mesh: Mesh, V: Any, s: Scratch, beyond: float, rounds: int, nodes: Ints, found: Floats) -> None:
    """The least margin that can follow each of the flat `nodes`."""
    for index in range(len(nodes)):
        for axis in range(len(mesh.counts)):
            s.given[axis] = mesh.nodes[axis, nodes[index] // mesh.strides[axis] % mesh.counts[axis]]
        found[index], _ = best_input(game, mesh, V, s, whole(len(V)), beyond, whole(0), -np.inf, rounds)


@kernel
def pursue(
    game: Game,
    mesh: Mesh,
    V: Any,
    s: Scratch,
    rounds: int,
    target: int,
    steps: int,
    starts: Floats,
    met: Mask,
    inputs: Floats,
) -> None:
    """Follow the input that is best by V, on the true step map and constraints, from each row of `starts`.

    `target` is the address of l, or 0 where a run has only to last. Fills in whether it did, and its first input.
    """
    n = len(game.scales)
    for index in range(len(starts)):
        for i in range(n):
            s.given[i] = starts[index, i]
        met[index] = False
        for step in range(steps + 1):
            if target:
                call(target, s.given, s.out)
            met[index] = s.out[0] <= _TOLERANCE if target else step == steps
            if step and (met[index] or step == steps):
                break
            left = min(steps - step, len(V))
            if target:
                left = _soonest(mesh, V, s, min(left, len(V) - 1))
            table = V[max(left - 1, 0)]
            score, _ = best_input(game, mesh, table, s, whole(-1), -np.inf, whole(0), -np.inf, rounds)
            if step == 0:
                for j in range(len(s.best)):
                    inputs[index, j] = s.best[j]
            ended = met[index] or score >= _NOT_FINITE
            for row in range(game.rows):
                ended |= s.best_after[n + row] > _TOLERANCE
            if ended:
                break
            for i in range(n):
                s.given[i] = s.best_after[i]


@kernel
def _soonest(mesh: Mesh, V: Any, s: Scratch, most: int) -> int:
    """The fewest steps that give the state half its best margin. With more, a run would put off arriving."""
    size, _ = find_corners(mesh, s.given, s.corners, s.weights)
    low, high, middle, enough = -1, most, most, np.inf
    while True:
        value = 0.0
        for corner in range(size):
            value += s.weights[corner] * V[middle, s.corners[corner]]
        if middle == most:
            enough = max(value, value / 2)
        elif value <= enough:
            high = middle
        else:
            low = middle
        if high - low <= 1:
            return high
        middle = (low + high) // 2
