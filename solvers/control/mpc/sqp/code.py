"""The compiled stages of one OCP, and how a run's memory holds its solution."""

from collections.abc import Callable
from functools import cached_property

import casadi as ca
import numpy as np

from feasym.codegen.llvm.engine import vector_width
from feasym.codegen.records import RecordLayout
from feasym.solvers.control.mpc.ocp import OCP
from feasym.solvers.control.mpc.sqp import fields as f
from feasym.solvers.control.mpc.sqp.stage import StageCode
from feasym.solvers.core.arrays import Ints
from feasym.symbolic.errors import ModelError

MAX_STAGE = 150  # the graph of a Riccati step grows with its cube
_ELEMENTARY = {ca.OP_SIN, ca.OP_COS, ca.OP_ATAN, ca.OP_TANH, ca.OP_EXP, ca.OP_LOG}


class Code:
    """After its header, a run's memory has each stage's state, inputs, multipliers and costate, from `starts` on.

    inputs: where it has the plan, as (stage, input).
    """

    def __init__(self, ocp: OCP) -> None:
        if (size := ocp.x.numel() + ocp.path.u.numel() + ocp.path.slacks.numel()) > MAX_STAGE:
            raise ModelError(
                f"[mpc]: a nonlinear MPC's step may have {MAX_STAGE} states, inputs, barriers and kinks, and this has "
                f"{size}; reduce the model."
            )
        self.ocp, lane = ocp, RecordLayout()
        settings, _ = lane.new(f.SETTINGS), lane.adopt(ocp.constants)
        self.kinds = [StageCode(ocp, kind, lane, settings) for kind in (ocp.path, ocp.leaf)]
        self.of_stage = [self.kinds[stage.kind is ocp.leaf] for stage in ocp.stages]
        self.lane_size, self.paths = len(lane), sum(stage.kind is ocp.path for stage in ocp.stages)
        self.starts = f.HEADER + np.cumsum([0, *(kind.solution.numel() for kind in self.of_stage)])
        self.inputs = self.starts[: self.paths, None] + ocp.x.numel() + np.arange(ocp.model.u.numel())
        self._addresses: dict[tuple[int, int], list[int]] = {}

    @cached_property
    def width(self) -> int:
        """Of a vector. A long chain of elementary functions leaves the processor waiting, so it takes two at a time."""
        step = self.kinds[0].updates[f.ROLLOUT].function
        elementary = sum(step.instruction_id(k) in _ELEMENTARY for k in range(step.n_instructions()))
        return min(2 * vector_width(), 8) if elementary > 100 else vector_width()

    def addresses(self, lanes: int, width: int) -> list[int]:
        """Of each sweep, for each kind of stage."""
        if (lanes, width) not in self._addresses:
            self._addresses[lanes, width] = [
                update.address(lanes if sweep in f.SEQUENTIAL else width, width)
                for kind in self.kinds
                for sweep, update in enumerate(kind.updates)
            ]
        return self._addresses[lanes, width]

    def fields(self, pick: Callable[[StageCode], ca.SX]) -> Ints:
        """The stage and the field of the picked symbols of every stage, as two rows."""
        own = {kind: kind.record.places(pick(kind)) for kind in self.kinds}
        pairs = [(stage, field) for stage, kind in enumerate(self.of_stage) for field in own[kind]]
        return np.array(pairs, int).reshape(-1, 2).T

    @cached_property
    def loads(self) -> Ints:
        """How a stored solution becomes an iterate, as the rows (key, stage, field, source, shifted source).

        A field is taken from a step later if its key is below the plan's hinge. The keys ascend.
        """
        stages, n, entries = self.ocp.stages, self.ocp.x.numel(), list[tuple[int, ...]]()
        child = {stage.parent: k for k, stage in enumerate(stages)}
        places = {kind: (kind.record.places(kind.iterate), kind.record.places(kind.next)) for kind in self.kinds}
        for k, kind in enumerate(self.of_stage):
            after, (iterate, following) = child.get(k, k), places[kind]
            start, later, with_state = self.starts[k], self.starts[after], self._on_state(k)
            there = {row: index for index, row in self._on_state(after).items()}
            for j, field in enumerate(iterate):
                if j in with_state:
                    source = later + there[with_state[j]] if with_state[j] in there else start + j
                    entries.append((k - 1, k, field, start + j, source))
                else:
                    entries.append((k - (j < n), k, field, start + j, later + j))
            last = self.starts[child.get(after, after)]
            entries += [(k, k, field, later + j, last + j) for j, field in enumerate(following)]
        return np.array(sorted(entries)).T

    def _on_state(self, k: int) -> dict[int, tuple[int, int]]:
        """The multipliers that move with a stage's state, by their place in its iterate: the limit, and which row."""
        limits, first = self.ocp.stages[k].kind.limits.tolist(), self.of_stage[k].point.numel()
        rows = [(j, limit) for j, limit in enumerate(limits) if not self.ocp.virtual.limits[limit].has_input]
        return {first + j: (limit, j - limits.index(limit)) for j, limit in rows}
