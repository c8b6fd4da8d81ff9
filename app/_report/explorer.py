"""A map to point at: the picture that `fs.plot` draws, where its nodes lie in it, and the data behind them."""

import base64
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from feasym._plot import plot
from feasym._plot.maps import meanings
from feasym._report.pictures import Picture
from feasym._report.runs import ENDINGS, StoredRuns
from feasym._summaries.maps import grazing
from feasym.solvers.core.arrays import describe
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap

_POINTS_AN_INCH = 72


@dataclass(frozen=True)
class Sheet:
    """One slice. `frame` is the axes' left, top, width and height in a picture of `size`; `limits` are their ends."""

    name: str
    picture: Picture
    size: tuple[float, float]
    frame: tuple[float, ...]
    limits: tuple[float, ...]


@dataclass(frozen=True)
class Explorer:
    """Maps of the same loop on the same nodes may share their `runs`."""

    region: FeasibilityMap
    sheets: list[Sheet]
    runs: StoredRuns

    @classmethod
    def of(cls, region: FeasibilityMap, runs: StoredRuns, **options: Any) -> Explorer:
        return cls(region, [_sheet(name, part, options) for name, part in _slices(region)], runs)

    def for_script(self) -> dict[str, Any]:
        region, plant = self.region, self.region.problem.plant
        assert region.grid
        ranges = np.vstack([plant.window, plant.bounds]).tolist()
        return {
            "variables": [
                {
                    "name": v.name,
                    "unit": v.unit,
                    "title": v.title,
                    "span": ends[1] - ends[0] if np.isfinite(ends).all() else 0,
                    "periodic": v.periodic,
                    "bounds": [end for end in ends if v in plant.inputs and np.isfinite(end)],
                }
                for v, ends in zip(plant.states + plant.inputs, ranges, strict=True)
            ],
            "nodes": [axis.tolist() for axis in region.grid.nodes],
            "free": region.grid.free,
            "sheets": [{"frame": sheet.frame, "limits": sheet.limits} for sheet in self.sheets],
            "meanings": [words for _, words in sorted(meanings([region]).items())],
            "codes": {label.name.lower(): int(label) for label in Label},
            "clock": "step" if plant.kind == "discrete" and plant.step is None else "time",
            "held": plant.dt is not None,
            "labels": _packed(region.labels, "<i4"),
            "proven": _packed(region.proven, "<i4"),
            "lostAt": _packed(region.lost_at, "<i4"),
            "between": _packed(grazing(region), "<i4"),
        }


def runs_for_script(runs: StoredRuns) -> dict[str, Any]:
    return {
        "step": runs.step,
        "endings": ENDINGS,
        "index": _packed([(run.node, run.samples.shape[1], run.ending) for run in runs.stored], "<i4"),
        "samples": _packed(np.concatenate([[], *(run.samples.ravel() for run in runs.stored)]), "<f4"),
    }


def _packed(values: Any, kind: str) -> str:
    """Four-byte numbers, with all first bytes before all second ones, since like bytes deflate far better."""
    with np.errstate(over="ignore"):
        planes = np.ascontiguousarray(values, kind).reshape(-1).view(np.uint8).reshape(-1, 4).T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def _slices(region: FeasibilityMap) -> Iterator[tuple[str, FeasibilityMap]]:
    grid, x = region.grid, region.problem.plant.x
    assert grid
    if len(grid.free) < 3:
        yield describe([x[index] for index in grid.fixed], grid.fixed.values()), region
        return
    third = grid.free[2]
    per_node = {key: v for key, v in vars(region).items() if isinstance(v, np.ndarray) and key != "lost_cells"}
    for index, value in enumerate(grid.nodes[third]):
        nodes = (*grid.nodes[:third], np.array([value]), *grid.nodes[third + 1 :])
        arrays: dict[str, Any] = {key: array[:, :, index] for key, array in per_node.items()}
        yield (
            f"{x[third]} = {value:.4g}",
            replace(region, grid=replace(grid, nodes=nodes, free=grid.free[:2]), **arrays),
        )


def _sheet(name: str, region: FeasibilityMap, options: dict[str, Any]) -> Sheet:
    width, height = 5.6, 5.0 if region.labels.ndim > 1 else 2.1
    figure = Figure(figsize=(width, height), layout="constrained")
    plot(region, ax := figure.add_subplot(), **options)
    ax.set_title("")
    if legend := ax.get_legend():  # inside the axes it would hide nodes
        words = [text.get_text() for text in legend.get_texts()]
        handles: list[Any] = legend.legend_handles
        figure.legend(handles, words, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
        legend.remove()
    picture = Picture.vector(figure, f"A map of {region.caption}{f', at {name}' * bool(name)}")
    width, height, box = width * _POINTS_AN_INCH, height * _POINTS_AN_INCH, ax.get_position()
    frame = (box.x0 * width, (1 - box.y1) * height, box.width * width, box.height * height)
    return Sheet(name, picture, (width, height), tuple(map(float, frame)), (*ax.get_xlim(), *ax.get_ylim()))
