"""How a log is read, and where the equation is fitted and tested when the log is all there is."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.setpoint import Setpoint
from feasym.solvers.hjb.data import Log
from feasym.solvers.hjb.excitation import poor_excitation, require_excited, require_near
from feasym.solvers.hjb.features import Features
from feasym.solvers.hjb.regression import Moments, Paper, Sampled
from feasym.solvers.hjb.regulator import RegulationProblem
from feasym.solvers.hjb.result import Diagnostics, Reading
from feasym.solvers.hjb.settings import LARGE
from feasym.solvers.hjb.surrogate import Surrogate, affordable_degree, terms
from feasym.solvers.hjb.windows import LogColumns, Windows
from feasym.symbolic.errors import ModelError, SolverError

FORMS = ("weak", "paper")
_WANTED_WINDOWS = 2000
_SHORTEST, _LONGEST = 4, 48  # intervals in a window of clean data
_TAPERS = (48, 192, 768)  # and of noisy data
_COMPARED_SAMPLES = 12_000
_CLEARLY_BETTER = 0.85
_MOST_NUMBERS = 20_000_000  # that one regression keeps
_TEST_RUNS = 12
_NEWTON_STEPS = 8  # that complete a partial setpoint


class DataJob:
    """`duration` is the user's length of a window. `weighted` evens out rows of unlike size."""

    tolerance = 1e-6
    exact_below = 1e-6
    placements = 1

    def __init__(
        self, regulator: RegulationProblem, log: Log, form: str, duration: float | None, weighted: bool
    ) -> None:
        self.regulator, self.form, self.weighted = regulator, form, weighted
        self.goal: Setpoint = regulator.goal(with_dynamics=False)
        x = regulator.nearest_turn(np.ascontiguousarray(log.x.T), self.goal)
        extent = np.column_stack([x.min(1), x.max(1)])
        if (unseen := regulator.loose & (extent.prod(1) > 0)).any():
            self.goal = replace(self.goal, x=np.where(unseen, extent.mean(1), self.goal.x))
        samples = LogColumns.of(log.t, x, np.ascontiguousarray(log.u.T), log.run)
        windows = self._best_reading(samples, log.hold, duration)
        fit = self._fit(windows)
        self.windows = windows[~outliers] if (outliers := fit.outliers(windows)).any() else windows
        if len(self.windows) < len(windows):
            fit = self._fit(self.windows)
        for k in fit.idle_inputs():
            symbol = regulator.plant.u[k]
            fault = f"the data cannot tell the effect of {symbol} from that of the states and the noise"
            raise poor_excitation(fault, f"add stronger exploration to {symbol}, or record for longer")
        for _ in range(_NEWTON_STEPS * int(regulator.loose.any())):
            if not (step := fit.towards_rest(regulator.loose)).any():
                break
            reach = np.ptp(extent, axis=1) / 2
            self.goal = replace(self.goal, x=self.goal.x + np.clip(step, -reach, reach))
            fit = self._fit(self.windows)
            if (np.abs(step) < 1e-6 * reach).all():
                break
        require_near(regulator.plant, self.goal, extent)
        fit.require_rest()
        self.flow = fit.flow(
            np.column_stack([np.minimum(extent[:, 0], self.goal.x), np.maximum(extent[:, 1], self.goal.x)])
        )
        self.reading = Reading(
            windows.hold,
            "Simpson" if windows.is_simpson else "trapezoid",
            "exp(-γt)" if form == "paper" else "sin²" if windows.tapered else "1",
            len(log),
            len(samples.first),
            len(self.windows),
            len(windows) - len(self.windows),
            fit.misfit,
        )

    @cached_property
    def starts(self) -> Floats:
        """Logged states that lie far apart, drawn in a little so that the runs stay where there are data.

        So few random ones could all miss the edges, where the degrees differ most.
        """
        z = self.flow.scaled(self.windows.thinned(10 * _TEST_RUNS).middles)
        gaps, chosen = np.linalg.norm(z, axis=0), []
        for _ in range(min(_TEST_RUNS, int(np.count_nonzero(gaps)))):
            chosen.append(z[:, np.argmax(gaps)])
            gaps = np.minimum(gaps, np.linalg.norm(z - chosen[-1][:, None], axis=0))
        return self.goal.x[:, None] + 0.8 * self.flow.reach[:, None] * np.column_stack(chosen)

    @cached_property
    def checks(self) -> Floats:
        return self.windows.thinned(_WANTED_WINDOWS).middles

    def equations(self, critic: Features, actor: Features | None) -> Iterator[Moments | Sampled]:
        assert actor is not None
        c, p, nodes = len(critic), len(actor), self.windows.intervals.max() + 1
        unknowns = c + p * len(self.goal.u)
        self._require_windows(self.windows, unknowns + 1)
        form: type[Moments | Sampled]
        form, size = (Paper, (c + p) * nodes) if self.form == "paper" else (Sampled, p * nodes)
        if self.form == "weak" and self.regulator.cost.is_plain and p <= 2 * nodes:
            form, size = Moments, p * p
        most = max(_MOST_NUMBERS // (size + 4 * unknowns + 10 * nodes), 3 * unknowns)
        windows = self.windows.thinned(most)
        yield form(self.flow, critic, actor, windows, self._emphasis(windows))
        # The rest are for a V that is too steep to fit far out, as where bounded inputs cannot recover.
        if self.flow.lqr is not None and unknowns <= LARGE:
            offsets = self.windows.middles - self.goal.x[:, None]
            order = np.argsort((offsets * (self.flow.lqr.riccati @ offsets)).sum(0))
            for count in (len(order) // 2, len(order) // 5):
                if count >= 3 * unknowns:
                    windows = self.windows[order[:count]].thinned(most)
                    yield form(self.flow, critic, actor, windows, self._emphasis(windows))

    def residual(self, critic: Features, weights: Floats) -> float:
        return math.nan

    def _emphasis(self, windows: Windows) -> Floats:
        if not self.weighted:
            return np.ones(len(windows))
        cost = self.regulator.state_cost(windows.x.reshape(len(windows.x), -1)).reshape(windows.weights.shape)
        q = np.abs((cost * windows.weights).sum(1))
        return 1 / (q + 0.01 * q.mean()) if q.any() else np.ones(len(windows))

    def _best_reading(self, samples: LogColumns, hold: bool | None, duration: float | None) -> Windows:
        """Held or smooth inputs, and plain or long tapered windows: whichever a polynomial plant fits better."""
        length = int(np.clip(samples.intervals.sum() // _WANTED_WINDOWS, _SHORTEST, _LONGEST))
        tapers: tuple[int, ...] = _TAPERS
        if duration is not None and len(samples.first):
            interval = np.median(samples.t[samples.first + 1] - samples.t[samples.first])
            length = int(np.clip(np.round(duration / interval), 1, samples.intervals.max()))
            tapers = (length,)
        best = samples.windows(length, bool(hold), tapered=False)
        n, m = len(self.goal.x), len(self.goal.u)
        self._require_windows(best, n + m + 2)
        require_excited(self.regulator.plant, self.goal, best)
        enough = max(_COMPARED_SAMPLES // _LONGEST, 4 * terms(n, m, 2))
        degree = affordable_degree(n, m, min(len(best), enough), 5)
        misfits: dict[Windows, float] = {}

        def misfit(windows: Windows) -> float:
            if windows not in misfits:
                misfits[windows] = Surrogate(self.regulator, self.goal, windows.thinned(enough), degree).misfit
            return misfits[windows]

        for taper in tapers if self.form == "weak" else ():
            other = samples.windows(taper, bool(hold), tapered=True)
            if len(other) < 2 * terms(n, m, degree) or other.intervals.max() < 6:
                break
            if best.tapered and other.intervals.max() <= best.intervals.max():
                break
            # A longer taper leaves fewer rows, so it has to gain more.
            if not misfit(other) < (_CLEARLY_BETTER if not best.tapered else 0.5) * misfit(best):
                break
            best = other
        if hold is None:
            best = min(best, Windows(samples, best.first, best.intervals, True, best.tapered), key=misfit)
        return best

    def _fit(self, windows: Windows) -> Surrogate:
        n, m = len(self.goal.x), len(self.goal.u)
        degree = affordable_degree(n, m, len(windows), 7)
        return Surrogate(self.regulator, self.goal, windows.thinned(max(2500, 8 * terms(n, m, degree))), degree)

    @staticmethod
    def _require_windows(windows: Windows, count: int) -> None:
        if not len(windows.samples.first):
            raise ModelError("data: the time never rises from one sample of a run to the next; check t and run.")
        if len(windows) < count:
            raise SolverError(
                f"Too little data: the log gives {len(windows)} windows, and this needs at least {count}; "
                "record for longer, or lower the degree.",
                Diagnostics("poor excitation", rank=len(windows), unknowns=count - 1),
            )
