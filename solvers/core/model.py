"""A problem lowered once: the step map, cost and constraints that every solver shares."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from importlib import import_module
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.codegen.lowering import lower
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.substeps import accurate_substeps, require_stable
from feasym.solvers.core.tolerance import Scales
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError
from feasym.symbolic.model_file import dumps, loads
from feasym.symbolic.problem import Problem
from feasym.symbolic.rows import Limit, limits
from feasym.symbolic.sampling import advance, hold_matrix
from feasym.symbolic.sliding import sticking

Kernel = Callable[..., Floats]
LONGEST_STEP = 4000  # instructions; a longer step is quicker to compile as one substep


@lru_cache(maxsize=16)
def lowered(problem: Problem) -> Model:
    return Model(problem)


def _lowered_text(text: str) -> Model:
    return lowered(loads(text))


class Model:
    """CasADi symbols for states `x`, inputs `u`, disturbances `w`, parameters `p` and time `t`, and graphs in them."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.plant = plant = problem.plant
        self.x, self.u, self.w, self.p = (ca.SX.sym(name, len(getattr(plant, name))) for name in "xuwp")
        self.t = ca.SX.sym("t")
        self.values = np.array([float(value) for value in plant.values.values()])
        self.nominal, self.window, self.bounds = plant.nominal, plant.window, plant.bounds
        self.idle = np.clip(0.0, *self.bounds.T)  # the allowed input nearest zero
        self.limits = limits(plant, problem.constraints)
        self.on_state = np.array([not limit.has_input for limit in self.limits], bool)
        self.periodic = [index for index, state in enumerate(plant.states) if state.periodic]
        self._lowered: dict[tuple[sp.Basic, ...], ca.SX] = {}
        symbols = [*plant.x, *plant.u, *plant.w, *plant.p]
        self._bindings = dict(zip(symbols, ca.vertcat(self.x, self.u, self.w, self.p).elements(), strict=True))
        if plant.time is not None:
            self._bindings[plant.time] = self.t

    def __reduce__(self) -> tuple[Any, ...]:
        """It goes to another process as the text of its model file."""
        return _lowered_text, (dumps(self.problem),)

    def lower(self, expressions: Iterable[sp.Basic]) -> ca.SX:
        key = tuple(expressions)
        if key not in self._lowered:
            self._lowered[key] = lower(map(self.plant.expand, key), self._bindings)
        return ca.SX(self._lowered[key])

    def lower_with(self, expressions: Iterable[sp.Basic], more: Mapping[sp.Symbol, ca.SX]) -> ca.SX:
        """Expressions that hold `more` symbols than the plant's."""
        return lower(map(self.plant.expand, expressions), self._bindings | dict(more))

    def lower_limits(self, limits: Iterable[Limit]) -> ca.SX:
        """Each limit's h, at its own instant within the step."""
        limits = list(limits)
        rows = self.lower(limit.h for limit in limits)
        state, reached = self.x, 0.0
        for instant in sorted({limit.instant for limit in limits} - {0.0}):
            # An Euler step is a straight line. Other methods go on from the instant before.
            state = self.flow(self.x, instant) if self.sampling == ("euler", 1) else self.flow(state, instant - reached)
            those, reached = [index for index, limit in enumerate(limits) if limit.instant == instant], instant
            rows[those] = self.function(rows[those])(state, self.u, self.w, self.p, self.t)
        return rows

    def function(self, *outputs: ca.SX) -> ca.Function:
        """The outputs as a function of (x, u, w, p, t)."""
        return ca.Function("model", [self.x, self.u, self.w, self.p, self.t], [ca.densify(out) for out in outputs])

    def bound(self, graph: ca.SX, w: Any = None) -> ca.SX:
        """The graph with the parameters' values in it, and with these disturbances or the nominal ones."""
        return self.function(graph)(self.x, self.u, self.nominal if w is None else w, self.values, 0.0)

    def kernel(self, output: ca.SX, *, compiled: bool = False, below: ca.SX | None = None) -> Kernel:
        """A column as a function (x, u, w, t) of batches. All but x may be left out.

        Rows of w past the disturbances are the signals. Rows of x past the states are the symbols `below`.
        """
        target = import_module(f"feasym.codegen.targets.{'native' if compiled else 'numpy'}")
        first = self.x if below is None else ca.vertcat(self.x, below)
        evaluate = target.column_kernel(
            ca.Function("model", [first, self.u, self.w, self.p, self.t], [ca.densify(output)])
        )

        def kernel(x: Floats, u: Floats = self.idle, w: Floats = self.nominal, t: float | Floats = 0.0) -> Floats:
            values = self.values
            if len(w) > (count := len(self.nominal)):
                values = np.concatenate([np.multiply.outer(values[: count - len(w)], np.ones(w.shape[1:])), w[count:]])
            return evaluate(x, u, w[:count], values, np.asarray(t)[None])

        return kernel

    def at(self, x: Floats, u: Floats, *outputs: ca.SX) -> list[Floats]:
        """The outputs at one point, with nominal disturbances."""
        return [out.full() for out in self.function(*outputs).call([x, u, self.nominal, self.values, 0.0])]

    def affine(self, rows: ca.SX, scales: Scales | None = None) -> Floats:
        """Affine rows as a matrix on the scaled [x, u, 1]."""
        scales, variables = scales or self.scales, ca.vertcat(self.x, self.u)
        value, jacobian = self.at(scales.state_origin, scales.input_origin, rows, ca.jacobian(rows, variables))
        return np.hstack([jacobian * np.concatenate([scales.state, scales.input]), value])

    @cached_property
    def f(self) -> ca.SX:
        return self.lower(self.plant.f)

    @cached_property
    def drift(self) -> ca.SX:
        """Zero at rest, and else of the sign of each state's motion: dx/dt, or x' - x."""
        plant = self.plant
        rates = [f - x if plant.kind == "discrete" else f for x, f in zip(plant.x, plant.f, strict=True)]
        return self.lower(plant.u[plant.held[i]] - x if i in plant.held else rates[i] for i, x in enumerate(plant.x))

    def sliding(self, rates: Iterable[sp.Expr]) -> ca.Function:
        """The rates as a function of (x, u, w, p, t, h), such that substeps of length h stick where friction holds."""
        layer, h = sp.Dummy("layer"), ca.SX.sym("h")
        column = lower(sticking(list(rates), self.plant.x, layer), self._bindings | {layer: h})
        return ca.Function("rates", [self.x, self.u, self.w, self.p, self.t, h], [ca.densify(column)])

    def rate(self, t: Any, x: Any, h: Any) -> ca.SX:
        """dx/dt within a substep of length h. A method that the model states is taken to the letter."""
        return self._rate(x, self.u, self.w, self.p, t, h)

    @cached_property
    def _rate(self) -> Any:
        if self.plant.method is None and any(rate.has(sp.sign) for rate in self.plant.f):
            return self.sliding(self.plant.f)
        literal = self.function(self.f)
        return lambda *arguments: literal(*arguments[:-1])

    @cached_property
    def h(self) -> ca.SX:
        return self.lower(limit.h for limit in self.limits)

    @cached_property
    def flat(self) -> Mask:
        """Which limits are affine, and free of the angles that wrap round."""
        angles = {self.plant.x[index] for index in self.periodic}
        return np.array([self.plant.degree(row.h) <= 1 and not angles & symbols_in(row.h) for row in self.limits], bool)

    @cached_property
    def dt(self) -> float:
        if self.plant.dt is None:
            raise ModelError("[time] step: this job holds inputs over a sampling time; add one, such as step = 0.1.")
        return self.plant.dt

    @cached_property
    def sampling(self) -> tuple[str, int]:
        """The method that makes the step map, and its substeps."""
        plant = self.plant
        if plant.kind == "caputo":
            raise ModelError("[time] kind: a Caputo plant remembers its past, and this job needs one with no memory.")
        if plant.kind == "discrete":
            return "discrete", 1
        if plant.method in (None, "exact") and plant.samples_exactly:
            return "exact", 1
        jacobian, m = ca.jacobian(self.f, self.x), len(self.bounds)
        if plant.method in ("euler", "rk4"):
            substeps = 1 if plant.substeps is None else int(plant.number(plant.substeps))
            require_stable(plant.method, substeps, self.at(self.window.mean(1), self.idle, jacobian)[0], self.dt)
            return plant.method, substeps
        others = [[plant.number(each.low), plant.number(each.high)] for each in plant.disturbances + plant.signals]
        ranges = np.vstack([self.bounds, *others])
        usual = np.r_[self.idle, self.nominal, self.values[len(plant.parameters) :]]
        ranges = np.where(np.isfinite(ranges), ranges, usual[:, None] + [-1.0, 1.0])
        slope = self.kernel(ca.vec(jacobian))
        return "rk4", accurate_substeps(
            lambda x, rest: self.rates(x, rest[:m], rest[m:]),
            lambda x, rest: slope(x, rest[:m], rest[m:]),
            self.window,
            ranges,
            self.dt,
            any(rate.has(sp.sign) for rate in plant.f),
        )

    @cached_property
    def substep(self) -> ca.SX:
        """The step map is this, applied `sampling[1]` times."""
        if self.sampling[0] == "discrete":
            return self.f
        state = self.flow(self.x, 1 / self.sampling[1])
        for index, held in self.plant.held.items():
            state[index] = self.u[held]
        return state

    def flow(self, state: ca.SX, share: float) -> ca.SX:
        """Where a continuous plant goes from `state` in that share of a step."""
        method, substeps = self.sampling
        if method == "exact":
            (jacobian,) = self.at(self.window[:, 0], self.idle, ca.jacobian(self.f, self.x))
            hold = ca.sparsify(ca.DM(hold_matrix(jacobian, share * self.dt)))
            return state + ca.mtimes(hold, self.rate(self.t, state, 0.0))
        count, span = math.ceil(share * substeps - 1e-9), self.substep_time * round(share * substeps, 14)
        return advance(method, count, lambda t, x: self.rate(t, x, span / count), self.t, state, span)

    @cached_property
    def substep_time(self) -> ca.SX:
        step = self.dt if self.plant.step is None else self.lower([self.plant.step])
        return step / self.sampling[1]

    @cached_property
    def next_state(self) -> ca.SX:
        """The step map. Controllers predict with it, and maps and simulations run it."""
        state, once = self.substep, self.function(self.substep)
        for index in range(1, self.sampling[1]):
            state = once(state, self.u, self.w, self.p, self.t + index * self.substep_time)
        return state

    @cached_property
    def step(self) -> Kernel:
        substeps, dt, compiled = self.sampling[1], self.dt, not self.plant.is_linear
        if substeps * self.function(self.substep).n_instructions() <= LONGEST_STEP:
            return self.kernel(self.next_state, compiled=compiled)
        once = self.kernel(self.substep, compiled=compiled)

        def step(x: Floats, u: Floats, w: Floats = self.nominal, t: float | Floats = 0.0) -> Floats:
            for index in range(substeps):
                x = once(x, u, w, t + index * (dt / substeps))
            return x

        return step

    def wrapped(self, states: Floats) -> Floats:
        """The states with each periodic one brought into its window. Those inside stay as they are, to the bit."""
        for index in self.periodic:
            low, high = self.window[index]
            with np.errstate(invalid="ignore"):
                if (beyond := (states[index] < low) | (states[index] >= high)).any():
                    states = states.copy()
                    states[index, beyond] = low + (states[index, beyond] - low) % (high - low)
        return states

    def wrap(self, state: Any, centre: Floats | None = None) -> Any:
        """`wrapped` for a CasADi column. With a `centre`, each periodic state goes to its turn nearest to that."""
        parts = ca.vertsplit(state)
        for index in self.periodic:
            low, high = self.window[index] + (0.0 if centre is None else centre[index] - self.window[index].mean())
            parts[index] = parts[index] - (high - low) * ca.floor((parts[index] - low) / (high - low))
        return ca.vertcat(*parts)

    @cached_property
    def searched_bounds(self) -> Floats:
        """The inputs' bounds. An infinite one gives way to the input that moves a state across its window in a step."""
        reach = self.scales.input_origin[:, None] + self.scales.input[:, None] * [-2.0, 2.0]
        return np.where(np.isfinite(self.bounds), self.bounds, reach)

    @cached_property
    def timeless(self) -> bool:
        """Whether the dynamics, the cost and the constraints are all free of the time."""
        return not self.plant.uses_time(*self.plant.f, self.problem.cost.stage, *(limit.h for limit in self.limits))

    @cached_property
    def rates(self) -> Kernel:
        return self.kernel(self.f)

    @cached_property
    def stage(self) -> Kernel:
        return self.kernel(self.lower([self.problem.cost.stage]))

    @cached_property
    def scales(self) -> Scales:
        moved = self.f if self.plant.dt is None or self.plant.kind == "caputo" else self.next_state
        a, b = self.at(self.window.mean(1), self.idle, ca.jacobian(moved, self.x), ca.jacobian(moved, self.u))
        return Scales.of(self.window, self.bounds, a, b)

    @cached_property
    def growth(self) -> float:
        """The largest factor by which a step of the open loop is seen to amplify an error, and at least 1."""
        n = self.x.numel()
        slopes = self.kernel(ca.vec(ca.jacobian(self.substep, self.x)))(*self.scales.samples()).T.reshape(-1, n, n)
        radius = np.abs(np.linalg.eigvals(slopes[np.isfinite(slopes).all((1, 2))])).max(initial=1.0)
        return math.exp(min(math.log(radius) * self.sampling[1], 700.0))

    def row_scales(self, rows: ca.SX) -> Floats:
        """How much each row changes as the states and inputs move by their scales."""
        slopes = self.kernel(ca.vec(ca.jacobian(rows, ca.vertcat(self.x, self.u))))(*self.scales.samples())
        return self.scales.of_rows(slopes.reshape(self.x.numel() + self.u.numel(), rows.numel(), slopes.shape[1]))

    @cached_property
    def limit_scales(self) -> Floats:
        return self.row_scales(self.h)

    @cached_property
    def excess(self) -> Kernel:
        """The real constraints, each divided by its scale: above `TOLERANCE` is broken."""
        return self.kernel(self.h / ca.DM(self.limit_scales) if self.limits else self.h)
