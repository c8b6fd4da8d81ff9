"""A network's run: the states, the trigger, the events and the graph."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from feasym._plot.canvas import BLUE, LINES, VERMILION, Canvas
from feasym.solvers.consensus.network_run import NetworkRun
from feasym.solvers.consensus.result import ConsensusSolution
from feasym.symbolic.consensus import network_of
from feasym.symbolic.errors import choice, located

PANELS = ("states", "inputs", "distance", "trigger", "events", "graph")
_COLOURS = LINES[:-1]  # black is the leader's
_REST = "0.88"
_MOST_LINES, _MOST_VARIABLES, _MOST_RESTS, _MOST_MARKS, _MOST_ARROWS = 50, 4, 200, 5000, 80


def draw(
    result: ConsensusSolution | NetworkRun, canvas: Canvas, panel: str | None = None, baselines: bool = True
) -> None:
    """`panel` picks one of `PANELS`. On given axes, the default is the first state.

    `baselines` says whether the title gives their costs.
    """
    run = result.trajectory if isinstance(result, ConsensusSolution) else result
    with located("panel"):
        names = [choice(panel or "states", PANELS)] if panel or canvas.ax is not None else PANELS
    most = 1 if canvas.ax is not None else _MOST_VARIABLES
    counts = {"states": min(run.x.shape[2], most), "inputs": min(run.u.shape[2], most)}
    panels = [(name, index) for name in names for index in range(counts.get(name, 1))]
    axes = canvas.panels(
        len(panels), 1 + (len(panels) > 2), (5.0, 2.5), _title(result if baselines and canvas.ax is None else run, run)
    )
    for ax, (name, index) in zip(axes, panels, strict=True):
        if name == "graph":
            _graph(ax, run)
            continue
        if name in counts:
            _variable(ax, run, index, is_state=name == "states")
        else:
            {"distance": _distance, "trigger": _trigger, "events": _events}[name](ax, run)
        _time_axis(ax, run)
    network = network_of(run.problem)
    handles: list[Any] = [Line2D([], [], color="black", linestyle="--", label="leader")]
    if network.size <= len(_COLOURS):
        handles += [Line2D([], [], color=_COLOURS[i], label=f"follower {i + 1}") for i in range(network.size)]
    else:
        shown = min(network.size, _MOST_LINES)
        handles.append(Line2D([], [], color=BLUE, label=f"{shown} of {network.size:,} followers"))
    rests = [Patch(color=_REST, label="rest")] if network.rest and names != ["graph"] else []
    if shown_handles := ([] if names in (["trigger"], ["events"]) else handles) + rests:
        canvas.legend(shown_handles)


def _title(result: ConsensusSolution | NetworkRun, run: NetworkRun) -> str:
    time = "No consensus" if run.consensus_time is None else f"Consensus at t = {run.consensus_time:.4g}"
    lines = [run.problem.name, f"{time}, {run.events:,} events, cost {run.cost:.4g}"]
    if isinstance(result, ConsensusSolution):
        lines[1] += f" (best common gain {result.best_gain.cost:.4g}, no control {result.uncontrolled.cost:.4g})"
    return "\n".join(filter(None, lines))


def _followers(ax: Axes, t: Any, values: Any, **style: Any) -> None:
    count = values.shape[1]
    for i in np.linspace(0, count - 1, min(count, _MOST_LINES)).astype(int):
        ax.plot(t, values[:, i], color=_COLOURS[i % len(_COLOURS)], linewidth=1.2 if count < 10 else 0.6, **style)


def _variable(ax: Axes, run: NetworkRun, index: int, is_state: bool) -> None:
    plant = run.problem.plant
    if is_state:
        _followers(ax, run.t, run.x[:, 1:, index])
        ax.plot(run.t, run.x[:, 0, index], "k--", linewidth=1.4)
    else:
        _followers(ax, run.t[:-1], run.u[:, :, index], drawstyle="steps-post")
    ax.set_ylabel((plant.states if is_state else plant.inputs)[index].title)


def _distance(ax: Axes, run: NetworkRun) -> None:
    network = network_of(run.problem)
    _followers(ax, run.t, run.distances)
    marks = [ax.axhline(network.tolerance, color="0.3", linestyle=":", label="tolerance")]
    if network.deadline is not None:
        marks.append(ax.axvline(network.deadline, color="0.3", linestyle="-.", linewidth=1, label="deadline"))
    _logarithmic(ax, network.tolerance / 100, max(run.distances.max(), network.tolerance))
    ax.set_ylabel("distance to the leader")
    ax.legend(handles=marks, fontsize="small", loc="upper right")


def _trigger(ax: Axes, run: NetworkRun) -> None:
    ax.plot(run.t[1:], run.drift[1:], color="0.4", linewidth=0.7, label="change in δ since the last event")
    if run.threshold.any():
        ax.plot(run.t, run.threshold, color=VERMILION, linewidth=1.2, label="threshold")
        least = run.threshold[run.threshold > 0].min()
        _logarithmic(ax, least / 10, 10 * max(run.drift[1:].max(initial=0.0), run.threshold.max()))
    ax.set_ylabel("trigger")
    ax.legend(fontsize="small", loc="upper right")


def _events(ax: Axes, run: NetworkRun) -> None:
    """Each event as a stem as tall as the time since the one before."""
    times = run.triggers
    gaps = np.diff(times, prepend=0.0)
    shown = slice(None, None, max(1, math.ceil(len(times) / _MOST_MARKS)))
    ax.vlines(times[shown], 0, gaps[shown], color="0.4", linewidth=0.5)
    ax.plot(times[shown], gaps[shown], ".", color="0.2", markersize=3)
    ax.set_ylabel("time since the last event")
    ax.set_ylim(bottom=0)


def _logarithmic(ax: Axes, low: float, high: float) -> None:
    ax.set_ylim(low, 2 * high)
    ax.set_yscale("log")
    ax.yaxis.set_major_formatter("{x:g}")  # the default labels are mathematical text, which is switched off
    ax.minorticks_off()


def _time_axis(ax: Axes, run: NetworkRun) -> None:
    network, end = network_of(run.problem), max(run.t[-1], run.step)
    if network.rest and end / network.period <= _MOST_RESTS:
        for stop in network.period * np.arange(1, end / network.period + 1):
            ax.axvspan(stop - network.rest * network.period, stop, color=_REST, linewidth=0, zorder=0)
    ax.set_xlim(0, end)
    ax.set_xlabel("time")
    ax.grid(color="0.93")
    ax.set_axisbelow(True)


def _graph(ax: Axes, run: NetworkRun) -> None:
    """The agents on a circle. An arrow points from the speaker to the listener."""
    network = network_of(run.problem)
    angles = np.pi / 2 + 2 * np.pi * np.arange(network.size + 1) / (network.size + 1)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    links = [(0, i) for i, weight in enumerate(network.pinning, 1) if weight] + [edge[:2] for edge in network.edges]
    colours = ["black", *(_COLOURS[i % len(_COLOURS)] for i in range(network.size))]
    if small := len(links) <= _MOST_ARROWS and network.size < 16:
        for speaker, listener in links:
            arrow = {"arrowstyle": "-|>", "color": "0.35", "shrinkA": 10, "shrinkB": 10, "linewidth": 0.9}
            ax.annotate("", tuple(places[listener]), tuple(places[speaker]), arrowprops=arrow)
        for agent, (x, y) in enumerate(places):
            ax.text(x, y, str(agent) if agent else "L", color="white", ha="center", va="center", fontsize="small")
    else:
        ax.add_collection(LineCollection(list(places[np.array(links)]), color="0.35", linewidth=0.3, zorder=0))
    ax.scatter(places[:, 0], places[:, 1], s=280 if small else 8, c=colours)
    ax.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")
    ax.set_axis_off()
