"""`solve_hjb` and `learn_hjb`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import as_states
from feasym.solvers.core.options import positive, seed_of
from feasym.solvers.core.threads import one_blas_thread
from feasym.solvers.hjb.collocation import ModelJob
from feasym.solvers.hjb.data import Log
from feasym.solvers.hjb.flow import Flow
from feasym.solvers.hjb.learning import FORMS, DataJob
from feasym.solvers.hjb.regulator import regulator
from feasym.solvers.hjb.result import HjbSolution
from feasym.solvers.hjb.search import Search
from feasym.solvers.hjb.settings import Settings, choices, wanted_bases
from feasym.solvers.loop.trajectory import Trajectory
from feasym.symbolic.errors import ModelError, choice, located, shorten
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem

_ROWS_AN_UNKNOWN = 3  # below this a degree is not tried


@one_blas_thread
def solve_hjb(
    problem: Problem,
    *,
    degree: int | None = None,
    method: str = "bias_pi",
    basis: Any = None,
    points: Any = None,
    seed: int = 0,
    **iteration: Any,
) -> HjbSolution:
    """The feedback law that minimises the integral of the stage cost, within the input bounds.

    With no `degree`, `basis` or [bases], each degree up to 8 is tried and the cheapest in closed loop is kept; it is
    never dearer than LQR on the test runs. `points`, of shape (k, n), replace the window as the place to fit and test.
    `method` is "bias_pi", "policy_iteration" or "discounted". `iteration` takes `start`, `start_value`, `gamma`,
    `adapt`, `thresholds`, `tolerance`, `stop` and `max_steps`.
    """
    lowered, plant = regulator(problem), problem.plant
    settings, wanted = Settings.of(plant, method=method, **iteration), wanted_bases(problem, degree, basis, None)
    flow, most = Flow.of_model(lowered), math.inf
    if points is not None:
        points = np.ascontiguousarray(as_states(points, plant, "points").reshape(-1, len(plant.x)).T)
        hull, most = np.column_stack([points, flow.goal.x]), points.shape[1] / _ROWS_AN_UNKNOWN
        if not np.ptp(hull, axis=1).all():
            raise ModelError(f"points: {plant.x[np.argmin(np.ptp(hull, axis=1))]} never leaves its setpoint; vary it.")
        flow = replace(flow, domain=np.column_stack([hull.min(1), hull.max(1)]))
    search = Search(ModelJob(flow, points, seed_of(seed)), settings)
    return search.best(choices(flow, wanted, False, most), against_lqr=wanted.critic is None)


@one_blas_thread
def learn_hjb(
    problem: Problem,
    data: Any,
    *,
    degree: int | None = None,
    method: str = "bias_pi",
    basis: Any = None,
    actor: Any = None,
    form: str = "weak",
    window: float | str | None = None,
    weighted: bool = True,
    **iteration: Any,
) -> HjbSolution:
    """The same law from a `Log`, a trajectory, or a list of them. The problem's dynamics are never read.

    `basis` and `actor` are the critic's and the actor's features. `form` is "weak", or "paper" for the published
    regression. `window` is the time that one row integrates over, and `weighted` evens out rows of unlike size.
    The other arguments are those of `solve_hjb`.
    """
    lowered, plant = regulator(problem), problem.plant
    settings = Settings.of(plant, method=method, **({"tolerance": 1e-8} | iteration))
    wanted = wanted_bases(problem, degree, basis, actor)
    with located("form"):
        form = choice(form, FORMS)
    duration = None if window is None else positive("window", window, plant)
    log = Log.joined([_as_log(each, plant) for each in (data if isinstance(data, list | tuple) else [data])])
    job = DataJob(lowered, log, form, duration, weighted)
    bases = choices(job.flow, wanted, True, len(job.windows) / _ROWS_AN_UNKNOWN)
    return Search(job, settings).best(bases, against_lqr=wanted.critic is None)


def _as_log(given: Any, plant: Plant) -> Log:
    """A log with the plant's states and inputs, in the plant's order."""
    log = Log(given.t, given.x, given.u) if isinstance(given, Trajectory) else given
    if not isinstance(log, Log):
        raise ModelError(f"data: got {shorten(repr(given))}, but it must be a feasym.Log, as feasym.read_log gives.")
    n, names = len(plant.x), [str(symbol) for symbol in (*plant.x, *plant.u)]
    if (log.x.shape[1], log.u.shape[1]) != (n, len(plant.u)):
        raise ModelError(
            f"data: the log has {log.x.shape[1]} states and {log.u.shape[1]} inputs, "
            f"but the model has {n} and {len(plant.u)}; give columns for {', '.join(names)}."
        )
    if list(log.names) == names or sorted(log.names) != sorted(names):
        return log
    columns = np.hstack([log.x, log.u])[:, [log.names.index(name) for name in names]]
    return Log(log.t, columns[:, :n], columns[:, n:], log.run, log.hold, tuple(names))
