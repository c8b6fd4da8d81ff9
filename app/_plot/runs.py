"""A trajectory against time."""

import numpy as np

from feasym._plot.canvas import BLUE, LINES, VERMILION, Canvas
from feasym.solvers.core.trajectory import Trajectory

_MOST_RUNS = 200


def draw(run: Trajectory, canvas: Canvas) -> None:
    plant = run.problem.plant
    variables, together = plant.states + plant.inputs, canvas.ax is not None
    count, columns = 1 if together else len(variables), 1 + (len(variables) > 5)
    axes = canvas.panels(count, 1 if together else columns, (5.5, 1.35), run.problem.name)
    for number, index in enumerate(list(np.ndindex(run.x.shape[:-2]))[:_MOST_RUNS]):
        held = run.u.shape[-2] < len(run.t)
        inputs = np.vstack([run.u[index], run.u[index][-1:]]) if held else run.u[index]
        failures = [
            step for step in (np.asarray(run.stopped_at)[index], np.asarray(run.violated_at)[index]) if step >= 0
        ]
        for k, (variable, values) in enumerate(zip(variables, [*run.x[index].T, *inputs.T], strict=True)):
            ax, is_input = axes[0 if together else k], k >= len(plant.states)
            ax.plot(
                run.t[: len(values)],
                values,
                color=LINES[k % len(LINES)] if together else BLUE,
                drawstyle="steps-post" if held and is_input else "default",
                label=variable.title if together and not number else None,
            )
            if failures and not is_input:
                ax.plot(run.t[min(failures)], values[min(failures)], "X", color=VERMILION, markersize=8)
    for variable, ax in zip(variables, axes, strict=False):
        ax.set_ylabel("" if together else variable.title)
        ax.grid(color="0.9")
        if ax is not axes[0]:
            ax.sharex(axes[0])
    for ax in axes[-columns:]:
        ax.set_xlabel("step" if plant.kind == "discrete" and plant.step is None else "time")
    if together:
        canvas.legend(axes[0].get_legend_handles_labels()[0])
