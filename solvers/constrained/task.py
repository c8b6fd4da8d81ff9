"""What every method minimises: the stage cost, its discount, and the LQR about the setpoint if there is one."""

from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.riccati import optimal_gain
from feasym.solvers.core.setpoint import complete
from feasym.symbolic.errors import ModelError
from feasym.symbolic.hjb import InputCost
from feasym.symbolic.problem import Problem

_LEVEL = 1e-7


@dataclass(frozen=True, eq=False)
class SetpointRegulator:
    """With e = x - `x`, the law `u` - K e has the value e'P e near the setpoint, where the stage costs `rest`.

    Its slowest mode shrinks by the factor `decay` each step.
    """

    x: Floats
    u: Floats
    K: Floats
    P: Floats
    rest: float
    decay: float


@dataclass(frozen=True, eq=False)
class Task:
    problem: Problem
    discount: float

    @cached_property
    def model(self) -> Model:
        return lowered(self.problem)

    @cached_property
    def stage(self) -> ca.SX:
        """With [cost] saturation, an input costs the integral of the saturation's inverse."""
        cost = self.problem.cost
        stage = InputCost.of(self.problem).stage(self.problem.plant.u) if cost.saturation else cost.stage
        return self.model.bound(self.model.lower([stage]))

    @cached_property
    def after(self) -> ca.SX:
        return self.model.bound(self.model.next_state)

    @cached_property
    def limits(self) -> ca.SX:
        """The scaled constraints h(x, u)."""
        model = self.model
        return self.model.bound(model.h / ca.DM(model.limit_scales)) if model.limits else ca.SX(0, 1)

    @cached_property
    def limits_ahead(self) -> ca.SX:
        """What an input answers for: the constraints on the next state, and those that it appears in."""
        then = ca.substitute(self.limits, self.model.x, self.after)
        rows = ((then if alone else self.limits)[i] for i, alone in enumerate(self.model.on_state))
        return ca.vertcat(ca.SX(0, 1), *rows)

    @cached_property
    def input_scale(self) -> Floats:
        """Half of each input's range, or less if less moves a state across half its window in a step."""
        model, scales = self.model, self.model.scales
        (B,) = model.at(scales.centre, scales.input_origin, ca.jacobian(self.after, model.u))
        effect = (np.abs(np.nan_to_num(B, posinf=0.0, neginf=0.0)) / scales.state[:, None]).max(0)
        return np.asarray(scales.input / np.maximum(effect * scales.input, 1.0))

    @cached_property
    def effort(self) -> float:
        """How much more a step costs with one hard input than with the cheapest, in the middle of the window."""
        model = self.model
        moves = np.hstack([np.diag(share * self.input_scale) for share in (-2, 0, 2)])
        inputs = np.clip(model.scales.input_origin[:, None] + moves, model.bounds[:, :1], model.bounds[:, 1:])
        costs = model.kernel(self.stage)(np.tile(model.scales.centre[:, None], moves.shape[1]), inputs)
        return float(np.nan_to_num(np.ptp(costs), posinf=0.0))

    @cached_property
    def periods(self) -> Floats:
        return np.asarray(np.ptp(self.model.window, axis=1) * [state.periodic for state in self.problem.plant.states])

    def quadratic(self, x: ca.SX) -> ca.SX:
        """The LQR's value, where that is a continuous function of the state; else 0."""
        if self.regulator is None or self.periods.any():
            return ca.SX(0.0)
        return ca.bilin(ca.DM(self.regulator.P), x - self.regulator.x, x - self.regulator.x)

    @cached_property
    def regulator(self) -> SetpointRegulator | None:
        """None unless the cost is least at the setpoint, the constraints allow it, and an LQR holds it."""
        model, n = self.model, len(self.model.window)
        try:
            goal = complete(model)
        except ModelError:
            if self.problem.setpoint:
                raise
            return None
        z = ca.vertcat(model.x, model.u)
        graphs = (self.stage, *ca.hessian(self.stage, z), ca.jacobian(self.after, z), self.limits)
        rest, H, slope, moves, h = model.at(goal.x, goal.u, *graphs)
        sizes = np.append(model.scales.state, model.scales.input)
        if not np.abs(slope[:, 0] * sizes).max() <= _LEVEL * np.abs(H * sizes * sizes[:, None]).max() or (h > 0).any():
            return None
        A, B = np.split(np.sqrt(self.discount) * moves, [n], axis=1)
        if (gain := optimal_gain(A, B, H / 2, sizes[:n], discrete=True)) is None:
            return None
        return SetpointRegulator(goal.x, goal.u, gain.K, gain.P, rest.item(), float(np.abs(gain.poles).max()))

    @cached_property
    def plain_law(self) -> ca.SX:
        """The LQR's law, with no regard for any limit; without one, the input nearest zero."""
        if (regulator := self.regulator) is None:
            return ca.SX(ca.DM(self.model.scales.input_origin))
        return regulator.u - ca.mtimes(ca.DM(regulator.K), self.model.wrap(self.model.x, regulator.x) - regulator.x)
