"""The compiled loops of the nonlinear largest EFR: the safest input by a table, and sweeps of the margin.

V(x) = max(h(x), min over u, max over w, of V(f(x, u, w)))
"""

import math
from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.jit import call, lean, part, whole
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.interpolation import Mesh, find_corners

NEAREST = -math.inf
NOT_FINITE = 1e30
_TIE_BREAK = 1e-4  # the weight of the constraints' own value, which decides where the margin is level
_BREAKING = 1e3  # the price of breaking a constraint now rather than, by interpolation, later
_STILL = 1e-12
_TIE = 1e-13  # so that round-off, which differs between machines, does not choose between equal inputs
_PRESSED_ROUNDS = 5


class Game(NamedTuple):
    """The function at `address` maps [x, u, w] to the next state and its `rows` scaled constraints.

    inputs, disturbances: the values tried, one a row. The best input is then refined, by halving `spacing`.
    rounds: how often it is halved.
    floor: margins below -floor are level, so that only a shell around the boundary is worked on.
    """

    address: int
    rows: int
    inputs: Floats
    spacing: Floats
    bounds: Floats
    disturbances: Floats
    scales: Floats
    floor: float
    rounds: int


class Scratch(NamedTuple):
    """`given` is [x, u, w]. `out` and `cells` belong to the last input tried, `after` to its worst disturbance."""

    given: Floats
    out: Floats
    after: Floats
    best: Floats
    best_after: Floats
    cells: Ints
    best_cells: Ints
    corners: Ints
    weights: Floats

    @classmethod
    def of(cls, game: Game) -> Scratch:
        n, m, (count, q) = len(game.scales), len(game.bounds), game.disturbances.shape
        vectors = (np.zeros(size) for size in (n + m + q, n + game.rows, n + game.rows, m, n + game.rows))
        indices = (np.zeros(size, np.int64) for size in (count, count, 2**n))
        return cls(*vectors, *indices, np.zeros(2**n))  # type: ignore[call-arg,arg-type]


@lean
def worst_margin(game: Game, mesh: Mesh, V: Any, s: Scratch, node: int, beyond: float) -> float:
    """The margin that follows the state and the input in `given`.

    Off the grid it is `beyond`; with `NEAREST`, that of the nearest point on the grid.

    In a sweep the state is `node`, and its own share of the next value is solved for, so that a slow drift crosses
    a cell at once. In a run `node` is -1, and the result is a score that also breaks ties.
    """
    n, first, worst = len(game.scales), len(game.scales) + len(game.bounds), -np.inf
    for k in range(len(game.disturbances)):
        for j in range(game.disturbances.shape[1]):
            s.given[first + j] = game.disturbances[k, j]
        call(game.address, s.given, s.out)
        h, check = -np.inf, 0.0
        for i in range(n + game.rows):
            check += 0.0 * s.out[i]
            if i >= n:
                h = max(h, s.out[i])
        value, s.cells[k] = NOT_FINITE, len(V)
        if not math.isnan(check):
            size, inside = find_corners(mesh, s.out, s.corners, s.weights)
            total, others = 0.0, 0.0
            for corner in range(size):
                if s.corners[corner] != node:
                    total += s.weights[corner] * V[s.corners[corner]]
                    others += s.weights[corner]
            value = total / others if others > _STILL else -game.floor
            if inside or beyond == NEAREST:
                s.cells[k] = s.corners[0]
            else:
                value = beyond if node >= 0 else max(value, beyond)
            value = max(value, h)
            if node < 0:
                value += _TIE_BREAK * h + (_BREAKING if h > 0 else 0.0)
        if value > worst:
            worst = value
            for i in range(len(s.out)):
                s.after[i] = s.out[i]
    return worst


@lean
def best_input(
    game: Game, mesh: Mesh, V: Any, s: Scratch, node: int, beyond: float, first: int, enough: float, rounds: int
) -> tuple[float, int]:
    """The least `worst_margin` over the inputs, or the first that is low `enough`, and its row of `inputs`.

    The listed inputs are tried from row `first`; then `rounds` of steps to each side of the best, each half as long.
    The rounds end early on a bound, and go on for longer while some inputs break a constraint and some do not.
    """
    n, m, listed = len(game.scales), len(game.bounds), len(game.inputs)
    least, row, trial, width, useful, keeps, breaks = np.inf, first, -1, 1.0, True, False, False
    while least > enough:
        trial += 1
        if trial < listed:
            candidate = first + trial - (listed if first + trial >= listed else 0)
            for j in range(m):
                s.given[n + j] = game.inputs[candidate, j]
        else:
            if m == 0:
                break
            done, move = divmod(trial - listed, 2 * m)
            if move == 0:
                pressed = keeps and breaks
                most = max(rounds, _PRESSED_ROUNDS * (8 if node < 0 else 1)) if pressed else rounds
                if done >= most or not (useful or pressed):
                    break
                width, useful, breaks = width / 2, False, breaks and done < _PRESSED_ROUNDS
            for j in range(m):
                s.given[n + j] = s.best[j]
            j, candidate = move >> 1, row
            moved = s.best[j] + (width if move & 1 else -width) * game.spacing[j]
            s.given[n + j] = min(max(moved, game.bounds[j, 0]), game.bounds[j, 1])
            useful |= game.bounds[j, 0] < s.best[j] < game.bounds[j, 1]
            if s.given[n + j] == s.best[j]:
                continue
        value = worst_margin(game, mesh, V, s, node, beyond)
        broken = False
        for i in range(n, n + game.rows):
            broken |= s.after[i] > 0
        keeps, breaks = keeps or not broken, breaks or broken
        if value < least - (_TIE if trial < listed else 0.0):
            least, row, useful = value, candidate, True
            for j in range(m):
                s.best[j] = s.given[n + j]
            for i in range(len(s.after)):
                s.best_after[i] = s.after[i]
            for k in range(len(s.cells)):
                s.best_cells[k] = s.cells[k]
    return least, row


@part
def score_of(game: Game, mesh: Mesh, V: Any, s: Scratch, beyond: float) -> float:
    """`worst_margin` for the state and the input in `given`, which need not be a node."""
    return worst_margin(game, mesh, V, s, whole(-1), beyond)


@part
def safest_input(game: Game, mesh: Mesh, V: Any, s: Scratch, beyond: float, rounds: int) -> tuple[float, int]:
    """`best_input` for the state in `given`, which need not be a node."""
    return best_input(game, mesh, V, s, whole(-1), beyond, whole(0), -np.inf, rounds)


class Ledger(NamedTuple):
    """What lets a sweep skip a node: the margin only rises, so a node holds while its best input's cells do.

    cells, choice, seen: for each node, the cells that its best input leads to, that input, and when it was found.
    changed: when each cell last changed. The last entry stands for everything off the grid.
    slack: by how much each node must lie above what follows it.
    """

    cells: Ints
    choice: Ints
    seen: Ints
    changed: Ints
    slack: Any


@lean
def sweep(
    game: Game,
    mesh: Mesh,
    V: Any,
    s: Scratch,
    ledger: Ledger,
    place: Ints,
    lines: tuple[int, int],
    looking: bool,
    backwards: int,
    clock: int,
    beyond: float,
    ceiling: float,
    tolerance: float,
) -> int:
    """Raise V in place, along the axes whose bits are set in `backwards` from the end. Gives the nodes raised.

    If it is only `looking`, it leaves the nodes that should rise in doubt, so threads may share the `lines` of nodes.
    """
    n, raised = len(mesh.counts), 0
    length = mesh.counts[n - 1]
    for line in range(lines[0], lines[1]):
        start, rest, now = 0, line, clock + line
        for axis in range(n - 2, -1, -1):
            rest, index = divmod(rest, mesh.counts[axis])
            place[axis] = mesh.counts[axis] - 1 - index if backwards >> axis & 1 else index
            start += place[axis] * mesh.strides[axis]
            s.given[axis] = mesh.nodes[axis, place[axis]]
        for index in range(length):
            place[n - 1] = length - 1 - index if backwards >> (n - 1) & 1 else index
            node, stale = start + place[n - 1], False
            for k in range(len(s.cells)):
                stale |= ledger.changed[ledger.cells[node, k]] >= ledger.seen[node]
            if not stale:
                continue
            s.given[n - 1] = mesh.nodes[n - 1, place[n - 1]]
            enough = V[node] + tolerance + 0.05 * max(V[node] - game.floor, 0.0)  # far outside, roughly will do
            slack, first = ledger.slack[node], whole(ledger.choice[node])
            least, row = best_input(game, mesh, V, s, node, beyond, first, enough - slack, game.rounds)
            ledger.seen[node], ledger.choice[node] = now, row
            for k in range(len(s.cells)):
                ledger.cells[node, k] = s.best_cells[k]
            least = min(least + slack, ceiling)
            if least > enough and looking:
                ledger.seen[node] = 0
            elif least > enough:
                V[node], raised, size, s.corners[0] = least, raised + 1, 1, node
                for axis in range(n):
                    if place[axis] > 0 or mesh.periods[axis] > 0:
                        back = mesh.strides[axis] * (1 if place[axis] > 0 else 1 - mesh.counts[axis])
                        for corner in range(size):
                            s.corners[size + corner] = s.corners[corner] - back
                        size *= 2
                for corner in range(size):
                    ledger.changed[s.corners[corner]] = now
    return raised
