"""A trajectory against time."""

import textwrap
from collections import defaultdict
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from feasym._plot.canvas import BLUE, LINES, VERMILION, Canvas
from feasym.solvers.loop.trajectory import Trajectory
from feasym.symbolic.problem import Problem
from feasym.symbolic.rows import limits

_MOST_RUNS = 200
_LIMIT, _GOAL = {"color": VERMILION, "linestyle": "--"}, {"color": "0.3", "linestyle": ":"}
_LABEL_WIDTH = 16  # characters that fit a panel's height


def draw(run: Trajectory, canvas: Canvas) -> None:
    plant = run.problem.plant
    variables, together = plant.states + plant.inputs, canvas.ax is not None
    count, columns = 1 if together else len(variables), 1 + (len(variables) > 5)
    axes = canvas.panels(count, 1 if together else columns, (5.5, 1.35), run.problem.name)
    for index in islice(np.ndindex(run.x.shape[:-2]), _MOST_RUNS):
        held = run.u.shape[-2] < len(run.t)
        inputs = np.vstack([run.u[index], run.u[index][-1:]]) if held else run.u[index]
        failure = failure_step(run, index)
        for k, values in enumerate([*run.x[index].T, *inputs.T]):
            ax, is_input = axes[0 if together else k], k >= len(plant.states)
            ax.plot(
                run.t[: len(values)],
                values,
                color=LINES[k % len(LINES)] if together else BLUE,
                drawstyle="steps-post" if held and is_input else "default",
            )
            if failure is not None and not is_input:
                ax.plot(run.t[failure], values[failure], "X", color=VERMILION, markersize=8)
    marks = {} if together else _marks(run.problem)
    for variable, ax in zip(variables, axes, strict=False):
        _draw_marks(ax, marks.get(variable.symbol, []))
        ax.set_ylabel("" if together else textwrap.fill(variable.title, _LABEL_WIDTH, break_long_words=False))
        ax.grid(color="0.9")
        if ax is not axes[0]:
            ax.sharex(axes[0])
    for ax in axes[-columns:]:
        ax.set_xlabel("step" if plant.kind == "discrete" and plant.step is None else "time")
    if together:
        canvas.legend([Line2D([], [], color=LINES[k % len(LINES)], label=v.title) for k, v in enumerate(variables)])


def _marks(problem: Problem) -> dict[Any, list[tuple[float, dict[str, Any]]]]:
    """For each state and input, the constant limits on it alone, and its setpoint."""
    plant, marks = problem.plant, defaultdict[Any, list[Any]](list)
    for symbol, bounds in zip(plant.u, plant.bounds.tolist(), strict=True):
        marks[symbol] += [(bound, _LIMIT) for bound in bounds]
    for h in (plant.bind(limit.h) for limit in limits(plant, problem.constraints)):
        if len(h.free_symbols) == 1 and h.free_symbols <= {*plant.x, *plant.u} and plant.degree(h) == 1:
            (symbol,) = h.free_symbols
            at_zero, at_one = (float(h.subs(symbol, value)) for value in (0, 1))
            marks[symbol] += [(at_zero / (at_zero - at_one), _LIMIT)] if at_zero != at_one else []
    for symbol, value in dict(problem.setpoint).items():
        marks[symbol].append((plant.number(value), _GOAL))
    return marks


def _draw_marks(ax: Axes, marks: list[tuple[float, dict[str, Any]]]) -> None:
    """Only those near the run, which a far one would flatten."""
    low, high = ax.get_ylim()
    for value, style in marks:
        if 2 * low - high <= value <= 2 * high - low:
            ax.axhline(value, linewidth=1, zorder=1.8, **style)


def failure_step(run: Trajectory, index: tuple[int, ...]) -> int | None:
    """Where one run of a batch first stops or breaks a constraint."""
    steps = (int(np.asarray(each)[index]) for each in (run.stopped_at, run.violated_at))
    return min((step for step in steps if step >= 0), default=None)
