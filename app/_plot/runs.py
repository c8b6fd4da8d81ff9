"""A trajectory against time."""

import textwrap
from itertools import islice

import numpy as np
from matplotlib.lines import Line2D

from feasym._plot.canvas import BLUE, LINES, VERMILION, Canvas
from feasym.solvers.core.trajectory import Trajectory

_MOST_RUNS = 200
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
    for variable, ax in zip(variables, axes, strict=False):
        ax.set_ylabel("" if together else textwrap.fill(variable.title, _LABEL_WIDTH, break_long_words=False))
        ax.grid(color="0.9")
        if ax is not axes[0]:
            ax.sharex(axes[0])
    for ax in axes[-columns:]:
        ax.set_xlabel("step" if plant.kind == "discrete" and plant.step is None else "time")
    if together:
        canvas.legend([Line2D([], [], color=LINES[k % len(LINES)], label=v.title) for k, v in enumerate(variables)])


def failure_step(run: Trajectory, index: tuple[int, ...]) -> int | None:
    """Where one run of a batch first stops or breaks a constraint."""
    steps = (int(np.asarray(each)[index]) for each in (run.stopped_at, run.violated_at))
    return min((step for step in steps if step >= 0), default=None)
