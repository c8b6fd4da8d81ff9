"""A parametric policy, and its runs from sampled starts with their derivatives by its weights."""

from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.constrained.task import Task
from feasym.solvers.core.arrays import Floats, Ints
from feasym.symbolic.algebra import exact
from feasym.symbolic.basis import Basis
from feasym.symbolic.errors import ModelError
from feasym.symbolic.saturation import SHAPES, Saturation, clip

MAX_WEIGHTS = 400
PENALTIES = ("exterior", "interior")
_ASTRAY = 1.5  # in scales from the middle of the window; a run that goes further is held there
_CLEARANCE = 2e-3  # by which training keeps inside, so that the starts between the samples are safe too


@dataclass(frozen=True, eq=False)
class Actor:
    """u = φ(θ features(x)), where φ is a saturation or, under a penalty on the inputs' bounds, the identity."""

    task: Task
    input_limit: str
    degree: int | None

    @cached_property
    def basis(self) -> Basis:
        task, plant = self.task, self.task.problem.plant
        given = task.problem.bases.actor if self.degree is None else self.degree
        if isinstance(given, tuple):
            return Basis(given)
        origin, z = task.regulator.x if task.regulator else task.model.window.mean(1), []
        for x, middle, half, period in zip(
            plant.x, origin, np.ptp(plant.window, axis=1) / 2, task.periods, strict=True
        ):
            e = (x - exact(middle)) / exact(half)
            z += [sp.sin(sp.pi * e), 1 - sp.cos(sp.pi * e)] if period else [e]
        names = sp.symbols(f"z:{len(z)}", cls=sp.Dummy)
        degree = given or (5 if len(z) <= 2 else 3 if len(z) <= 4 else 2)
        terms = Basis.monomials(names, degree, lowest=int(self._centred))
        return Basis(term.xreplace(dict(zip(names, z, strict=True))) for term in terms)

    @cached_property
    def _centred(self) -> bool:
        """Whether zero weights can give the setpoint's input."""
        regulator, (low, high) = self.task.regulator, self.task.model.bounds.T
        return regulator is not None and bool(((low < regulator.u) & (regulator.u < high)).all())

    @cached_property
    def rests(self) -> Floats:
        model, regulator = self.task.model, self.task.regulator
        if regulator and self._centred:
            return regulator.u
        return np.array([sum(ends) / 2 if np.isfinite(ends).all() else np.clip(0.0, *ends) for ends in model.bounds])

    def inputs(self, demands: list[sp.Expr]) -> list[sp.Expr]:
        """φ of each scaled demand. An input with one bound is clipped to it."""
        model, found = self.task.model, []
        for demand, ends, rest, scale in zip(demands, model.bounds, self.rests, model.scales.input, strict=True):
            low, high = (exact(end) if np.isfinite(end) else sp.S(end) for end in ends)
            if self.input_limit in SHAPES and np.isfinite(ends).all() and low < high:
                found.append(Saturation(self.input_limit, low, high, exact(rest))(exact(scale) * demand))
            else:
                free = exact(rest) + exact(scale) * demand
                found.append(free if self.input_limit in PENALTIES else clip(free, low, high))
        return found

    @cached_property
    def features(self) -> ca.SX:
        if len(self.basis) * len(self.rests) > MAX_WEIGHTS:
            raise ModelError(f"[bases] actor: it gives more than {MAX_WEIGHTS} weights; lower the degree.")
        return self.task.model.bound(self.task.model.lower(self.basis))

    def formula(self, weights: Floats) -> tuple[sp.Expr, ...]:
        rows = weights.reshape(len(self.rests), -1).tolist()
        return tuple(self.inputs([self.basis.combine(map(exact, row)) for row in rows]))

    def fit(self, law: ca.SX, states: Floats) -> Floats:
        """The weights whose demand is nearest to a law's."""
        model = self.task.model
        wanted = model.kernel((law - self.rests) / model.scales.input + 0 * model.x[0])(states)
        return np.asarray(np.linalg.lstsq(model.kernel(self.features)(states).T, wanted.T)[0].T.reshape(-1))


@dataclass(frozen=True, eq=False)
class TrainingRuns:
    """The mean cost, the virtual-time `rows` (step, start, row), and each run's highest real constraint.

    `parts` holds each step's Jacobians, as (step, start, entry).
    """

    cost: float
    rows: Floats
    peaks: Floats
    parts: Floats


@dataclass(frozen=True, eq=False)
class Derivatives:
    """The cost's gradient and Gauss-Newton Hessian, and the gradients of the rows that were asked for."""

    gradient: Floats
    hessian: Floats
    rows: Floats


class Rollouts:
    """A row is h(x') - (1 - rate) h(x), so a rate of 1 is the pointwise form. Penalised input bounds come last."""

    def __init__(self, actor: Actor, starts: Floats, horizon: int, rate: float) -> None:
        from feasym.codegen.lowering import lower
        from feasym.codegen.targets.native import column_kernel

        task, model = actor.task, actor.task.model
        x, m, scales = model.x, len(model.bounds), model.scales
        self.starts, self.horizon, self.discount, self.m = starts, horizon, task.discount, m
        theta, demand, names = ca.SX.sym("theta", actor.features.numel(), m), ca.SX.sym("v", m), sp.symbols(f"v:{m}")
        u = lower(actor.inputs(list(names)), dict(zip(names, demand.elements(), strict=True)))
        rows = task.limits_ahead + _CLEARANCE - ca.DM((1 - rate) * model.on_state) * (task.limits + _CLEARANCE)
        beyond = ca.vertcat(model.bounds[:, 0] - model.u, model.u - model.bounds[:, 1]) / np.tile(scales.input, 2)
        penalised = np.flatnonzero(np.isfinite(model.bounds.T).reshape(-1) & (actor.input_limit in PENALTIES))
        rows = ca.vertcat(rows, beyond[penalised.tolist(), :], -1.0)
        self.input_rows = np.arange(rows.numel()) >= len(model.limits)
        self.input_rows[-1] = False
        centre, room = model.window.mean(1), np.where(task.periods, 1e300, _ASTRAY * np.ptp(model.window, axis=1))
        after = ca.fmin(ca.fmax(task.after, centre - room), centre + room)
        z, last = ca.vertcat(x, model.u), ca.SX.sym("last")
        ending = task.quadratic(x) if task.regulator else task.model.bound(model.lower([task.problem.cost.terminal]))
        cost = last * ending + (1 - last) * task.stage
        peak = ca.mmax(ca.vertcat(task.limits_ahead, -1.0))
        outputs = ca.vertcat(after, cost, rows, z, peak)
        outputs, curvature = ca.substitute([outputs, ca.hessian(cost, z)[0]], [model.u], [u])
        wanted = ca.mtimes(theta.T, actor.features)
        direct = ca.jacobian(outputs[:-1], demand)
        through = ca.jacobian(outputs[:-1], x) + ca.mtimes(direct, ca.jacobian(wanted, x))
        self.n, self.count, self.size = x.numel(), rows.numel(), outputs.numel() - 1
        parts = ca.vertcat(outputs, ca.vec(ca.horzcat(through, direct).T), ca.vec(curvature), actor.features)
        graph = ca.cse(ca.densify(ca.substitute(parts, demand, wanted)))
        self._step = column_kernel(ca.Function("rollout", [x, ca.vec(theta), last], [graph]))

    def run(self, weights: Floats) -> TrainingRuns:
        x, steps = self.starts, []
        for step in range(self.horizon + 1):
            steps.append(self._step(x, weights, np.array([float(step == self.horizon)])))
            x = steps[-1][: self.n]
        parts = np.array(steps).transpose(0, 2, 1)
        cost = float(self.discount ** np.arange(len(parts)) @ parts[:, :, self.n].mean(1))
        rows = parts[:-1, :, self.n + 1 : self.n + 1 + self.count]
        return TrainingRuns(cost, rows, parts[:-1, :, self.size].max(0), parts)

    def derivatives(self, runs: TrainingRuns, asked: tuple[Ints, ...]) -> Derivatives:
        """Carry ∂x/∂θ along the runs. `asked` indexes rows, in order of their steps."""
        n, k, count = self.n, self.n + self.m, self.starts.shape[1]
        cuts = np.cumsum([self.size + 1, self.size * k, k * k])
        _, jacobians, curvatures, features = np.split(runs.parts, cuts, axis=2)
        width = features.shape[2]
        moved = np.zeros((count, k, self.m * width))  # the state and the demand, by the weights
        gradient, hessian, rows = np.zeros(self.m * width), np.zeros((self.m * width,) * 2), []
        for step in range(self.horizon + 1):
            for j in range(self.m):
                moved[:, n + j, j * width : (j + 1) * width] = features[step]
            found = jacobians[step].reshape(count, self.size, k) @ moved
            z, weight = found[:, -k:], self.discount**step / count
            gradient += weight * found[:, n].sum(0)
            bent = curvatures[step].reshape(count, k, k) @ z
            hessian += weight * z.reshape(count * k, -1).T @ bent.reshape(count * k, -1)
            now = asked[0] == step
            rows.append(found[asked[1][now], n + 1 + asked[2][now]])
            moved[:, :n] = np.clip(found[:, :n], -1e6, 1e6)
        return Derivatives(gradient, hessian, np.vstack(rows))
