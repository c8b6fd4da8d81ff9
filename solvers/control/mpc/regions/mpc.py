"""The linear MPC as a controller on batches."""

import numpy as np

from feasym.solvers.control.controller import Action, Memory, Obstacle, Outlook
from feasym.solvers.control.mpc.regions.critical import NOWHERE, CriticalRegions, with_slack
from feasym.solvers.control.mpc.regions.program import condense
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.invariant.modes import Forecast
from feasym.symbolic.rows import VirtualRows

_FORECAST_ENTRIES = 65_536


class LinearMPC:
    """Its memory is each run's place among the critical regions, now and a step ago."""

    memoryless = True

    def __init__(self, model: Model, virtual: VirtualRows) -> None:
        self.model, self.virtual = model, virtual
        self.program = condense(model, virtual)
        self.critical = CriticalRegions(self.program)
        self.forecasts: dict[int, Forecast | None] = {}
        self.real_rows = None
        if model.plant.degree(*(limit.h for limit in model.limits)) <= 1:
            self.real_rows = model.affine(model.h) / model.limit_scales[:, None]

    def start(self, count: int) -> Memory:
        return np.full((2, count), NOWHERE)

    def act(self, states: Floats, memory: Memory) -> Action:
        with np.errstate(over="ignore", invalid="ignore"):
            answers = self.critical.look_up(self.program.scaled(states), memory[0])
            return Action(self.program.inputs(answers.inputs), answers.status, np.array([answers.place, memory[0]]))

    def plan(self, state: Floats, memory: Memory) -> Floats:
        """The inputs (step, input) that `act` found at this state, given the memory that it returned."""
        xi, place = self.program.scaled(state[:, None]), memory[0, 0]
        z = self.critical.solver.solve(xi).z if place < 0 else self.critical.regions[place].law @ xi
        return self.program.inputs((self.program.plan @ np.vstack([z, xi]))[:, :, 0].T).T

    def obstacle(self, state: Floats) -> Obstacle | None:
        """The first row, in the order of time, that no plan meets along with the rows before it."""
        from scipy.optimize import linprog  # slow to import, and no map needs it

        program, xi = self.program, self.program.scaled(state[:, None])[:, 0]
        hard, limits = np.isinf(program.penalty), program.W @ xi

        def least_excess(index: int) -> float:
            for row in np.flatnonzero(program.condition_source == index):
                return float(program.conditions[row] @ xi * program.condition_scale[row])
            for row in np.flatnonzero(hard & (program.source == index)):
                before = hard & (program.source < index)
                best = linprog(program.G[row], program.G[before], limits[before], bounds=(None, None))
                return float((best.fun - limits[row]) * program.row_scale[row]) if best.success else -np.inf
            return -np.inf

        scales = self.model.row_scales(self.model.lower_limits(self.virtual.limits))
        for index, row in enumerate(self.virtual.rows):
            if (excess := least_excess(index)) > TOLERANCE * scales[row.limit]:
                return Obstacle(self.virtual.limits[row.limit], row.step, excess, barrier=row.decay > 0)
        return None

    def foresee(self, states: Floats, memory: Memory) -> Outlook:
        """The outlook of the runs that have stayed in one region, where the loop is affine."""
        count, place = states.shape[1], memory[0]
        steps, known, after = np.zeros(count), np.zeros(count, bool), states.copy()
        if not self.model.limits and not self.virtual.rows:  # nothing can fail
            return Outlook(np.arange(count), place, steps + np.inf, after)
        staying = np.flatnonzero((place >= 0) & ((place == memory[1]) | (memory[1] < NOWHERE)))
        for index in np.flatnonzero(np.bincount(place[staying])).tolist():
            if (forecast := self._forecast(index)) is None:
                continue
            group, block = staying[place[staying] == index], max(256, _FORECAST_ENTRIES // (1 + len(forecast.level)))
            known[group] = True
            for start in range(0, len(group), block):
                self._forecast_runs(forecast, group[start : start + block], after, steps)
        runs = np.flatnonzero(known)
        return Outlook(runs, place[runs], steps[runs], after.take(runs, 1))

    def _forecast_runs(self, forecast: Forecast, runs: Ints, states: Floats, steps: Floats) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            xi = self.program.scaled(states.take(runs, 1))
            lasting = forecast.safe_steps(xi)
        leaps = np.isfinite(lasting) & (lasting > 1)
        steps[runs] = np.where(leaps | np.isinf(lasting), lasting, 0.0)
        if leaps.any():
            states[:, runs[leaps]] = self.program.states(forecast.advance(xi[:, leaps], lasting[leaps]))

    def _forecast(self, index: int) -> Forecast | None:
        if index not in self.forecasts and self.real_rows is not None:
            region, identity = self.critical.regions[index], np.eye(self.program.W.shape[1])
            real = self.real_rows @ np.vstack([identity[:-1], region.gain, identity[-1:]])
            rows = np.vstack([region.rows, self.critical.conditions, with_slack(real, TOLERANCE)])
            loop = self.program.transition @ np.vstack([region.law, identity])
            try:
                self.forecasts[index] = Forecast(loop, rows, self.program.scales.noise)
            except np.linalg.LinAlgError:
                self.forecasts[index] = None
        return self.forecasts.get(index)
