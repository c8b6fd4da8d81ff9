"""The closed-loop runs that a page holds: the map's own loop from its own nodes, as many as a budget allows."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from feasym._storage.kinds import is_a
from feasym.solvers.control.controller import Status
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.trajectory import Record, run_sampled

MOST_VALUES = 500_000  # for one map, at four bytes each before compression
_SECONDS = 4.0
_FIRST_BATCH = 32
_PROBES = 12
_SHORTEST, _LONGEST, _LONGEST_LOST = 20, 300, 2000  # steps
_SETTLED, _FAR = 0.002, 0.75  # in windows: from where a run ends, and from the centre

ENDINGS = ("it goes on", "it breaks a constraint", "the controller gives no input", "the state is not finite")


@dataclass(frozen=True)
class StoredRun:
    """`samples` is (variable, step), states first; the last step has no input. `ending` indexes `ENDINGS`."""

    node: int
    samples: Floats
    ending: int


@dataclass(frozen=True)
class StoredRuns:
    """`step` is the time between samples. `possible` counts the nodes from which there is a run."""

    step: float
    stored: list[StoredRun]
    possible: int


def runs_of(region: FeasibilityMap) -> StoredRuns:
    """Labels take turns, so that a thin band gets its runs as surely as a wide region."""
    loop, labels = region.setup.in_steps().close(), region.labels.ravel()
    # A largest EFR has a least bad input everywhere. A controller has none outside its IFR.
    starts = labels != Label.VIOLATING if is_a(region, "LargestEFR") else region.ifr.ravel()
    nodes = np.random.default_rng(0).permutation(np.flatnonzero(starts))
    waiting = [group for label in Label if len(group := nodes[labels[nodes] == label])]
    probes = nodes[np.argsort(labels[nodes] != Label.ENDLESS, kind="stable")[:_PROBES]]
    usual = _steps_worth_showing(loop, region.columns(probes)) if len(nodes) else 0
    width, lost_at = len(loop.model.window) + len(loop.model.bounds), region.lost_at.ravel().astype(int)
    stored, room, size, deadline = list[StoredRun](), MOST_VALUES, _FIRST_BATCH, time.monotonic() + _SECONDS
    while waiting and room > 0 and (size == _FIRST_BATCH or time.monotonic() < deadline):
        batch = np.concatenate([group[:size] for group in waiting])
        turns = np.concatenate([np.arange(len(group[:size])) for group in waiting])
        steps = np.where(lost_at[batch] < 0, usual, np.minimum(lost_at[batch] + 1, _LONGEST_LOST))
        found = {run.node: run for run in _follow(loop, region, batch, steps)}
        for node in batch[np.argsort(turns, kind="stable")].tolist():
            if (room := room - found[node].samples.size) >= 0:
                stored.append(found[node])
        waiting = [group[size:] for group in waiting if len(group) > size]
        size = max(_FIRST_BATCH + 1, min(2 * size, room // (width * usual)))
    return StoredRuns(loop.model.dt, stored, len(nodes))


def _follow(loop: ClosedLoop, region: FeasibilityMap, nodes: Ints, steps: Ints) -> Iterator[StoredRun]:
    """Runs of like length go together, since a batch is recorded to its longest."""
    scales = np.log(steps).astype(int)
    for scale in np.unique(scales):
        group = scales == scale
        record = run_sampled(loop, region.columns(nodes[group]), loop.model.dt * int(steps[group].max()))
        for index, (node, wanted) in enumerate(zip(nodes[group].tolist(), steps[group].tolist(), strict=True)):
            yield _until_failure(record, index, node, wanted)


def _until_failure(record: Record, index: int, node: int, steps: int) -> StoredRun:
    diverged = record.status[index] == Status.NOT_FINITE
    ends = [(int(record.violated_at[index]), 1), (int(record.stopped_at[index]), 3 if diverged else 2)]
    last, ending = min([end for end in ends if 0 <= end[0] <= steps], default=(steps, 0))
    inputs = np.vstack([record.u[index, :last], np.full(record.u.shape[2], np.nan)])
    return StoredRun(node, np.hstack([record.x[index, : last + 1], inputs]).T, ending)


def _steps_worth_showing(loop: ClosedLoop, starts: Floats) -> int:
    """By when most of some runs have settled, or have gone far from the window."""
    window = loop.model.window
    x = (run_sampled(loop, starts, loop.model.dt * _LONGEST).x - window.mean(1)) / np.ptp(window, axis=1)
    with np.errstate(invalid="ignore"):
        moving = (np.abs(x - x[:, -1:]) > _SETTLED).any(2) & (np.abs(x) < _FAR).all(2)
    ends = (moving * np.arange(x.shape[1])).max(1)
    return int(np.clip(1.2 * np.quantile(ends, 0.75), _SHORTEST, _LONGEST))
