"""The test of a plan, on the true step map. Nothing else is trusted: solvers and memories only propose."""

import math
from typing import NamedTuple

import casadi as ca
import numpy as np

from feasym.codegen.jit import call, kernel
from feasym.codegen.targets.native import point_function
from feasym.solvers.control.policies import FunctionPolicy
from feasym.solvers.core.arrays import Floats, fixed_uniform
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.viability.predictive.terminal import Cell, TerminalSets

_MOST_STEPS, _CELLS_TRIED = 4000, 4
_BROKEN, _ENTERED, _DOUBTED, _ELSEWHERE = range(4)


class Plan(NamedTuple):
    """Apply the `inputs` (step, input), and then the law of the `cell`. No scaled constraint ever exceeds `excess`.

    Its `first` input leads to the state `after`.
    """

    inputs: Floats
    cell: Cell
    excess: float
    first: Floats
    after: Floats


class Checker:
    """`path` holds [x, u] at each step of the last backup that was checked."""

    def __init__(self, sets: TerminalSets) -> None:
        self.sets, self.model, self.n = sets, sets.model, sets.n
        model = sets.model
        self._loop = ClosedLoop(model, FunctionPolicy(model, np.zeros_like), model.nominal)
        after = model.wrap(model.next_state)
        rows = ca.SX(model.h / ca.DM(model.limit_scales) if model.limits else model.h)
        own = np.flatnonzero(model.on_state).tolist()
        rows[own, 0] = ca.substitute(rows[own, 0], model.x, after)
        outputs = model.bound(ca.vertcat(after, rows, self._loop.doubt))
        self._address = point_function(ca.Function("step", [model.x, model.u], [outputs])).address
        self._out, self._bounds = np.empty(outputs.numel()), np.ascontiguousarray(model.bounds)
        self._hair = model.scales.noise * model.scales.state * (1 + fixed_uniform(self.n, 1)[:, 0])
        self.path = np.empty((_MOST_STEPS + 1, len(sets.rest)))

    def plan(self, state: Floats, inputs: Floats, cell: Cell | None, most: float, steps: int = 0) -> Plan | None:
        """The plan, if it keeps every scaled constraint at or under `most` for ever. It is run for at least `steps`.

        If it comes to rest outside `cell`, it is tried again with the cell of that place. A new plan has a negative
        `most`, and a backup has 0.
        """
        for _ in range(_CELLS_TRIED):
            if cell is None:
                break
            ending, last, excess = self._run(state, inputs, cell, most, steps)
            if ending == _ENTERED or (ending == _DOUBTED and self._is_plain(last)):
                plan = Plan(inputs, cell, excess, self.path[0, self.n :].copy(), self.path[1, : self.n].copy())
                return plan if most == 0 or self._survives_round_off(plan) else None
            cell = self.sets.near(self.path[last, : self.n]) if ending == _ELSEWHERE else None
        return None

    def _run(self, state: Floats, inputs: Floats, cell: Cell, most: float, steps: int) -> tuple[int, int, float]:
        self.path[0, : self.n] = state
        return _follow(self._address, self._bounds, self.path, self._out, inputs, most, steps, *cell[1:])

    def _survives_round_off(self, plan: Plan) -> bool:
        """Room to the constraints is none to an unstable boundary, so twins a hair to each side must arrive too."""
        twins = plan.after + self._hair, plan.after - self._hair
        return all(self._run(x, plan.inputs[1:], plan.cell, 0.0, 0)[0] in (_ENTERED, _DOUBTED) for x in twins)

    def _is_plain(self, last: int) -> bool:
        """Whether a simulation would refine none of these steps, and find that none goes through an obstacle."""
        loop, model, (x, u) = self._loop, self.model, np.split(self.path[:last].T.copy(), [self.n])
        if not loop.is_plain(x, u).all():
            return False
        after = model.step(x, u)
        rows = model.excess(model.wrapped(after))[model.on_state]
        return loop.between is None or not loop.between.breaches(x, u, model.nominal, 0.0, after, rows).through.any()


@kernel
def _follow(
    address: int,
    bounds: Floats,
    path: Floats,
    out: Floats,
    inputs: Floats,
    most: float,
    steps: int,
    rest: Floats,
    K: Floats,
    W: Floats,
    low: Floats,
    high: Floats,
    reach: Floats,
    rise: Floats,
) -> tuple[int, int, float]:
    """How the run from `path[0]` ends, after how many steps, and its largest constraint."""
    (m, n), excess, doubted = K.shape, -math.inf, False
    for k in range(len(path) - 1):
        z = path[k]
        for i in range(m):
            u = inputs[k, i] if k < len(inputs) else rest[n + i] - _weighed(K[i], z, rest)
            z[n + i] = min(max(u, bounds[i, 0]), bounds[i, 1])
        call(address, z, out)
        for j in range(n):
            path[k + 1, j] = out[j]
            if not math.isfinite(out[j]):
                return _BROKEN, k, math.inf
        for row in range(len(rise)):
            if not out[n + row] <= most:
                return _BROKEN, k, math.inf
            excess = max(excess, out[n + row])
        doubted |= out[-1] != 0
        if k < max(len(inputs), steps):
            continue
        squares = 0.0
        for i in range(len(W)):
            squares += _weighed(W[i], z, rest) ** 2
        level = math.sqrt(squares)
        if level <= 1:
            inside, later = True, excess
            for j in range(n):
                beyond = max(low[j] - z[j], z[j] - high[j])
                if beyond > reach[j] * level:
                    return _ELSEWHERE, k, math.inf
                inside &= beyond <= -reach[j] * level
            for row in range(len(rise)):
                later = max(later, out[n + row] + rise[row] * level)
            if inside and later <= most:
                return _DOUBTED if doubted else _ENTERED, k + 1, later
    return _BROKEN, len(path) - 1, math.inf


@kernel
def _weighed(weights: Floats, z: Floats, rest: Floats) -> float:
    total = 0.0
    for j in range(len(weights)):
        total += weights[j] * (z[j] - rest[j])
    return total
