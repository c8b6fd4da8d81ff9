"""A solution of the HJB equation: its value, its policy, its convergence and its runs beside LQR's. And a log."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator

from feasym._plot.canvas import BLUE, GREEN, ORANGE, PURPLE, VERMILION, Canvas
from feasym.solvers.core.arrays import Floats
from feasym.solvers.hjb.data import Log
from feasym.solvers.hjb.result import HjbSolution
from feasym.symbolic.errors import ModelError, choice, located

_PANELS = ("value", "policy", "convergence", "runs", "costs")
_STEP_COLOURS = {"bootstrap": PURPLE, "inner": ORANGE, "outer": BLUE, "damped": GREEN}
_NODES = 121
_SHOWN_RUNS = 8
_SHOWN_SAMPLES = 20_000


def draw(solution: HjbSolution, canvas: Canvas, show: str | Sequence[str] | None = None, states: Any = None) -> None:
    """`show` picks panels. `states` names the one or two to draw against; the others are at the setpoint."""
    plant = solution.problem.plant
    with located("states"):
        names = plant.x[:2] if states is None else [states] if isinstance(states, str) else states
        free = [plant.index(name, plant.states, "state") for name in names]
        if len(set(free)) != len(free) or len(free) not in (1, 2):
            raise ModelError("give one state, or two different ones.")
    with located("show"):
        show = (_PANELS[:1] if canvas.ax else _PANELS) if show is None else [show] if isinstance(show, str) else show
        wanted = [choice(name, _PANELS) for name in show]
    panels: dict[str, list[Callable[[Axes], None]]] = {
        "value": [partial(_field, solution, free, None)],
        "policy": [partial(_field, solution, free, k) for k in range(len(plant.u))],
        "convergence": [partial(_convergence, solution)],
        "runs": [partial(_runs, solution, free)],
        "costs": [partial(_costs, solution)],
    }
    painters = [painter for name in wanted for painter in panels[name]]
    title = ": ".join(filter(None, [solution.problem.name, solution.name]))
    title += "\nThe other states are at the setpoint." if len(plant.x) > len(free) else ""
    for painter, ax in zip(
        painters, canvas.panels(len(painters), min(len(painters), 3), (4.2, 3.3), title), strict=True
    ):
        painter(ax)


def draw_log(log: Log, canvas: Canvas) -> None:
    """Where the samples lie: each later state and each input against the first state."""
    values = np.hstack([log.x, log.u])[:: -(-len(log) // _SHOWN_SAMPLES)].T
    names, count = log.names or [f"column {k + 1}" for k in range(len(values))], 1 if canvas.ax else len(values) - 1
    for k, ax in enumerate(canvas.panels(count, min(count, 3), (4.2, 3.3), repr(log)), 1):
        ax.plot(values[0], values[k], ".", color=BLUE, markersize=1, rasterized=True)
        ax.set(xlabel=names[0], ylabel=names[k])


def _field(solution: HjbSolution, free: list[int], which: int | None, ax: Axes) -> None:
    """The value, or input number `which`."""
    plant, goal = solution.problem.plant, solution.setpoint
    # A periodic state jumps at the very edge of its domain.
    axes = [np.linspace(low, high, _NODES + 2)[1:-1] for low, high in solution.diagnostics.domain[free]]
    points = np.tile(goal.x, (*map(len, axes), 1))
    points[..., free] = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    values = solution.value_at(points) if which is None else solution(points)[..., which]
    label = "V" if which is None else plant.inputs[which].title
    ax.set(title="Value" if which is None else f"Policy for {plant.u[which]}", xlabel=plant.states[free[0]].title)
    ax.set_ylabel(plant.states[free[1]].title if len(free) == 2 else label)
    if len(free) == 1:
        ax.plot(axes[0], values, color=BLUE)
        return
    colours: dict[str, Any] = {"cmap": "viridis"}
    if which is not None:
        colours = {"cmap": "RdBu_r", "norm": CenteredNorm(goal.u[which])}
    ax.figure.colorbar(ax.contourf(*axes, values.T, 16, **colours), ax=ax, label=label)
    ax.plot(*goal.x[free], "+", color="white" if which is None else "black")


def _convergence(solution: HjbSolution, ax: Axes) -> None:
    history = solution.history
    ax.set(title="Convergence", xlabel="linear solve", ylabel="change in V", yscale="log")
    ax.yaxis.set_major_formatter("{x:.0e}")  # the default is mathematical text, which pictures turn off
    ax.yaxis.set_minor_formatter("")
    if not len(history):
        ax.text(0.5, 0.5, "LQR takes no iteration.", ha="center", transform=ax.transAxes)
        return
    steps, change = np.arange(1, len(history) + 1), np.maximum(history.change, 1e-17)
    ax.plot(steps, change, color="0.8")
    for kind, colour in _STEP_COLOURS.items():
        if (these := history.kind == kind).any():
            ax.plot(steps[these], change[these], "o", color=colour, markersize=3, label=kind)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(fontsize="small")


def _runs(solution: HjbSolution, free: list[int], ax: Axes) -> None:
    found, states = solution.diagnostics, solution.problem.plant.states
    for runs, label, colour, line in ((found.lqr_runs, "LQR", VERMILION, "--"), (found.runs, "policy", BLUE, "-")):
        for number, path in enumerate([] if runs is None else runs.x[runs.settled][:_SHOWN_RUNS]):
            assert runs is not None
            across = path[:, free[0]] if len(free) == 2 else runs.t
            ax.plot(across, path[:, free[-1]], line, color=colour, linewidth=1, label=None if number else label)
            ax.plot(across[0], path[0, free[-1]], "o", color="black", markersize=3)
    title = "Test runs, on a fit to the log" if found.reading else "Test runs"
    ax.set(title=title, xlabel=states[free[0]].title if len(free) == 2 else "time", ylabel=states[free[-1]].title)
    ax.legend(fontsize="small")


def _costs(solution: HjbSolution, ax: Axes) -> None:
    runs, lqr = solution.diagnostics.runs, solution.diagnostics.lqr_runs
    assert runs is not None
    if lqr is None:
        ax.plot(
            _distances(solution, runs.starts)[runs.settled], runs.costs[runs.settled], "o", color=BLUE, markersize=4
        )
        ax.set(title="Costs (there is no LQR)", xlabel="distance from the setpoint", ylabel="cost")
        return
    both = runs.settled & lqr.settled & (lqr.costs > 0)
    ax.axhline(0, color=VERMILION, linestyle="--", linewidth=1)
    ax.plot(lqr.costs[both], 100 * (runs.costs[both] / lqr.costs[both] - 1), "o", color=BLUE, markersize=4)
    ax.set(title="Cost of each test run", xlabel="LQR's cost", ylabel="difference from LQR (%)")


def _distances(solution: HjbSolution, states: Floats) -> Floats:
    return np.asarray(np.linalg.norm(states - solution.setpoint.x, axis=1))
