"""The MPC that proposes plans. In scaled variables, with e the distance from rest of the states that are not free:

    minimise  w |u_0 - wanted|² + Σ_k (|e_k|² + |u_k - u*|²) + w_N |e_N|²   subject to  h(x_k, u_k) + margin_k <= 0.

The margin grows along the horizon, so that a plan has room at the next step, and the terminal law has room to finish.
"""

from functools import lru_cache

import numpy as np
import sympy as sp

from feasym.solvers.control.controller import Action, Memory
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.viability.predictive.terminal import TerminalSets
from feasym.symbolic.algebra import exact
from feasym.symbolic.mpc import MPC
from feasym.symbolic.problem import Cost, Problem

_FIRST_INPUT, _LAST_STATE, _PENALTY = 1e4, 1e3, 1e9
_LAST_MARGIN = 1e-2
_FAR = 1e3  # in scales; an input further beyond its bounds than this would only cost precision
_STEP_ITERATIONS, _SEARCH_ITERATIONS = 10, 50  # that lower the cost. They do not limit the search for a first plan.


class Planner:
    """Hard rows get the solver's full search for a plan. With `soft` ones, it always ends with its best attempt."""

    def __init__(self, sets: TerminalSets, horizon: int, margin: float, *, soft: bool) -> None:
        from feasym.solvers.control.mpc.sqp.mpc import NonlinearMPC  # it loads LLVM, which polytopes do without

        model, self.n = _planning_model(sets), sets.n
        weight, iterations = (_PENALTY, _STEP_ITERATIONS) if soft else (None, _SEARCH_ITERATIONS)
        self.mpc = NonlinearMPC(model, MPC(horizon, weight=weight, iterations=iterations))
        self._origin, self._scale = sets.rest[sets.n :], sets.model.scales.input
        # The last signals of each stage are its margin, w, and the wanted input.
        self._signals = self.mpc.known.copy()
        self._own = self._signals[:, -2 - len(model.bounds) :]
        self._own[:, 0] = margin + _LAST_MARGIN * np.linspace(0, 1, horizon + 1) ** 2

    def search(self, states: Floats) -> Action:
        """From a cold start, and with no input preferred."""
        self._own[0, 1:] = 0.0
        return self._solve(states, self.mpc.start(states.shape[1]))

    def nearest(self, state: Floats, wanted: Floats, start: Floats) -> Floats:
        """The solution whose first input is nearest to `wanted`. A far one must not outweigh the penalty."""
        reach = _FAR * self._scale
        self._own[0, 2:] = wanted = np.minimum(np.maximum(wanted, self._origin - reach), self._origin + reach)
        self._own[0, 1] = _FIRST_INPUT / max(1.0, *np.abs((wanted - self._origin) / self._scale).tolist())
        return self._solve(state[:, None], start[:, None]).memory[:, 0]

    def inputs(self, solution: Floats) -> Floats:
        return solution[self.mpc.code.inputs]

    def end(self, solution: Floats) -> Floats:
        return solution[self.mpc.code.starts[-2] :][: self.n]

    def _solve(self, states: Floats, start: Memory) -> Action:
        self.mpc.preview(lambda _: self._signals.T)
        return self.mpc.act(states, start)


@lru_cache(maxsize=8)
def _planning_model(sets: TerminalSets) -> Model:
    model, plant, scales = sets.model, sets.model.plant, sets.model.scales
    prefix = "plan"
    while any(name.startswith(prefix) for name in plant.scope.symbols):
        prefix += "_"
    margin, weight, *wanted = added = sp.symbols(f"{prefix}:{2 + len(plant.u)}")
    signals = {signal.symbol: signal.form(plant.scope.symbols) for signal in plant.signals}

    def squares(variables: tuple[sp.Symbol, ...], centres: list[sp.Expr], sizes: Floats) -> list[sp.Expr]:
        return [((v - centre) / exact(size)) ** 2 for v, centre, size in zip(variables, centres, sizes, strict=True)]

    def tightened(h: sp.Expr, size: float) -> sp.Expr:
        """The solver must still see the options of an `or`."""
        return h.func(*(tightened(part, size) for part in h.args)) if h.func in (sp.Min, sp.Max) else h / size + margin

    rest = list(map(exact, sets.rest))
    errors = squares(plant.x, rest[: sets.n], scales.state)
    for index in model.periodic:
        turn = exact(np.ptp(model.window[index]) / np.pi)
        errors[index] = (turn * sp.sin((plant.x[index] - rest[index]) / turn) / exact(scales.state[index])) ** 2
    error = sp.Add(*(square for square, free in zip(errors, sets.free, strict=True) if not free))
    stage = error + sp.Add(*squares(plant.u, rest[sets.n :], scales.input))
    stage += weight * sp.Add(*squares(plant.u, wanted, scales.input))
    rows = [tightened(row.h, exact(size)) <= 0 for row, size in zip(model.limits, model.limit_scales, strict=True)]
    plant = plant.replace(signals=signals | dict.fromkeys(added, (-1, 1)))
    return lowered(Problem(plant, Cost(stage, exact(_LAST_STATE) * error), rows))
