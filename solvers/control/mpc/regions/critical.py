"""Few solves, much reuse.

One solve gives an active set. On it the plan is affine in the state, and optimal on a polyhedron that one matrix
product tests for a whole batch. One infeasible solve gives a half-space of infeasible states. Where states stop
sharing these, they are solved in batches.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from feasym.solvers.control.controller import Status
from feasym.solvers.control.mpc.regions.program import CondensedQP
from feasym.solvers.control.mpc.regions.solve import EXACT, Solutions, Solver, on_active_rows
from feasym.solvers.core.arrays import Floats, Ints, Mask, fixed_uniform
from feasym.solvers.core.tolerance import TOLERANCE

NOWHERE = -1
_SAMPLES = (32, 2048)  # the first and the largest number of states that are solved before reuse is tried again
_SOLVES_A_REGION = 10  # building a region costs about as much as this many solves
_TESTS_A_SOLVE = 64  # and a solve as much as testing this many states
_SUCCESSORS = 6
_WORTH_A_GUESS = 30  # unknowns
_MAX_RAYS = 1024
_MAX_ENTRIES = 20_000_000
_CACHED_ENTRIES = 32_768


@dataclass(frozen=True)
class CriticalRegion:
    """Where `rows @ ξ <= 0`, the optimum is z = `law @ ξ` and the scaled first input is `gain @ ξ`."""

    rows: Floats
    law: Floats
    gain: Floats


@dataclass
class Answers:
    """For each state: the scaled first input, the status, and its place.

    A place is a region's index, or below `NOWHERE` the signature of an active set that has no region yet.
    """

    inputs: Floats
    status: Ints
    place: Ints


def outside(rows: Floats, xi: Floats) -> Mask:
    """Whether each state breaks any of `rows @ ξ <= 0`."""
    block = max(256, _CACHED_ENTRIES // max(len(rows), 1))
    if xi.shape[1] <= block:
        return np.asarray(~((rows @ xi) <= 0).all(0))
    return np.concatenate([outside(rows, xi[:, start : start + block]) for start in range(0, xi.shape[1], block)])


def with_slack(rows: Floats, slack: float) -> Floats:
    """The rows of `rows @ ξ <= slack`."""
    shifted = rows.copy()
    shifted[:, -1] -= slack
    return shifted


class CriticalRegions:
    def __init__(self, program: CondensedQP) -> None:
        self.program, self.solver = program, Solver(program)
        self.conditions = with_slack(program.conditions, TOLERANCE)
        self.rays = np.empty((0, program.W.shape[1]))
        self.regions: list[CriticalRegion] = []
        self.indices: dict[int, int | None] = {}
        self.solves: Counter[int] = Counter()
        self.active_sets: dict[int, Mask] = {}
        self.successors: defaultdict[int, list[int]] = defaultdict(list)
        self.keys = np.floor(2**40 * fixed_uniform(2, len(program.G)))
        self.room = min(30_000, _MAX_ENTRIES // (1 + 2 * program.W.size))

    def look_up(self, xi: Floats, last: Ints) -> Answers:
        """The first input at each state, given the place where its run was a step ago."""
        count = xi.shape[1]
        answers = Answers(
            np.zeros((self.program.plan.shape[1], count)), np.zeros(count, np.int8), np.full(count, NOWHERE)
        )
        groups = np.maximum(last, NOWHERE).astype(np.int16)
        order = np.argsort(groups, kind="stable")
        if len(self.conditions):
            excluded = outside(self.conditions, xi)
            answers.status[excluded] = Status.PROVEN_INFEASIBLE
            order = order[~excluded[order]]
        left = [
            self._try_successors(int(groups[runs[0]]), runs, xi, answers) for runs in _runs_of(order, groups[order])
        ]
        pending = self._cut(self.rays, np.concatenate([order[:0], *left]), xi, answers)
        if len(pending):
            self._discover(pending, xi, last, answers)
            self._learn_successors(groups[pending], answers.place[pending])
        return answers

    def _try_successors(self, source: int, runs: Ints, xi: Floats, answers: Answers) -> Ints:
        successors, hits = self.successors[source], {}
        # Its own region comes first: where regions meet, a run at rest would else hop between them for ever.
        for index in successors if source == NOWHERE else [source, *successors]:
            before, runs = len(runs), self._claim(index, runs, xi, answers)
            hits[index] = before - len(runs)
            if not len(runs):
                break
        successors.sort(key=lambda index: -hits.get(index, 0))
        return runs

    def _claim(self, index: int, runs: Ints, xi: Floats, answers: Answers) -> Ints:
        """Answer the runs that lie in a region, and return the others."""
        region, states = self.regions[index], xi.take(runs, 1)
        missed = outside(region.rows, states)
        if not missed.all():
            # The missed ones are overwritten later, which is cheaper than leaving them out.
            for row, values in zip(answers.inputs, region.gain @ states, strict=True):
                row[runs] = values
            answers.place[runs[~missed]] = index
        return runs[missed]

    def _cut(self, rays: Floats, runs: Ints, xi: Floats, answers: Answers) -> Ints:
        """Answer the runs that a ray proves infeasible, and return the others."""
        for start in range(0, len(rays), 32):
            if not len(runs):
                break
            infeasible = outside(rays[start : start + 32], xi.take(runs, 1))
            answers.status[runs[infeasible]] = Status.PROVEN_INFEASIBLE
            runs = runs[~infeasible]
        return runs

    def _discover(self, runs: Ints, xi: Floats, last: Ints, answers: Answers) -> None:
        """Solve a spread of the runs, reuse what that shows on the rest, and repeat with a wider spread."""
        size = _SAMPLES[0]
        while len(runs):
            stride = max(1, len(runs) // size)
            picked = np.zeros(len(runs), bool)
            picked[stride // 2 :: stride] = True
            sample, runs = runs[picked], runs[~picked]
            states = xi.take(sample, 1)
            found = self.solver.solve(states, self._shifted(last[sample]))
            answers.status[sample] = found.status
            answers.inputs[:, sample] = self.program.plan[0] @ np.vstack([found.z, states])
            signatures = -2 - (self.keys[0] @ (found.multipliers > 0) + self.keys[1] @ found.broken).astype(np.int64)
            runs = self._cut(self._new_rays(found, signatures), runs, xi, answers)
            for index in self._new_regions(found, signatures, sample, last, answers):
                runs = self._claim(index, runs, xi, answers)
            size = min(2 * size, _SAMPLES[1])

    def _shifted(self, places: Ints) -> Mask | None:
        """The active sets of these places, a step on. In a small program they save nothing."""
        if len(self.program.c) < _WORTH_A_GUESS or len(places) * len(self.program.c) ** 2 > _MAX_ENTRIES:
            return None
        none = np.zeros(len(self.program.G), bool)
        return np.array([self.active_sets.get(place, none) for place in places.tolist()]).T[self.program.later]

    def _new_rays(self, found: Solutions, signatures: Ints) -> Floats:
        columns = np.flatnonzero(found.status == Status.PROVEN_INFEASIBLE)
        y = found.multipliers[:, columns[np.unique(signatures[columns], return_index=True)[1]]]
        rays = with_slack(-(y / y.sum(0)).T @ self.program.W, TOLERANCE)
        self.rays = np.vstack([self.rays, rays])[:_MAX_RAYS]
        return rays

    def _new_regions(self, found: Solutions, signatures: Ints, sample: Ints, last: Ints, answers: Answers) -> list[int]:
        """Build the regions that have earned it, and return those likely to hold more of the batch."""
        solved = np.flatnonzero(found.status == Status.SOLVED)
        distinct, firsts, inverse, counts = np.unique(signatures[solved], True, True, True)
        # A run that stays on one active set needs its region, to be shown endless.
        staying = set(signatures[signatures == last[sample]].tolist())
        if len(self.solves) > 200_000:
            self.solves.clear()
        if len(self.active_sets) * len(self.program.G) > _MAX_ENTRIES:
            self.active_sets.clear()
        places, common = distinct.copy(), []
        for k, (signature, count) in enumerate(zip(distinct.tolist(), counts.tolist(), strict=True)):
            self.solves[signature] += count
            shared = count > 1 and count * _TESTS_A_SOLVE >= len(sample)
            earned = self.solves[signature] >= _SOLVES_A_REGION or (shared and len(sample) >= _SAMPLES[0])
            if signature not in self.indices and (signature in staying or (earned and len(self.regions) < self.room)):
                self.indices[signature] = self._build(found, solved[firsts[k]])
            if (index := self.indices.get(signature)) is not None:
                places[k] = index
                if shared or len(sample) < 2 * _SAMPLES[0]:
                    common.append((-count, index))
            if len(self.program.c) >= _WORTH_A_GUESS:
                self.active_sets[int(places[k])] = found.multipliers[:, solved[firsts[k]]] > 0
        answers.place[sample[solved]] = places[inverse]
        return [index for _, index in sorted(common)]

    def _build(self, found: Solutions, column: int) -> int | None:
        """Add the region of one solution, unless it is too thin for its law to be accurate."""
        program, broken, norms = self.program, found.broken[:, [column]], self.solver.norms
        active, sign = found.multipliers[:, column] > 0, np.where(broken, -1.0, 1.0)
        G, W, one = sign * program.G, sign * program.W, np.eye(program.W.shape[1])[-1]
        try:
            law, y = on_active_rows((G / norms)[active], (W / norms)[active], self.solver.linear_term(broken) * one)
            # An input with no cost makes its column of G huge. A step of refinement then restores the lost digits.
            if np.abs(miss := (W - G @ law)[active]).max(initial=0.0) > EXACT / 100:
                more = on_active_rows((G / norms)[active], miss / norms[active], np.zeros_like(law))
                law, y = law + more[0], y + more[1]
        except np.linalg.LinAlgError:
            return None
        if len(self.regions) >= np.iinfo(np.int16).max or not np.abs(G @ law - W)[active].max(initial=0.0) < EXACT:
            return None
        if not (np.abs(G) @ np.abs(law)).max(initial=0.0) < 1e5:
            return None
        soft = self.solver.soft[active, 0]
        dual = np.vstack([-y, y[soft] - (self.solver.penalty * norms)[active][soft] * one])
        size = np.abs(dual).max(1, keepdims=True)
        rows = with_slack(np.vstack([G @ law - W, dual / np.maximum(size, 1e-6 * size.max(initial=1e-300))]), EXACT)
        # Rows that the state does not move hold everywhere.
        rows = rows[(np.abs(rows[:, :-1]).max(1) > program.scales.noise) | (rows[:, -1] > 0)]
        self.regions.append(CriticalRegion(rows, law, program.plan[0] @ np.vstack([law, np.eye(len(one))])))
        return len(self.regions) - 1

    def _learn_successors(self, sources: Ints, places: Ints) -> None:
        pairs, counts = np.unique(((sources.astype(np.int64) + 1) << 16 | places)[places >= 0], return_counts=True)
        for pair in pairs[np.argsort(counts)].tolist():
            successors, index = self.successors[(pair >> 16) - 1], pair & 0xFFFF
            if index not in successors and index != (pair >> 16) - 1:
                successors.insert(min(len(successors), _SUCCESSORS // 2), index)
                del successors[_SUCCESSORS:]


def _runs_of(order: Ints, keys: Ints) -> list[Ints]:
    """`order` split where the sorted `keys` change."""
    edges = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(order)]
    return [order[start:end] for start, end in pairwise(edges) if end > start]
