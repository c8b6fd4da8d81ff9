"""The arrays and tables that the compiled loop works in, for one OCP and one thread."""

import itertools
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from feasym.codegen.llvm.engine import vector_width
from feasym.codegen.records import Record
from feasym.codegen.standalone import Standalone
from feasym.codegen.targets.memory import aligned
from feasym.solvers.control import controller
from feasym.solvers.control.mpc.ocp import OCP
from feasym.solvers.control.mpc.sqp import fields as f
from feasym.solvers.control.mpc.sqp.stage import StageCode
from feasym.solvers.core import tolerance
from feasym.solvers.core.arrays import Floats, Ints

_RANDOM_GUESSES, _STARTS = 12, 3
_SOLVE_BATCH = Standalone(
    "feasym.solvers.control.mpc.sqp.batch:solve_batch",
    [f.SIZES, f.LANE, np.int64, float, float, float, float, np.int8],
    [*Path(__file__).parent.glob("*.py"), Path(controller.__file__), Path(tolerance.__file__)],
)


class Code:
    """The graphs of both kinds of stage, and where a run's memory holds each stage's part."""

    def __init__(self, ocp: OCP) -> None:
        self.ocp, lane = ocp, Record()
        settings, _ = lane.new(f.SETTINGS), lane.adopt(ocp.constants)
        self.kinds = [StageCode(ocp, kind, lane, settings) for kind in (ocp.path, ocp.leaf)]
        self.of_stage = [self.kinds[stage.kind is ocp.leaf] for stage in ocp.stages]
        self.lane_size, self.paths = len(lane), sum(stage.kind is ocp.path for stage in ocp.stages)
        sizes = [code.trial.numel() + code.found.numel() + code.ahead for code in self.of_stage]
        self.starts = f.HEADER + np.cumsum([0, *sizes])
        self.inputs = self.starts[: self.paths, None] + ocp.x.numel() + np.arange(ocp.model.u.numel())

    @lru_cache(maxsize=2)  # noqa: B019 (it lives as long as its OCP is cached)
    def addresses(self, lanes: int, width: int) -> list[int]:
        return [
            update.address(lanes if sweep in f.SEQUENTIAL else width, width)
            for kind in self.kinds
            for sweep, update in enumerate(kind.updates)
        ]


class Workspace:
    """With `many` runs, each lane of a vector holds one. Else a single run has its stages side by side in the lanes."""

    def __init__(self, code: Code, *, many: bool) -> None:
        self.code, self.ocp, self.width = code, code.ocp, vector_width()
        self.lanes, ocp, width, stages = self.width if many else 1, code.ocp, self.width, code.ocp.stages
        self.sizes, self._tables = np.zeros(1, f.SIZES), list[Ints]()
        together, end, places, leaders = (
            width // self.lanes,
            width * (code.lane_size + len(code.kinds[0].record)),
            [],
            [],
        )
        for k, kind in enumerate(code.of_stage):
            column = (k if k < code.paths else k - code.paths) % together
            if not column:
                leaders, end = [*leaders, k], end + width * len(kind.record)
            places.append(end - width * len(kind.record) + column)
        self.places, root = np.array(places), width * code.lane_size
        n, m, path = ocp.x.numel(), ocp.model.u.numel(), code.kinds[0]

        self._table("code", code.addresses(self.lanes, width))
        self._table("places", places)
        self._table("parents", [places[stage.parent] if stage.parent >= 0 else root for stage in stages])
        self._table("leaders", leaders, count="blocks")
        points, nexts = self.fields(lambda kind: kind.point), self.fields(lambda kind: kind.next)
        trials, multipliers = (
            self.fields(lambda kind: kind.trial),
            self.fields(lambda kind: kind.y, lambda kind: kind.costate),
        )
        inputs = np.array([[each[n:] for each in fields[: code.paths]] for fields in (points, trials)]).reshape(2, -1)
        self._table("input_places", inputs.T.ravel())
        self._table("state_places", np.concatenate([each[:n] for each in points + nexts]))
        self._table("multiplier_places", np.concatenate(multipliers), count="multipliers")
        saved = self.fields(lambda kind: kind.trial, lambda kind: kind.found, lambda kind: kind.found_costate)
        self._table("save_places", np.concatenate(saved), count="saves")
        self._loads(points, nexts, multipliers)

        scales, horizon = ocp.model.scales, ocp.virtual.horizon
        self._shares = _guesses(m, horizon)[
            : 1 if ocp.is_convex else None, [stage.step for stage in stages[: code.paths]]
        ]
        self._shares = self._shares.reshape(len(self._shares), -1, m)
        count, size = len(self._shares), code.paths * m
        self.work = aligned(end + count * size + size + 2 * count * width)
        self.work[:] = 0.0
        self.work[end + count * size :][:size] = np.tile(1 / scales.input, code.paths)
        wide = np.ptp(ocp.model.bounds, axis=1) > 2.5 * scales.input  # such an input may have to go far
        given = {
            "width": width, "lanes": self.lanes, "stages": len(stages), "paths": code.paths, "states": n,
            "root": root + width * path.record.places(path.own.trial_next)[0], "inputs": size, "guesses": count,
            "guess_inputs": end, "input_scales": end + count * size, "scores": end + count * size + size,
            "memory": code.starts[-1], "convex": ocp.is_convex, "cost_sees_state": ocp.cost_sees_state,
            "unstable": ocp.model.growth > 100 ** (1 / horizon), "starts": _STARTS, "repeats": 3, "least_damping": 1e-9 if wide.any() else 1e-3,
        }  # fmt: skip
        for name, value in given.items():
            self.sizes[name] = value
        self._guesses = self.work[end : end + count * size].reshape(self._shares.shape)
        self._known, self._caps = self.fields(lambda kind: kind.known), self.fields(lambda kind: kind.cap)
        last_child = {stage.parent: k for k, stage in enumerate(stages)}
        self.put(
            self.fields(lambda kind: kind.first_child),
            [[last_child[stage.parent] == k] for k, stage in enumerate(stages)],
        )
        self.know(np.tile(ocp.usual, (len(stages), 1)))
        self.weigh([stage.weight for stage in stages])
        self.tune(ocp.values(), ocp.model.bounds)
        lanes = np.zeros(self.lanes, f.LANE)
        lanes["column"], lanes["run"] = np.arange(self.lanes), -1
        self._solve = _SOLVE_BATCH.bind(self.sizes, lanes, np.concatenate(self._tables), self.work)
        self._counts = self.sizes["runs"], self.sizes["most_iterations"]

    def solve(self, states: Floats, before: Floats, after: Floats, status: Ints, iterations: int) -> None:
        """Each array is contiguous, with a row a run."""
        self._counts[0][0], self._counts[1][0] = len(states), iterations
        self._solve(states, before, after, status)

    def fields(self, *pick: Any) -> list[Ints]:
        """For each stage, where the first lane has the picked fields."""
        own = {
            kind: np.array([at for each in pick for at in kind.record.places(each(kind))], int)
            for kind in self.code.kinds
        }
        return [place + self.width * own[kind] for place, kind in zip(self.places, self.code.of_stage, strict=True)]

    def put(self, fields: list[Ints], values: Any) -> None:
        self.work[np.concatenate(fields)[:, None] + np.arange(self.lanes)] = np.concatenate(values)[:, None]

    def know(self, values: Floats) -> None:
        """The disturbances and signals of each stage."""
        self.put(self._known, values)

    def weigh(self, weights: list[Floats]) -> None:
        """The penalty weights of each stage's rows."""
        pairs = zip(weights, self.ocp.stages, strict=True)
        self.put(
            self._caps, [np.where(stage.fixed & (own > 0), f.FIXED, np.minimum(own, f.HARD)) for own, stage in pairs]
        )

    def tune(self, constants: Floats, bounds: Floats) -> None:
        self.work[self.width * f.SETTINGS : self.width * self.code.lane_size] = constants.repeat(self.width)
        scales = self.ocp.model.scales
        low, high = np.where(np.isfinite(bounds.T), bounds.T, scales.input_origin + [[-1], [1]] * scales.input)
        self._guesses[:] = np.clip(low + self._shares * (high - low), *bounds.T)
        self._guesses[0] = np.clip(scales.input_origin, *bounds.T)

    def _table(self, name: str, entries: Any, count: str = "") -> None:
        self.sizes[name] = sum(map(len, self._tables))
        self._tables.append(np.asarray(entries, np.int64))
        if count:
            self.sizes[count] = len(entries)

    def _loads(self, points: list[Ints], nexts: list[Ints], multipliers: list[Ints]) -> None:
        """Each field's place in a run's memory, and the place to take it from if the plan's hinge lies after its `key`."""
        code, stages, n, rows = self.code, self.ocp.stages, self.ocp.x.numel(), self.ocp.virtual.rows
        horizon, child = self.ocp.virtual.horizon, {stage.parent: k for k, stage in enumerate(stages)}
        chain, entries = len(stages) == horizon + 1, list[tuple[int, int, int, int]]()
        for k, stage in enumerate(stages):
            start, later = code.starts[k], code.starts[child.get(k, k)]
            on_state = {
                j: rows[row].limit
                for j, row in enumerate(stage.virtual, len(points[k]))
                if row >= 0 and not self.ocp.virtual.limits[rows[row].limit].has_input
            }
            for j, place in enumerate([*points[k], *multipliers[k]]):
                key, source = k - (j < n), later + j
                if j in on_state and k < horizon:  # it moves with the state, if the next stage has that limit
                    same = [
                        at
                        for at, row in enumerate(stages[child[k]].virtual)
                        if row >= 0 and rows[row].limit == on_state[j]
                    ]
                    key, source = k - 1, later + len(points[child[k]]) + same[0] if same else start + j
                entries.append((key, place, start + j, source))
            after = code.starts[child.get(child.get(k, k), k)]
            entries += [(k, place, later + j, after + j) for j, place in enumerate(nexts[k])]
        keys, places, *sources = np.array(sorted(entries)).T
        self._table("load_places", places, count="loads")
        self._table("load_sources", np.ravel(sources, "F"))
        self._table("load_ends", np.searchsorted(keys, np.arange(code.paths)) * (np.arange(code.paths) > 0) * chain)


def _guesses(m: int, horizon: int) -> Floats:
    """As shares of each input's range: a place for the idle plan; extremes held, switched once or released; and random."""
    rng = np.random.default_rng(0)
    corners = np.array(list(itertools.product((0.0, 1.0), repeat=m))) if m <= 3 else rng.integers(0, 2, (8, m))
    early = [(np.arange(horizon) < share * horizon)[:, None] for share in (1, 0.15, 0.3, 0.5, 0.7)]
    shares = [np.where(first, corner, 1 - corner) for first in early for corner in corners]
    shares += [np.where(early[2], corner, 0.5) for corner in corners]
    shares += [np.where(early[0] & (np.arange(m) == i), end, 0.5) for i in range(m) for end in (0.0, 1.0)]
    knots = rng.uniform(-0.3, 1.3, (_RANDOM_GUESSES, 4, m)).clip(0, 1)
    shares += list(knots[:, np.arange(horizon) * 4 // horizon])
    return np.concatenate([np.zeros((1, horizon, m)), np.unique(shares, axis=0)])
