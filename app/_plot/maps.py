"""A map as a picture: a strip for one free state, an image for two, and slices for more."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from feasym._plot.canvas import BLUE, PURPLE, Canvas, wrapped
from feasym._plot.runs import failure_step
from feasym._storage.kinds import is_a
from feasym._summaries.maps import BY_TREND, budget, grazing
from feasym.solvers.core.arrays import Floats, Ints, describe
from feasym.solvers.feasibility.explain import run_from, whole_state
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.trajectory import Trajectory
from feasym.symbolic.errors import ModelError

if TYPE_CHECKING:
    from feasym.solvers.viability.result import LargestEFR
    from feasym.solvers.viability.tuning import Tuning

# The lightness differs too, so that the labels stay apart in grey.
COLOURS = dict(zip(Label, ("#000000", "#F2F2F2", "#F5C04A", BLUE, PURPLE, "#2E1A87"), strict=True))
PALE = "#9CC9E3"
# On a certified map: proven lost, and then what is only observed.
_PROVEN_LOST = "#9A9A9A"
_OBSERVED = COLOURS | {Label.INITIAL: "#FBE6B4", Label.ENDLESS: PALE}
_SHADES = [*COLOURS.values(), *(COLOURS | {Label.INFEASIBLE: _PROVEN_LOST}).values(), *_OBSERVED.values()]
_SLICES = 6
_BETWEEN: dict[str, Any] = {"marker": "o", "markersize": 4, "markeredgewidth": 0, "color": "#FFB48A", "linestyle": ""}
_OUTLINE_NODES = 301
_OUTLINE: dict[str, Any] = {"color": "#D55E00", "linewidth": 1.6}
_RUN: dict[str, Any] = {"color": "black", "linewidth": 1.1, "marker": "o", "markersize": 4, "markerfacecolor": "white"}
_CROSS: dict[str, Any] = {
    "marker": "X",
    "markersize": 9,
    "color": "#D55E00",
    "markeredgecolor": "white",
    "linestyle": "",
}


@dataclass(frozen=True)
class Panel:
    """The labels over the `shown` states, with the other states at `fixed`. `shades` index their colours."""

    region: FeasibilityMap
    shades: Ints
    shown: tuple[int, ...]
    fixed: dict[int, float]

    @property
    def labels(self) -> Ints:
        return self.shades % len(Label)


def draw(
    result: FeasibilityMap | Sequence[FeasibilityMap],
    canvas: Canvas,
    trajectories: Any = (),
    largest: LargestEFR | None = None,
) -> list[tuple[Panel, Axes]]:
    """`largest` is a largest EFR to draw the outline of."""
    if largest is not None and not is_a(largest, "LargestEFR"):
        raise ModelError("largest: it must be what feasym.largest_efr gives.")
    regions = list(result) if isinstance(result, Sequence) else [result]
    panels = [panel for region in regions for panel in _panels(region, _SLICES if len(regions) == 1 else 3)]
    strip, several = len(panels[0].shown) == 1, len(panels) > 1
    columns = 1 if strip else 2 if len(panels) == 4 else min(len(panels), 3)
    size = (5.5, 1.3) if strip else (3.5, 3.2) if several else (5.2, 4.2)
    common = regions[0].caption if len({region.caption for region in regions}) == 1 and several else ""
    axes = canvas.panels(len(panels), columns, size, f"{regions[0].problem.name}\n{common}".strip())
    lines: dict[str, Any] = {}
    for panel, ax in zip(panels, axes, strict=True):
        _draw_labels(panel, ax)
        states = panel.region.problem.plant.x
        where = describe([states[index] for index in panel.fixed], panel.fixed.values())
        ax.set_title(
            wrapped(f"{'' if common else panel.region.caption}\n{where}".strip(), size[0] + 0.5), fontsize="medium"
        )
        lines |= _draw_between(panel, ax)
        if largest is not None:
            lines |= _draw_outline(largest, panel, ax)
        for run in _runs(panel, trajectories):
            lines |= _draw_run(run, panel, ax)

    patches = [
        Patch(facecolor=_SHADES[shade], edgecolor="0.4", linewidth=0.5, label=meaning + evidence)
        for label, meaning in meanings(regions).items()
        for shade, evidence in zip(range(label, len(_SHADES), len(Label)), ("", ": proven", ": observed"), strict=True)
        if any((panel.shades == shade).any() for panel in panels)
    ]
    lines |= {textwrap.fill(BY_TREND, 32): {"linestyle": ""} for region in regions if region.by_trend}
    canvas.legend([*patches, *(Line2D([], [], label=text, **style) for text, style in lines.items())])
    return list(zip(panels, axes, strict=True))


def meanings(regions: Sequence[FeasibilityMap]) -> dict[Label, str]:
    """What each label says on these maps, the safest first."""
    budgets = dict.fromkeys(budget(region) for region in regions if region.lasting.any())
    words = {
        Label.ENDLESS: "endlessly feasible (EFR)",
        Label.LASTING: f"lasting: {' or '.join(budgets)}",
        Label.INITIAL: "feasible now, lost later" if regions[0].closed_loop else "feasible now (IFR), not followed",
        Label.INFEASIBLE: "no solution",
        Label.VIOLATING: "breaks a constraint",
        Label.UNKNOWN: "unknown",
    }
    if goal := regions[0].setup.goal:
        words[Label.ENDLESS] = "reaches the target safely" if goal.target else "safe for the duration"
        words |= {Label.INITIAL: "lost, or does not reach it"} if goal.target else {}
    if all(is_a(region, "LargestEFR") for region in regions):
        words[Label.INFEASIBLE] = "no controller can" if goal else "lost under any controller"
        words |= {} if goal else {Label.ENDLESS: "some controller is safe for ever"}
    return words


def draw_tuning(result: Tuning, canvas: Canvas, trajectories: Any = ()) -> list[tuple[Panel, Axes]]:
    return draw(result.region, canvas, trajectories, result.largest)


def _panels(region: FeasibilityMap, slices: int) -> list[Panel]:
    grid, shades = region.grid, region.labels
    if is_a(region, "CertifiedMap", "CertifiedEFR"):
        plain = np.isin(shades, [Label.VIOLATING, Label.UNKNOWN, Label.LASTING])
        shades = shades + len(Label) * np.select([plain, region.proven], [0, 1], 2)
    if grid is None:
        return [Panel(region, shades, tuple(range(min(2, len(region.problem.plant.states)))), {})]
    if len(grid.free) <= 2:
        return [Panel(region, shades, grid.free, grid.fixed)]
    third, middle = grid.shape[2], [count // 2 for count in grid.shape[3:]]
    periodic = region.problem.plant.states[grid.free[2]].periodic
    panels = []
    # A slice that breaks a constraint all over shows nothing. An odd count keeps the middle one.
    planes: Any = (region.labels != Label.VIOLATING).any((0, 1))
    worth = np.flatnonzero(planes[:, *middle])
    worth = worth if len(worth) else np.arange(third)
    count = len(worth) if len(worth) <= slices else slices if periodic else (slices - 1) | 1
    for index in worth[np.linspace(0, len(worth) - (not periodic), count, endpoint=not periodic).round().astype(int)]:
        fixed = {
            state: float(grid.nodes[state][node]) for state, node in zip(grid.free[2:], [index, *middle], strict=True)
        }
        panels.append(Panel(region, shades[:, :, index, *middle], grid.free[:2], fixed | grid.fixed))
    return panels


def _draw_labels(panel: Panel, ax: Axes) -> None:
    region, states = panel.region, panel.region.problem.plant.states
    palette = to_rgba_array(_SHADES)
    ax.set_xlabel(states[panel.shown[0]].title)
    if len(panel.shown) == 1:
        ax.set_yticks([])
    else:
        ax.set_ylabel(states[panel.shown[1]].title)
    if region.grid is None:
        x, y = np.vstack([region.states.T[:2], np.zeros(len(panel.labels))])[:2]
        few = len(x) < 2000
        ax.scatter(
            x, y, 24 if few else 4, palette[panel.shades], edgecolors="0.4", linewidths=0.3 * few, rasterized=not few
        )
        return
    limits = [_edges(region.grid.nodes[index]) for index in panel.shown] + [(-1.0, 1.0)]
    image = (255 * palette).round().astype(np.uint8)[np.atleast_2d(panel.shades.T)]
    ax.imshow(image, origin="lower", extent=(*limits[0], *limits[1]), aspect="auto", interpolation="none")
    ax.autoscale(False)


def _draw_outline(largest: LargestEFR, panel: Panel, ax: Axes) -> dict[str, Any]:
    n = len(panel.region.problem.plant.states)
    if len(panel.shown) + len(panel.fixed) < n:  # points of many states lie in no one slice
        return {}
    limits = (ax.get_xlim(), ax.get_ylim())
    lines = [np.linspace(*ends, _OUTLINE_NODES) for ends in limits[: len(panel.shown)]]
    values = dict(zip(panel.shown, np.meshgrid(*lines), strict=True)) | panel.fixed
    inside = largest.contains(np.stack(np.broadcast_arrays(*(values[index] for index in range(n))), -1))
    if inside.all() or not inside.any():
        return {}
    if len(lines) == 1:
        lines, inside = [lines[0], np.array(limits[1])], np.array([inside, inside])
    ax.contour(*lines, inside, [0.5], colors=_OUTLINE["color"], linewidths=_OUTLINE["linewidth"])
    return {"edge of the largest EFR": _OUTLINE}


def _draw_between(panel: Panel, ax: Axes) -> dict[str, Any]:
    """Dots on the nodes whose runs graze a constraint between two samples."""
    if not (flagged := np.flatnonzero(grazing(panel.region))).size:
        return {}
    states = panel.region.columns(flagged)
    here = states[:, np.equal(states[list(panel.fixed)].T, list(panel.fixed.values())).all(1)]
    x, y = np.vstack([here[list(panel.shown)], np.zeros(here.shape[1])])[:2]
    ax.plot(x, y, rasterized=True, **{**_BETWEEN, "markersize": 1.5})
    return {"breaks one between samples": _BETWEEN} if len(x) else {}


def _edges(nodes: Floats) -> tuple[float, float]:
    half = (nodes[1] - nodes[0]) / 2
    return nodes[0] - half, nodes[-1] + half


def _runs(panel: Panel, given: Any) -> list[Trajectory]:
    """The trajectories, and the runs from the given states. A state may leave out what the panel fixes."""
    runs = []
    for item in [given] if isinstance(given, Trajectory) else given:
        start = item
        if not isinstance(item, Trajectory | dict) and np.size(item) == len(panel.shown):
            values = dict(zip(panel.shown, np.ravel(item).tolist(), strict=True)) | panel.fixed
            start = [values[index] for index in sorted(values)]
        runs.append(
            item
            if isinstance(item, Trajectory)
            else run_from(panel.region.setup, whole_state(panel.region.problem.plant, panel.region.at, start))
        )
    return runs


def _draw_run(run: Trajectory, panel: Panel, ax: Axes) -> dict[str, Any]:
    from matplotlib.patheffects import withStroke

    drawn = {"closed-loop run": _RUN}
    for index in np.ndindex(run.x.shape[:-2]):
        failure = failure_step(run, index)
        path = run.x[index][: None if failure is None else failure + 1, list(panel.shown)].T
        x, y = np.vstack([path, np.zeros(path.shape[1])])[:2]
        ax.plot(
            *_broken_at_wraps(x, y, panel),
            markevery=[0],
            path_effects=[withStroke(linewidth=2.4, foreground="white")],
            **_RUN,
        )
        if failure is not None:  # a run that fails beyond the window gets its cross on the frame
            ax.plot(
                np.median([x[-1], *ax.get_xlim()]),
                np.median([y[-1], *ax.get_ylim()]),
                clip_on=False,
                zorder=5,
                **_CROSS,
            )
            drawn["where it fails"] = _CROSS
    return drawn


def _broken_at_wraps(x: Floats, y: Floats, panel: Panel) -> tuple[Floats, Floats]:
    plant, jumps = panel.region.problem.plant, np.zeros(len(x) - 1, bool)
    for values, index in zip((x, y), panel.shown, strict=False):
        jumps |= plant.states[index].periodic & (np.abs(np.diff(values)) > np.ptp(plant.window[index]) / 2)
    breaks = np.flatnonzero(jumps) + 1
    return np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan)
