"""A constrained policy, its value, its region and its history; and a comparison of methods."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from feasym._plot.canvas import BLUE, VERMILION, Canvas
from feasym._summaries.maps import BY_TREND
from feasym.solvers.constrained.comparison import Comparison
from feasym.solvers.constrained.result import ConstrainedSolution, Region
from feasym.solvers.core.arrays import Floats, describe

_OUTSIDE = "0.88"


def draw(solution: ConstrainedSolution, canvas: Canvas) -> None:
    """On a user's axes, only the first input. A map of more than two states is cut through its middle."""
    region, history, plant = solution.region, solution.history, solution.problem.plant
    cut = (..., *(size // 2 for size in region.labels.shape[2:]))
    states, inside = region.states[(*cut, slice(None))], region.efr[cut]
    columns = states.reshape(-1, states.shape[-1]).T
    inputs = solution.law.inputs(columns).reshape(-1, *inside.shape)
    hidden = [index for index in range(len(plant.x)) if index not in _shown(region)]
    where = describe([plant.x[index] for index in hidden], columns[hidden, 0])
    title = f"{solution.problem.name}\n{solution.name}{f' at {where}' * bool(where)}; grey is outside its region"
    axes = canvas.panels(1 if canvas.ax else len(inputs) + 5, 3, (3.8, 3.0), title.strip())
    if region.by_trend:
        canvas.legend([Line2D([], [], linestyle="", label=BY_TREND)])
    for ax, variable, values in zip(axes, plant.inputs, inputs, strict=False):
        _field(ax, region, np.where(inside, values, np.nan), variable.title, "plasma")
    if canvas.ax:
        return
    value, joined, *curves = axes[len(inputs) :]
    _field(value, region, np.where(inside, solution.value(states), np.nan), "value", "viridis")
    steps = np.where(inside, history.joined[cut], np.nan)
    ticks = MaxNLocator(integer=True, min_n_ticks=1)
    _field(joined, region, steps, "in the region from iterate", "cividis", ticks, (0, max(len(history.cost) - 1, 1)))
    names = ("mean value", "region: share of the window") if solution.critic else ("mean cost", "safe training runs")
    series = {names[0]: history.cost, "violation, scaled": history.violation, names[1]: history.region}
    for ax, (name, values) in zip(curves, series.items(), strict=True):
        ax.plot(values, color=BLUE, marker="." if len(values) < 40 else "")
        ax.set(title=name, xlabel="iterate")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if len(values) and 0 < np.ptp(values) < 1e-4 * abs(values[0]):  # round-off is not worth magnifying
            ax.set_ylim(*sorted([0.95 * values[0], 1.05 * values[0]]))
    if 0 < 100 * history.cost.min() < history.cost.max():
        curves[0].set_yscale("log")
        curves[0].yaxis.set_major_formatter("{x:g}")
    curves[2].yaxis.set_major_formatter(PercentFormatter(1))
    curves[2].set_ylim(0, 1.03)


def _shown(region: Region) -> tuple[int, ...]:
    assert region.grid
    return region.grid.free[:2]


def _field(
    ax: Axes, region: Region, values: Floats, title: str, colours: str, ticks: Any = None, span: Any = (None, None)
) -> None:
    names = [region.problem.plant.states[index].title for index in _shown(region)]
    ax.set(title=title, xlabel=names[0])
    if values.ndim == 1:
        ax.plot(region.axes[0], values, color=BLUE)
        ax.fill_between(region.axes[0], 0, np.isnan(values), color=_OUTSIDE, transform=ax.get_xaxis_transform())
        return
    ax.set(facecolor=_OUTSIDE, ylabel=names[1])
    mesh = ax.pcolormesh(*region.axes[:2], values.T, cmap=colours, vmin=span[0], vmax=span[1], rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, ticks=ticks)


def draw_comparison(comparison: Comparison, canvas: Canvas) -> None:
    series = (
        ("region, % of the starts", 100 * comparison.share, "{:.1f}"),
        ("mean cost from the common starts", comparison.cost, "{:.5g}"),
        ("µs a step", 1e6 * comparison.step_time, "{:.2g}"),
    )
    axes = canvas.panels(1 if canvas.ax else 3, 3, (3.6, 2.4), comparison.problem.name)
    pairs = zip(comparison.names, comparison.violations, strict=True)
    names = [name.replace("_", " ") + f" ({count} violate)" * bool(count) for name, count in pairs]
    colours = [VERMILION if count else BLUE for count in comparison.violations]
    for ax, (title, values, spelling) in zip(axes, series, strict=False):
        ax.bar_label(ax.barh(names, values, color=colours), fmt=spelling, padding=2)
        ax.set(title=title, xmargin=0.25, ylim=(len(names) - 0.5, -0.5))
        ax.tick_params(labelleft=ax is axes[0])
