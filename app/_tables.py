"""Results as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from feasym.solvers.core.trajectory import Trajectory
from feasym.solvers.feasibility.result import FeasibilityMap, Label

Columns = list[tuple[str, Any]]
_ROWS_AT_ONCE = 65_536


def write_csv(blocks: Iterable[Columns], file: BinaryIO) -> None:
    """Each block holds the same named columns, for some of the rows."""
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    for index, block in enumerate(blocks):
        if index == 0:
            # A spreadsheet would run a name that starts like a formula.
            writer.writerow(f"'{name}" if name.lstrip()[:1] in "=+-@" else name for name, _ in block)
        writer.writerows(zip(*(np.asarray(values).tolist() for _, values in block), strict=True))
    text.detach()


def map_columns(region: FeasibilityMap) -> Iterator[Columns]:
    words = np.array([label.name.lower() for label in Label])
    flags = {"ifr": region.ifr, **({"efr": region.efr} if region.closed_loop else {}), "proven": region.proven}
    for start in range(0, max(region.labels.size, 1), _ROWS_AT_ONCE):
        flat = np.arange(start, min(start + _ROWS_AT_ONCE, region.labels.size))
        yield [
            *zip((state.name for state in region.problem.plant.states), region.columns(flat), strict=True),
            ("label", words[region.labels.ravel()[flat]]),
            *((name, flag.ravel()[flat].astype(int)) for name, flag in flags.items()),
            ("lost_at", region.lost_at.ravel()[flat]),
        ]


def trajectory_columns(trajectory: Trajectory) -> Iterator[Columns]:
    plant, samples = trajectory.problem.plant, len(trajectory.t)
    for run, index in enumerate(np.ndindex(trajectory.x.shape[:-2])):
        inputs = np.full((samples, len(plant.inputs)), None)
        inputs[: trajectory.u.shape[-2]] = trajectory.u[index]
        yield [
            ("t", trajectory.t),
            *zip((v.name for v in plant.states + plant.inputs), [*trajectory.x[index].T, *inputs.T], strict=True),
            *([("run", np.full(samples, run))] if index else []),
        ]
