"""RK4 steps that are checked where they are taken, against steps of half the length, and refined where they fail."""

from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import LONGEST_STEP, Model
from feasym.solvers.core.substeps import ACCURACY
from feasym.symbolic.sampling import rk4

Rate = Callable[[Any, Any, Any], Any]
"""dx/dt from the time, the state and the substep's length."""

Attempt = Callable[[Floats, Floats, Floats, Any, Any], Floats]
"""From (x, u, w, t, h), the state after a substep of length h and, as a last row, its error in tolerances."""

TRUSTED = 10.0  # tolerances in a whole step. The substeps were chosen to give one, at samples of the window.
_MOST_ATTEMPTS = 2000


def _doubled(rate: Rate, t: Any, x: Any, h: Any, sizes: Any) -> tuple[Any, Any]:
    """One substep, and how far each state is from where two half as long lead, in tolerances."""

    def once(start: Any, state: Any, length: Any) -> Any:
        return rk4(lambda time, at: rate(time, at, length), start, state, length)

    after = once(t, x, h)
    return after, (after - once(t + h / 2, once(t, x, h / 2), h / 2)) / (ACCURACY * sizes)


def checked_substeps(model: Model, rate: Rate, h: Any, count: int) -> tuple[ca.SX, ca.SX]:
    """The graph of `count` substeps, and of their error. Far from the window, the error is relative."""
    x, error = model.x, ca.SX(0.0)
    sizes = ca.fmax(np.ptp(model.window, axis=1) / 2, ca.fabs(x - model.window.mean(1)))
    for index in range(count):
        x, errors = _doubled(rate, model.t + index * h, x, h, sizes)
        error += ca.norm_1(errors)
    return x, error


class Integrator:
    """`whole` takes a step in one call. Without it, a step is `count` attempts."""

    def __init__(self, attempt: Attempt, dt: float, count: int, whole: Callable[..., Floats] | None = None) -> None:
        self.attempt, self.dt, self.count, self.whole = attempt, dt, count, whole

    @classmethod
    def of_graph(cls, model: Model, rate: Rate, count: int) -> Integrator:
        h = ca.SX.sym("h")
        substep = ca.cse(ca.vertcat(*checked_substeps(model, rate, h, 1)))
        kernels: list[Any] = []  # most plants never need it, so it is compiled late

        def attempt(x: Floats, u: Floats, w: Floats, t: Any, length: Any) -> Floats:
            kernels[:] = kernels or [model.kernel(substep, compiled=True, below=h)]
            return kernels[0](np.vstack([x, np.broadcast_to(length, x.shape[1])]), u, w, t)

        if count * ca.n_nodes(substep) > LONGEST_STEP:
            return cls(attempt, model.dt, count)
        whole = ca.cse(ca.vertcat(*checked_substeps(model, rate, model.dt / count, count)))
        return cls(attempt, model.dt, count, model.kernel(whole, compiled=True))

    @classmethod
    def of_function(cls, model: Model, rate: Callable[[Floats, Floats, Any], Floats]) -> Integrator:
        """For a `rate` of (x, w, h) that is Python code."""
        centre, half = model.window.mean(1)[:, None], np.diff(model.window) / 2

        def attempt(x: Floats, _: Floats, w: Floats, t: Any, length: Any) -> Floats:
            sizes = np.maximum(half, np.abs(x - centre))
            with np.errstate(all="ignore"):
                after, errors = _doubled(lambda _, at, h: rate(at, w, h), t, x, length, sizes)
                return np.vstack([after, np.abs(errors).sum(0)])

        return cls(attempt, model.dt, 1)

    def __call__(self, x: Floats, u: Floats, w: Floats, t: Any) -> tuple[Floats, Mask | bool]:
        """The next states, and where they are finite but cannot be believed."""
        found = self.unrefined(x, u, w, t)
        if (trusted := found[-1] <= TRUSTED).all():
            return found[:-1], False
        again = np.flatnonzero(~trusted & np.isfinite(x).all(0) & np.isfinite(u).all(0))
        after, inaccurate = found[:-1], np.zeros(len(trusted), bool)
        finer, done = self._refined(x[:, again], u[:, again], _columns(w, again), t[again] if np.ndim(t) else t)
        after[:, again[done]] = finer[:, done]
        inaccurate[again[~done]] = True
        return after, inaccurate & np.isfinite(after).all(0)

    def unrefined(self, x: Floats, u: Floats, w: Floats, t: Any) -> Floats:
        """The next states by the usual substeps, with their error as a last row."""
        if self.whole:
            return self.whole(x, u, w, t)
        h, error = self.dt / self.count, 0.0
        for index in range(self.count):
            found = self.attempt(x, u, w, t + index * h, h)
            x, error = found[:-1], error + found[-1]
        found[-1] = error
        return found

    def _refined(self, x: Floats, u: Floats, w: Floats, t: Any) -> tuple[Floats, Mask]:
        """Each run takes substeps of its own length, which shrink at a jump or a fast mode and then grow again."""
        count = x.shape[1]
        left, h, going = np.full(count, self.dt), np.full(count, self.dt / self.count / 2), np.arange(count)
        for _ in range(_MOST_ATTEMPTS if count else 0):
            length, now = np.minimum(h[going], left[going]), (t + self.dt - left)[going]
            found = self.attempt(x[:, going], u[:, going], _columns(w, going), now, length)
            error = np.nan_to_num(found[-1], nan=np.inf)
            x[:, going[error <= 1]] = found[:-1, error <= 1]
            left[going] -= length * (error <= 1)
            h[going] = length * np.clip(0.8 * (error + 1e-9) ** -0.2, 0.2, 4.0)
            if not len(going := going[(left[going] > 0) & (h[going] > 1e-14 * self.dt)]):
                break
        return x, left <= 0


def _columns(array: Floats, which: Any) -> Floats:
    return array.take(which, 1) if array.ndim == 2 else array
