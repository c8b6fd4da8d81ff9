"""The arrays and tables that the compiled loop works in, for one OCP and one thread."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np

from feasym.codegen.standalone import Standalone
from feasym.codegen.targets.memory import aligned
from feasym.solvers.control import controller
from feasym.solvers.control.mpc.smoothing import Smoothed
from feasym.solvers.control.mpc.sqp import fields as f
from feasym.solvers.control.mpc.sqp.code import Code
from feasym.solvers.control.mpc.sqp.guesses import guessed_shares
from feasym.solvers.control.mpc.sqp.stage import StageCode
from feasym.solvers.core import tolerance
from feasym.solvers.core.arrays import Floats, Ints

_UNSTABLE = 100  # the growth over the horizon from which no fixed plan is a good start
SOLVE_BATCH = Standalone(
    "feasym.solvers.control.mpc.sqp.batch:solve_batch",
    [f.SIZES, f.LANE, np.int64, float, float, float, float, np.int8],
    [*Path(__file__).parent.glob("*.py"), Path(controller.__file__), Path(tolerance.__file__)],
)


class Workspace:
    """With `many` runs, each lane of a vector holds one. Else a single run has its stages side by side in the lanes.

    `work` holds the lanes' record, a parent for the first stage, the stages' records, the guesses and their scores.
    """

    def __init__(self, code: Code, *, many: bool) -> None:
        self.code, self.ocp, self.width, self.lanes = code, code.ocp, code.width, code.width if many else 1
        self.sizes, self._tables, self._length = np.zeros(1, f.SIZES), list[Ints](), 0
        self._reserve("settings", self.width * code.lane_size)
        self._place_stages()
        self._list_fields()

        ocp, model = self.ocp, self.ocp.model
        shares = guessed_shares(len(model.bounds), ocp.virtual.horizon)[: 1 if ocp.is_convex else None]
        self._shares = shares[:, [stage.step for stage in ocp.stages[: code.paths]]]
        guesses, scales = (
            self._reserve("guess_inputs", self._shares.size),
            self._reserve("input_scales", code.inputs.size),
        )
        self._reserve("scores", 2 * len(shares) * self.width)
        self.work = aligned(self._length)
        self.work[:] = 0.0
        self.work[scales] = np.tile(1 / model.scales.input, code.paths)
        self._guesses = self.work[guesses].reshape(self._shares.shape)

        self._set(width=self.width, lanes=self.lanes, stages=len(ocp.stages), paths=code.paths, states=ocp.x.numel())
        self._set(inputs=code.inputs.size, guesses=len(shares), memory=code.starts[-1], convex=ocp.is_convex)
        self._set(smoothed=(smoothed := isinstance(model, Smoothed)), kinked=ocp.has_kinks and not smoothed)
        work = [update.function.n_instructions() for update in code.kinds[0].updates]
        self._set(step_repeats=2 + 3 * work[f.LINEARISE] // sum(work[k] for k in (f.BACKWARD, f.FORWARD, f.JUDGE)))
        self._set(unstable=model.growth > _UNSTABLE ** (1 / ocp.virtual.horizon))
        far = np.ptp(model.bounds, axis=1) > 2.5 * model.scales.input  # a search may have to take such an input far
        self._set(least_damping=1e-9 if far.any() else 1e-3)

        first_visited = {stage.parent: k for k, stage in enumerate(ocp.stages)}.values()
        self._put(self._places(lambda kind: kind.first_child), np.isin(range(len(ocp.stages)), [*first_visited]))
        self._known, self._caps = self._places(lambda kind: kind.known), self._places(lambda kind: kind.cap)
        self.know(np.tile(ocp.usual, (len(ocp.stages), 1)))
        self.weigh([stage.weight for stage in ocp.stages])
        self.tune(ocp.values(), model.bounds)
        lanes = np.zeros(self.lanes, f.LANE)
        lanes["column"], lanes["run"] = np.arange(self.lanes), -1
        self._solve = SOLVE_BATCH.bind(self.sizes, lanes, np.concatenate(self._tables), self.work)
        self._runs, self._iterations = self.sizes["runs"], self.sizes["most_iterations"]

    def solve(self, states: Floats, before: Floats, after: Floats, status: Ints, iterations: int) -> None:
        """Each array is contiguous, with a row a run. `before` and `after` are the runs' memories."""
        self._runs[0], self._iterations[0] = len(states), iterations
        self._solve(states, before, after, status)

    def know(self, values: Floats) -> None:
        """The disturbances and signals of each stage."""
        self._put(self._known, values.ravel())

    def weigh(self, weights: list[Floats]) -> None:
        """The penalty weights of each stage's rows."""
        every, fixed = np.concatenate(weights), np.concatenate([stage.fixed for stage in self.ocp.stages])
        self._put(self._caps, np.where(fixed & (every > 0), f.FIXED, np.minimum(every, f.HARD)))
        self._set(cost_sees_state=self.ocp.cost_sees_state or ((every > 0) & (every < np.inf)).any())

    def tune(self, constants: Floats, bounds: Floats) -> None:
        self.work[self.width * f.SETTINGS : self.width * self.code.lane_size] = constants.repeat(self.width)
        scales = self.ocp.model.scales
        low, high = np.where(np.isfinite(bounds.T), bounds.T, scales.input_origin + np.outer([-1, 1], scales.input))
        self._guesses[:] = np.clip(low + self._shares * (high - low), *bounds.T)
        self._guesses[0] = np.clip(scales.input_origin, *bounds.T)

    def _place_stages(self) -> None:
        code, path, places, leaders = self.code, self.code.kinds[0], list[int](), list[int]()
        root = self._reserve("root", self.width * len(path.record)).start
        self._set(root=root + self.width * path.record.places(path.own.trial_next)[0])
        for k, kind in enumerate(code.of_stage):
            if (k if k < code.paths else k - code.paths) % (self.width // self.lanes):
                places.append(places[-1] + 1)
            else:
                places.append(self._length)
                leaders.append(k)
                self._length += self.width * len(kind.record)
        self.places = np.array(places)
        self._table("code", code.addresses(self.lanes, self.width))
        self._table("places", places)
        self._table("parents", [places[stage.parent] if stage.parent >= 0 else root for stage in self.ocp.stages])
        self._table("leaders", leaders, count="blocks")

    def _list_fields(self) -> None:
        code, n, at = self.code, self.ocp.x.numel(), self._places
        inputs = at(lambda kind: kind.point[n:, 0]), at(lambda kind: kind.trial[n:, 0])
        self._table("input_places", np.ravel(inputs, "F"))
        self._table("state_places", np.append(at(lambda kind: kind.point[:n]), at(lambda kind: kind.next)))
        self._table("multiplier_places", at(lambda kind: ca.vertcat(kind.y, kind.costate)), count="multipliers")
        self._table("save_places", at(lambda kind: kind.solution), count="saves")
        keys, stages, fields, *sources = code.loads
        hinges = np.arange(code.paths) * (len(self.ocp.stages) == self.ocp.virtual.horizon + 1)  # a tree is not shifted
        self._table("load_places", self.places[stages] + self.width * fields, count="loads")
        self._table("load_sources", np.ravel(sources, "F"))
        self._table("load_ends", np.searchsorted(keys, hinges) * (hinges > 0))

    def _places(self, pick: Callable[[StageCode], ca.SX]) -> Ints:
        """Where the first lane has these fields of every stage."""
        stages, fields = self.code.fields(pick)
        return self.places[stages] + self.width * fields

    def _put(self, places: Ints, values: Any) -> None:
        self.work[places[:, None] + np.arange(self.lanes)] = values[:, None]

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            self.sizes[name] = value

    def _reserve(self, name: str, count: int) -> slice:
        self.sizes[name], self._length = self._length, self._length + count
        return slice(self._length - count, self._length)

    def _table(self, name: str, entries: Any, count: str = "") -> None:
        self.sizes[name] = sum(map(len, self._tables))
        self._tables.append(np.asarray(entries, np.int64))
        if count:
            self.sizes[count] = len(entries)
