"""States at which a plant can stay for ever. They are safe however thin the set around them is."""

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model
from feasym.solvers.viability.game import window_samples

_STARTS = 256
_NEWTON_STEPS = 12
_AT_REST = 1e-9


def safe_equilibria(model: Model) -> Floats:
    """Those that Newton's method finds from samples of the window, under the nominal disturbances; one a column."""
    n, scales, (low, high) = len(model.window), model.scales, model.searched_bounds.T[:, :, None]
    sizes = np.concatenate([scales.state, scales.input])
    drift = model.f - model.x if model.plant.kind == "discrete" else ca.SX(model.f)
    for state, held in model.plant.held.items():
        drift[state] = model.u[held] - model.x[state]
    drift /= ca.DM(scales.state)
    evaluate = model.kernel(ca.vertcat(drift, ca.vec(ca.jacobian(drift, ca.vertcat(model.x, model.u)))))
    x, u = window_samples(model)[:, :_STARTS], np.repeat(scales.input_origin[:, None], _STARTS, 1)
    with np.errstate(all="ignore"):
        typical = np.nanmedian(np.abs(evaluate(x, u)[:n]).max(0))
        for count in range(_NEWTON_STEPS):
            values = np.nan_to_num(evaluate(x, u), posinf=0.0, neginf=0.0)
            slopes = values[n:].reshape(len(sizes), n, _STARTS).T * sizes
            slopes[:, :, n:] *= count < _NEWTON_STEPS // 2  # an input on its bound would stall the last steps
            move = sizes[:, None] * np.clip(np.linalg.pinv(slopes) @ values[:n].T[:, :, None], -1, 1)[:, :, 0].T
            x, u = model.wrapped(x - move[:n]), np.clip(u - move[n:], low, high)
        resting = np.abs(evaluate(x, u)[:n]).max(0) <= _AT_REST * typical
        return x[:, resting & (model.excess(x, u) <= 0).all(0)]
