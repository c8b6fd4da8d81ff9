"""Pictures of proven regions and barrier functions, over the first two states."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from feasym._plot.canvas import BLUE, PURPLE, VERMILION, Canvas
from feasym._plot.maps import PALE
from feasym.solvers.core.arrays import Floats, Mask, describe
from feasym.solvers.core.model import lowered
from feasym.solvers.proofs.results import AttractionRegion, BarrierVerdict
from feasym.symbolic.problem import Problem

_NODES = 401


class _Slice:
    """Axes over the first two states, with the others at `through`."""

    def __init__(self, problem: Problem, window: Floats, through: Floats, canvas: Canvas, title: str) -> None:
        plant, self.canvas, self.handles = problem.plant, canvas, list[Patch | Line2D]()
        self.ax: Axes = canvas.panels(1, 1, (5.2, 4.2 if len(window) > 1 else 1.3), problem.name)[0]
        self.extent = (*window[0], *(window[1] if len(window) > 1 else (-1.0, 1.0)))
        nodes = np.meshgrid(*np.linspace(self.extent[::2], self.extent[1::2], _NODES).T)
        self.states = np.stack(np.broadcast_arrays(*nodes, *through[2:]), -1)[..., : len(window)]
        self.ax.set_title(f"{title}\n{describe(plant.x[2:], through[2:])}".strip(), fontsize="medium")
        self.ax.set_xlabel(plant.states[0].title)
        if len(window) > 1:
            self.ax.set_ylabel(plant.states[1].title)
        else:
            self.ax.set_yticks([])

    def fill(self, where: Mask, colour: str, meaning: str) -> None:
        image = to_rgba_array(["none", colour])[where.astype(int)]
        self.ax.imshow(image, origin="lower", extent=self.extent, aspect="auto", interpolation="nearest")
        self.ax.autoscale(False)
        if where.any():
            self.handles.append(Patch(facecolor=colour, edgecolor="0.4", linewidth=0.5, label=meaning))

    def mark(self, states: Floats, marker: str, colour: str, meaning: str) -> None:
        x, y = np.vstack([states.T[:2], np.zeros(len(states))])[:2]
        self.handles += self.ax.plot(x, y, marker, color=colour, label=meaning, clip_on=False, rasterized=len(x) > 99)

    def finish(self) -> None:
        if self.handles:
            self.canvas.legend(self.handles)


def draw_attraction(result: AttractionRegion, canvas: Canvas) -> None:
    claim = result.certificate
    view = _Slice(result.problem, result.window, claim.centre, canvas, f"region of attraction, V <= {result.level:.4g}")
    inside = result.contains(view.states)
    view.fill(~inside, "#F2F2F2", "unknown")
    view.fill(inside, BLUE, "proven to reach the setpoint")
    view.mark(claim.centre[None], "+", "black", "setpoint")
    if result.limit is not None and len(result.limit) <= 2:
        view.mark(result.limit[None], "X", VERMILION, "a condition fails here")
    view.finish()


def draw_barrier(result: BarrierVerdict, canvas: Canvas) -> None:
    model, failure = lowered(result.problem), result.counterexample
    through = model.window.mean(1) if failure is None else failure
    verdict = "valid" if result.valid else "undecided" if failure is None else "not valid"
    verdict += ", but its set is empty" * result.empty
    view = _Slice(result.problem, model.window, through, canvas, f"barrier function: {verdict}")
    rows = model.lower([*result.functions, *(limit.h for limit in model.limits if not limit.has_input)])
    inside = (model.kernel(rows)(view.states.reshape(-1, len(through)).T) <= 0).all(0).reshape(_NODES, _NODES)
    view.fill(inside, *((BLUE, "its set, proven") if result.valid else (PALE, "its set, not proven")))
    if len(result.undecided):
        view.mark(result.undecided.mean(2), ".", PURPLE, "undecided")
    if failure is not None:
        view.mark(failure[None], "X", VERMILION, "counterexample")
    view.finish()
