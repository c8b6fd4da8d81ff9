"""A linear plant with polyhedral constraints, as matrices on the scaled [x, u, 1]."""

from dataclasses import dataclass, replace
from functools import lru_cache

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model
from feasym.solvers.core.polyhedra import box, project, values
from feasym.symbolic.errors import ModelError


@dataclass(frozen=True, eq=False)
class AffineSystem:
    """The next state is `dynamics` @ [x, u, 1] + `spread` @ s, for any s in the unit box.

    The `limits`, rows on [x, u, 1], hold the inputs' bounds and the constraints at their worst disturbance.
    """

    dynamics: Floats
    spread: Floats
    limits: Floats

    @property
    def n(self) -> int:
        return len(self.dynamics)

    def after(self, rows: Floats) -> Floats:
        """Rows on the next [x, 1] as rows on [x, u, 1], at the worst disturbance."""
        pulled = rows[:, :-1] @ self.dynamics
        pulled[:, -1] += rows[:, -1] + np.abs(rows[:, :-1] @ self.spread).sum(1)
        return pulled

    def before(self, rows: Floats) -> Floats:
        """The rows of {x : some u meets the limits and takes x into `rows`}."""
        return project(np.vstack([self.after(rows), self.limits]), self.n)

    def closed(self, law: Floats) -> AffineSystem:
        """The system with no input, under u = `law` @ [x, 1]."""
        unit = np.eye(self.n + 1)
        lift = np.vstack([unit[:-1], law, unit[-1:]])
        return replace(self, dynamics=self.dynamics @ lift, limits=self.limits @ lift)


def is_polyhedral(model: Model) -> bool:
    plant = model.plant
    sampled = plant.dt is not None and not any(state.periodic for state in plant.states)
    return sampled and plant.is_linear and plant.degree(*(limit.h for limit in model.limits)) <= 1


def require_polyhedral(model: Model, job: str) -> None:
    if not is_polyhedral(model) or model.plant.uses_time(*(limit.h for limit in model.limits)):
        raise ModelError(
            f"{job} needs linear dynamics and constraints, a step and no periodic state; "
            "for this model, use a map or the largest EFR on a grid."
        )


def unit_rows(rows: Floats) -> Floats:
    sizes = np.linalg.norm(rows[:, :-1], axis=1, keepdims=True)
    return rows / np.where(sizes > 0, sizes, 1.0)


def input_limits(model: Model) -> Floats:
    scales = model.scales
    rows = box(*((model.bounds.T - scales.input_origin) / scales.input))
    return np.hstack([np.zeros((len(rows), len(scales.state))), rows])


@lru_cache(maxsize=16)
def affine_system(model: Model, robust: bool = True) -> AffineSystem:
    """Unless it is `robust`, the disturbances keep their nominal values."""
    scales, ranges = model.scales, model.plant.ranges(model.plant.disturbances)

    def centred(rows: ca.SX) -> tuple[Floats, Floats]:
        matrix = model.affine(rows)
        if not (robust and len(ranges)):
            return matrix, np.zeros((len(matrix), 0))
        (slope,) = model.at(scales.state_origin, scales.input_origin, ca.jacobian(rows, model.w))
        matrix[:, -1] += slope @ (ranges.mean(1) - model.nominal)
        return matrix, slope * np.ptp(ranges, axis=1) / 2

    dynamics, spread = centred((model.next_state - ca.DM(scales.state_origin)) / ca.DM(scales.state))
    limits = input_limits(model)
    if model.limits:
        rows, sway = centred(model.h)
        rows[:, -1] += np.abs(sway).sum(1)
        limits = np.vstack([unit_rows(rows), limits])
    return AffineSystem(dynamics, spread, limits)


def worst_row(model: Model, states: Floats) -> Floats:
    """`worst_limit` from the matrices, which spares generating code for the constraints."""
    rows = affine_system(model).limits[: len(model.limits)][model.on_state]
    rows, sizes = rows[:, [*range(len(states)), -1]], np.abs(rows[:, :-1]).sum(1, keepdims=True)
    return np.asarray(values(rows / np.where(sizes > 0, sizes, 1.0), scaled(model, states)).max(0, initial=-np.inf))


def scaled_view(model: Model, states: Floats | None = None) -> Floats:
    """The rows of a box around the window and these states, half as wide again on each side."""
    corners = model.window if states is None else np.hstack([model.window, states])
    low, high = (np.array([corners.min(1), corners.max(1)]) - model.scales.state_origin) / model.scales.state
    return box(low - (high - low) / 2, high + (high - low) / 2)


def scaled(model: Model, states: Floats) -> Floats:
    return (states - model.scales.state_origin[:, None]) / model.scales.state[:, None]
