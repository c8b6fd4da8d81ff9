"""Pieces of the state space on which the closed loop is affine, so that its modes bound all later steps."""

from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from feasym.codegen.structure import branch, is_affine, may_be_piecewise_affine
from feasym.codegen.targets.numpy import column_kernel
from feasym.solvers.control.controller import Entered
from feasym.solvers.core.arrays import Floats, Ints, Mask, fixed_uniform
from feasym.solvers.core.model import Kernel
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.clearance import Clearance
from feasym.solvers.loop.invariant.conditions import Conditions
from feasym.solvers.loop.invariant.modes import Forecast
from feasym.solvers.loop.runs import OpenRuns

_ENTRIES = 65_536
_SECTORS = 128
_NAME = "a piece in which the loop is affine, and whose modes and drift never bring it to a constraint or out of it"


@dataclass(frozen=True)
class _Piece:
    """The forecast of its own edges and of the flat constraints; and that of the affine parts of the curved ones."""

    flat: Forecast
    parts: Forecast | None


class AffinePieces:
    """A linear MPC names its pieces. Those of an explicit law are the patterns of signs of its switching functions."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions, self.loop, self.model = conditions, conditions.loop, conditions.model
        loop, self._pieces = self.loop, dict[int, _Piece | None]()
        self.scales = (loop.controller.model if loop.law is None else self.model).scales
        if not loop.autonomous:
            self.apply = False
        elif loop.law is None:
            self.apply = (
                loop.held
                and self.model.plant.is_linear
                and loop.controller.pieces(loop.controller.start(0)) is not None
            )
        else:
            self.apply = may_be_piecewise_affine(self._explicit)

    def entered(self, runs: OpenRuns, thorough: bool) -> Entered:
        """It also moves runs on over the steps that are sure to be safe."""
        endless = np.zeros(len(runs.index), bool)
        keys = self.loop.controller.pieces(runs.memory) if self.loop.law is None else self._patterns(runs)
        assert keys is not None
        staying = np.flatnonzero(keys >= 0)
        staying = staying[np.argsort(keys[staying], kind="stable")]
        for group in np.split(staying, np.flatnonzero(np.diff(keys[staying])) + 1) if len(staying) else ():
            if (key := int(keys[group[0]])) not in self._pieces:
                self._pieces[key] = self._built(key, runs.x[:, group[:1]], runs.inputs[:, group[:1]])
            if (piece := self._pieces[key]) is not None:
                if self.loop.law is not None:
                    group = group[self.loop.is_plain(runs.x[:, group], runs.inputs[:, group])]
                block = max(256, _ENTRIES // (1 + len(piece.flat.level)))
                for start in range(0, len(group), block):
                    part = group[start : start + block]
                    with np.errstate(over="ignore", invalid="ignore"):
                        endless[part] = self._forecast(piece, runs, part, thorough)
        return Entered(endless, True, lambda _: _NAME)

    def _forecast(self, piece: _Piece, runs: OpenRuns, columns: Ints, thorough: bool) -> Mask:
        origin, scale = self.scales.state_origin[:, None], self.scales.state[:, None]
        xi = np.vstack([(runs.x.take(columns, 1) - origin) / scale, np.ones(len(columns))])
        steps = piece.flat.safe_steps(xi)
        endless = np.isinf(steps)
        if piece.parts is not None:
            waiting, endless = endless, np.zeros_like(endless)
            for sectors in (1, _SECTORS)[: 1 + thorough]:
                if waiting.any():
                    most, least = np.split(piece.parts.highest(xi[:, waiting], sectors), 2)
                    rows = self._curved.of_parts(-least.reshape(len(least), -1), most.reshape(len(most), -1))
                    endless[waiting] = (rows <= TOLERANCE).reshape(-1, int(waiting.sum())).all(0)
                    waiting = waiting & ~endless
        elif (leaps := ~endless & (steps > 1)).any():
            runs.x[:, columns[leaps]] = origin + scale * piece.flat.advance(xi[:, leaps], steps[leaps])[:-1]
            runs.leapt[columns[leaps]] += steps[leaps].astype(np.int64)
        return endless

    def _built(self, key: int, state: Floats, held: Floats) -> _Piece | None:
        model, scales, n = self.model, self.scales, len(state)
        unit = np.eye(n + 1)
        if self.loop.law is None:
            law = self.loop.controller.piece(key)
            assert law is not None
            lift, inputs = np.vstack([unit[:-1], law.gain, unit[-1:]]), scales.input[:, None] * law.gain
            inputs[:, -1] += scales.input_origin
            step, edges = self._dynamics @ lift, law.rows
            if not np.array_equal(model.bounds, self.loop.controller.model.bounds):  # the true plant may cut the input
                beyond = [
                    side * (inputs - ends[:, None] * unit[-1])
                    for side, ends in zip((-1, 1), np.nan_to_num(model.bounds.T), strict=True)
                ]
                edges = np.vstack(
                    [edges, *(np.clip(rows / scales.input[:, None], -1e30, 1e30) - 1e-12 * unit[-1] for rows in beyond)]
                )
        else:
            above = self._switching(state)[:, 0] > 0
            graphs = branch(self._explicit, above.tolist())
            if not (all(map(is_affine, graphs)) and self.loop.resolves_modes(state, held)[0]):
                return None
            outputs, switching = (model.affine(graph(model.x))[:, [*range(n), -1]] for graph in graphs)
            step, inputs = outputs[:n], outputs[n:]
            # A jump may lie on an edge, so a run must keep strictly off it.
            edges = (switching * np.where(above, -1.0, 1.0)[:, None])[switching[:, :-1].any(1)]
            edges = edges / np.abs(edges[:, :-1]).sum(1, keepdims=True) + scales.noise * unit[-1]
        states = np.column_stack([np.diag(scales.state), scales.state_origin])
        seams = [
            side * (states[i] - end * unit[-1]) / scales.state[i]
            for i in model.periodic
            for side, end in zip((-1, 1), model.window[i], strict=True)
        ]
        z = np.vstack([states, inputs, np.outer(self.conditions.disturbances[0], unit[-1])])
        flat, parts = (rows.matrix @ z + rows.offset * unit[-1] for rows in (self._flat, self._curved))
        loop, rows = np.vstack([step, unit[-1]]), np.vstack([edges, *seams, flat - TOLERANCE * unit[-1]])
        try:
            return _Piece(
                Forecast(loop, rows, scales.noise),
                Forecast(loop, np.vstack([parts, -parts]), scales.noise) if len(parts) else None,
            )
        except np.linalg.LinAlgError:
            return None

    def _patterns(self, runs: OpenRuns) -> Ints:
        """A number for each run's piece, or -1 if it was in another a step ago."""
        now, before = ((self._weights @ (self._switching(x) > 0)).astype(np.int64) for x in (runs.x, runs.before))
        return np.where(now == before, now, -1)

    def _scaled(self, state: ca.SX) -> ca.SX:
        return (state - ca.DM(self.scales.state_origin)) / ca.DM(self.scales.state)

    @cached_property
    def _explicit(self) -> ca.Function:
        """The scaled next state, and the input."""
        loop, model = self.loop, self.model
        after = ca.substitute(loop.closed(loop.next_state), model.w, ca.SX(ca.DM(loop.disturbance)))
        return ca.Function("loop", [model.x], [ca.cse(ca.densify(ca.vertcat(self._scaled(after), loop.law)))])

    @cached_property
    def _switching(self) -> Kernel:
        return column_kernel(branch(self._explicit)[1])

    @cached_property
    def _weights(self) -> Floats:
        return np.floor(2**40 * fixed_uniform(1, len(self._switching(self.model.window[:, :1])))[0])

    @cached_property
    def _dynamics(self) -> Floats:
        model = self.model
        return model.affine(self._scaled(model.bound(model.next_state, self.loop.disturbance)), self.scales)

    @cached_property
    def _is_flat(self) -> Mask:
        z = self.conditions.z
        return np.array([is_affine(ca.Function("row", [z], [row])) for row in self.conditions.rows.elements()], bool)

    @cached_property
    def _flat(self) -> Clearance:
        return self.conditions.clearance(self._is_flat)

    @cached_property
    def _curved(self) -> Clearance:
        return self.conditions.clearance(~self._is_flat)
