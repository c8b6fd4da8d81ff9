"""The largest level set in which V is positive and falls along a closed loop."""

from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats, Mask, describe
from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.search import Boxes, Verdict, branch_and_bound
from feasym.solvers.proofs.squares import highest_level
from feasym.solvers.proofs.system import IntervalModel
from feasym.symbolic.algebra import exact, nodes, substitute
from feasym.symbolic.errors import ModelError, SolverError

_RESIDUAL_SLACK = 1.25
_SHRINKS = 6


def rational(value: sp.Expr) -> sp.Expr:
    """With each float as the decimal that a file would keep."""
    return substitute(value, {node: exact(float(node)) for node in nodes([value]) if node.is_Float})


class LevelSearch:
    """It works in coordinates z in which V's quadratic part is round, and in which the window fits |z| < 1."""

    def __init__(self, system: IntervalModel, value: sp.Expr, policy: Any, centre: Floats) -> None:
        plant, value = system.plant, rational(value)
        if not claims.is_smooth(value):
            raise ModelError("the Lyapunov function must be smooth; write it without abs, min, max or cases.")
        self.system, self.centre, self.policy = system, centre, tuple(map(rational, policy))
        self.value = value - substitute(value, dict(zip(plant.x, map(exact, centre), strict=True)))
        self.v = system.of_states([self.value])
        self.gradient = system.of_states([sp.diff(self.value, x) for x in plant.x])
        self.law = system.of_states(claims.within_bounds(plant, self.policy))
        self.blurred = not claims.rests_exactly(system.problem, self.value, self.policy, centre)
        self.z = ca.SX.sym("z", len(centre))

    def run(self, window: Floats, budget: int) -> tuple[claims.LevelCertificate, Floats | None]:
        """The certificate, and the lowest state that was seen to fail. With no level above 0, the window shrinks."""
        if not ((window[:, 0] < self.centre) & (self.centre < window[:, 1])).all():
            raise ModelError("[setpoint]: it is not inside the window; widen the states' ranges.")
        for _ in range(_SHRINKS):
            self._fit(window)
            system, core, none = self.system, self._core(), np.empty(0, np.int64)
            level, cells, witness = self._level(core, budget) if core else (0.0, none, None)
            rest = self.centre, self.frame, window, level, core, cells, np.inf, none
            found = claims.LevelCertificate(system.problem, system.sampling, self.value, self.policy, *rest)
            if witness is None and not self.blurred:  # the boxes ran out, as they do with more than a few states
                found = highest_level(found, lambda z: self._where.plain(z, z)[0][0]) or found
            if found.level > 0:
                return found, witness
            if not core:
                raise SolverError(
                    "V is not shown to fall near the setpoint; the linearised loop must make it fall strictly."
                )
            window = self.centre[:, None] + (window - self.centre[:, None]) * (0.25 if witness is None else 0.7)
        where = "within the budget" if witness is None else f"as it fails at {describe(self.system.plant.x, witness)}"
        raise SolverError(f"No level set was proven, {where}; try another function, a smaller window or more budget.")

    def with_residual(self, found: claims.LevelCertificate, budget: int) -> claims.LevelCertificate:
        """Bound |change of V + stage cost| on the set, to near the most that is seen there."""
        system, x = self.system, self.state
        stage = system.function([claims.stage_cost(system.problem)])(x, self.law(x), system.w)
        residual, seen, proven = system.bounds(self.z, [self.change + stage]), 1e-6 * found.level, 0.0

        def judge(boxes: Boxes) -> Verdict:
            nonlocal seen, proven
            size, near = np.zeros(len(boxes)), ~self._outside(boxes.low, boxes.high, found.level)[0]
            size[near] = np.abs(residual(boxes.low[:, near], boxes.high[:, near])).max((0, 1))
            middle = boxes.middle[:, size > _RESIDUAL_SLACK * seen]
            middle = middle[:, ~self._outside(middle, middle, found.level)[0]]
            sampled = np.abs(residual.plain(middle, middle)[0])
            seen = sampled[np.isfinite(sampled)].max(initial=seen)
            settled = size <= _RESIDUAL_SLACK * seen
            proven = size[settled].max(initial=proven)
            return Verdict(settled, rank=-size)

        outcome = branch_and_bound(judge, self._root, budget)
        left = outcome.undecided
        most = 1.01 * float(np.abs(residual(left.low, left.high)).max(initial=max(proven, seen)))
        cells = np.concatenate([outcome.settled.path, left.path])
        return replace(found, residual=most, residual_cells=cells) if np.isfinite(most) else found

    def _fit(self, window: Floats) -> None:
        system, spans = self.system, np.ptp(window, axis=1)
        hessian = ca.Function("hessian", [system.x], [ca.jacobian(self.gradient(system.x), system.x)])
        sizes, axes = np.linalg.eigh(np.nan_to_num(hessian(self.centre).full()) * np.outer(spans, spans))
        if not sizes[0] > 1e-12 * sizes[-1] > 0:
            raise SolverError("V's quadratic part at the setpoint is not positive definite; give another function.")
        frame = spans[:, None] * axes / np.sqrt(sizes)
        reach = np.abs(np.linalg.inv(frame)) @ np.abs(window - self.centre[:, None]).max(1)
        self.frame = 1.01 * reach.max() * frame
        self.state = x = ca.DM(self.centre) + ca.mtimes(ca.DM(self.frame), self.z)
        self.moved = system.moved(x, self.law(x))
        self.change = ca.dot(self.gradient(x), self.moved) if system.continuous else self.v(self.moved) - self.v(x)
        walls = [ca.vertcat(window[:, 0] - at, at - window[:, 1]) for at in (x, self.moved)[: 2 - system.continuous]]
        self._where = system.bounds(self.z, [self.v(x), walls[0]])
        self._conditions = system.bounds(self.z, [self.change, -self.v(x), *walls, system.rows(x, self.law(x))])
        self._root = Boxes.roots(np.tile([-1.0, 1.0], (len(window), 1)))

    def _outside(self, low: Floats, high: Floats, level: float) -> tuple[Mask, Floats]:
        """Which boxes lie outside the set, and a lower bound of V on each."""
        least = self._where(low, high)[0]
        return (least[0] > level * (1 + 1e-6)) | (least[1:] > 0).any(0), least[0]

    def _level(self, core: float, budget: int) -> tuple[float, claims.Ints, Floats | None]:
        level, witness = np.inf, None

        def judge(boxes: Boxes) -> Verdict:
            nonlocal level, witness
            settled, least = self._outside(boxes.low, boxes.high, level)
            near = boxes[~settled]
            rows = self._conditions(near.low, near.high)[1]
            rows[:2, (np.maximum(-near.low, near.high) <= core).all(0)] = -1.0
            settled[~settled] = holds = (rows < 0).all(0)
            middle = near.middle[:, ~holds]
            rows = self._conditions.plain(middle, middle)[1]
            values = -rows[1]
            rows[:2, (np.abs(middle) <= core).all(0)] = -1.0
            # V may do anything beyond the window, so a state out there only counts if V is positive.
            beyond = (rows[2 : 2 + 2 * len(middle)] >= 0).any(0)
            failing = (rows >= 0).any(0) & np.isfinite(values)
            failing &= ~beyond | ((values > 0) & (near.depth[~holds] >= 6 * len(middle)))
            if failing.any() and claims.GAP * values[lowest := np.where(failing, values, np.inf).argmin()] < level:
                level, witness = claims.GAP * values[lowest], self.centre + self.frame @ middle[:, lowest]
            return Verdict(settled, ~settled if level <= 0 else None, least)

        outcome = branch_and_bound(judge, self._root, budget)
        left = outcome.undecided
        outside, least = self._outside(left.low, left.high, level)
        if not outside.all():
            level, witness = min(level, least[~outside].min() * (1 - 1e-5)), None
        return float(level), np.concatenate([outcome.settled.path, left.path]), witness

    def _core(self) -> float:
        """The largest box about the setpoint on which bounds on Jacobians make V and its fall definite forms, or 0."""
        system, n = self.system, len(self.centre)
        after = [] if system.continuous else [self.gradient(self.moved), self.v(self.moved)]
        bounds = system.bounds(self.z, [self.gradient(self.state), self.moved, *after])
        start = np.where(self.blurred, np.abs(bounds.plain(*np.zeros((2, n, 1)))).max((0, 2)), 0.0)
        if after:
            start[n : 2 * n] = 0.0
        sides = 0.5 ** np.arange(1, claims.DEEPEST // n + 1)
        for side, (low, high) in zip(
            sides, bounds.jacobians(*np.outer([-1, 1], sides)[:, None].repeat(n, 1)), strict=True
        ):
            if not (np.isfinite(high).all() and np.isfinite(start).all()):
                continue
            middle, radius = (low + high) / 2, (high - low) / 2 + 2 * start[:, None] / claims.BLUR
            hessian, jacobian, later = (np.array([middle[k : k + n], radius[k : k + n]]) for k in (0, n, 2 * n))
            value = _product(np.array([self.frame, 0 * self.frame]), hessian)
            sign = np.array([-1.0, 1.0])[:, None, None]
            fall = value + sign * _product(jacobian, later) if after else sign * _product(hessian, jacobian)
            if _definite(value, 0.0) and _definite(fall, 2 * start[-1] / claims.BLUR**2 if after else 0.0):
                return float(side)
        return 0.0


def _product(a: Floats, b: Floats) -> Floats:
    """a'b for matrices given as (midpoint, radius), with room for the rounding."""
    sizes = np.abs(a[0]).T, np.abs(b[0])
    radius = a[1].T @ (sizes[1] + b[1]) + sizes[0] @ b[1] + 1e-13 * sizes[0] @ sizes[1]
    return np.array([a[0].T @ b[0], radius])


def _definite(matrix: Floats, floor: float) -> bool:
    """The factor on the radii covers the eigenvalue's rounding, and the checker's other bounds."""
    middle, radius = (matrix + matrix.transpose(0, 2, 1)) / 2
    return bool(np.linalg.eigvalsh(middle)[0] > 2 * radius.sum(1).max() + floor)
