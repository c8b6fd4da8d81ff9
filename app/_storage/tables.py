"""Results as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from feasym.solvers.consensus.network_run import NetworkRun
from feasym.solvers.consensus.result import ConsensusSolution
from feasym.solvers.core.arrays import Floats
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.trajectory import Trajectory
from feasym.symbolic.plant import Plant

Columns = list[tuple[str, Any]]
_ROWS_AT_ONCE = 65_536


def write_csv(blocks: Iterable[Columns], file: BinaryIO) -> None:
    """Each block holds the same named columns, for some of the rows."""
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    for index, block in enumerate(blocks):
        if index == 0:
            writer.writerow(_inert(name for name, _ in block))
        writer.writerows(zip(*(np.asarray(values).tolist() for _, values in block), strict=True))
    text.detach()


def _inert(cells: Iterable[Any]) -> list[Any]:
    """A spreadsheet would run a name that starts like a formula."""
    return [f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith((*"=+-@",)) else cell for cell in cells]


def own_name(name: str, plant: Plant) -> str:
    """One of our names, kept apart from the model's. A log's time has the same two spellings."""
    while name in {variable.name for variable in plant.states + plant.inputs}:
        name = "time" if name == "t" else f"{name}_"
    return name


def map_columns(region: FeasibilityMap) -> Iterator[Columns]:
    plant, words = region.problem.plant, np.array([label.name.lower() for label in Label])
    names = ["ifr", *["efr"] * region.closed_loop, "proven", "lost_at"]
    numbers = {own_name(name, plant): getattr(region, name).ravel() for name in names}
    sampled = region.between_limit is not None and plant.kind != "discrete"
    grazes = {name: getattr(region, name).ravel() for name in ("between_constraint", "between_depth") if sampled}
    for start in range(0, max(region.labels.size, 1), _ROWS_AT_ONCE):
        flat = np.arange(start, min(start + _ROWS_AT_ONCE, region.labels.size))
        yield [
            *zip((state.name for state in plant.states), region.columns(flat), strict=True),
            (own_name("label", plant), words[region.labels.ravel()[flat]]),
            *((name, values[flat].astype(int)) for name, values in numbers.items()),
            *((own_name(name, plant), _inert(values[flat])) for name, values in grazes.items()),
        ]


def trajectory_columns(trajectory: Trajectory) -> Iterator[Columns]:
    plant, t = trajectory.problem.plant, trajectory.t
    for run, index in enumerate(np.ndindex(trajectory.x.shape[:-2])):
        number = [(own_name("run", plant), np.full(len(t), run))] if index else []
        yield [(own_name("t", plant), t), *_courses(plant, trajectory.x[index], trajectory.u[index]), *number]


def network_columns(result: ConsensusSolution | NetworkRun) -> Iterator[Columns]:
    """One row for each agent and time. The leader is agent 0, and has no input."""
    run = result if isinstance(result, NetworkRun) else result.trajectory
    plant = run.problem.plant
    for agent in range(run.x.shape[1]):
        courses = _courses(plant, run.x[:, agent], run.u[:, agent - 1] if agent else run.u[:0, 0])
        yield [(own_name("t", plant), run.t), (own_name("agent", plant), np.full(len(run.t), agent)), *courses]


def _courses(plant: Plant, x: Floats, u: Floats) -> Columns:
    """The cells of inputs past their last sample stay empty."""
    inputs = np.full((len(x), len(plant.inputs)), None)
    inputs[: len(u)] = u
    return list(zip((variable.name for variable in plant.states + plant.inputs), [*x.T, *inputs.T], strict=True))
