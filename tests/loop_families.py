"""Closed loops that look calm for a long time, with random parameters, and a plain loop to follow them by."""

from dataclasses import dataclass, field
from functools import cached_property

import numba
import numpy as np
import sympy as sp

import feasym as fs

x, v, y, w, a, b, c, u = sp.symbols("x v y w a b c u", real=True)
UNIT, TURN = (-1, 1), {"range": (-np.pi, np.pi), "periodic": True}


@dataclass
class Family:
    """`kept` must stay at most 0. A flow has a `step`, over which RK4 holds the input u = `law`, cut to ±1."""

    states: dict
    dynamics: list
    kept: list
    ranges: dict
    step: float | None = None
    law: sp.Expr = field(default_factory=lambda: sp.S.Zero)

    def draw(self, rng):
        """A parameter whose range is a list is drawn on a logarithmic scale."""
        ends = [self.ranges.get(symbol, (0, 0)) for symbol in (a, b, c)]
        values = [np.exp(rng.uniform(*np.log(each))) if isinstance(each, list) else rng.uniform(*each) for each in ends]
        return np.array([float(f"{value:.8g}") for value in values])

    def posed(self, values, as_function):
        parameters = dict(zip((a, b, c), values.tolist(), strict=True))
        time = {"kind": "discrete"} if self.step is None else {"step": self.step, "method": "rk4"}
        dynamics = dict(zip(self.states, self.dynamics, strict=True))
        plant = fs.Plant(self.states, {u: UNIT}, dynamics, parameters=parameters, **time)
        law = sp.lambdify([list(self.states)], self.law.subs(parameters))
        function = lambda states: law(states.T) + np.zeros(len(states))  # noqa: E731
        return fs.Problem(plant, 0, [row <= 0 for row in self.kept]), function if as_function else self.law

    @cached_property
    def first_loss(self):
        """(values, start, steps) to the first step that breaks a constraint, or -1."""
        state = list(self.states)
        f, h, law = (
            numba.njit(
                sp.lambdify([state, u, [a, b, c]], tuple(map(sp.Function("real"), rows)), [{"real": float}, "math"])
            )
            for rows in (self.dynamics, self.kept, [self.law])
        )
        dt, angles = self.step or 0.0, np.array([window is TURN for window in self.states.values()])

        @numba.njit
        def first_loss(p, start, steps):
            z = start.copy()
            for step in range(steps + 1):
                if not max(h(z, 0.0, p)) <= 1e-7:
                    return step
                held = min(max(law(z, 0.0, p)[0], -1.0), 1.0)
                k1 = np.array(f(z, held, p))
                if dt:
                    k2 = np.array(f(z + dt / 2 * k1, held, p))
                    k3 = np.array(f(z + dt / 2 * k2, held, p))
                    k1 = z + dt / 6 * (k1 + 2 * k2 + 2 * k3 + np.array(f(z + dt * k3, held, p)))
                z = k1
                for i in range(len(z)):
                    if angles[i] and not -np.pi <= z[i] < np.pi:
                        z[i] = (z[i] + np.pi) % (2 * np.pi) - np.pi
            return -1

        return first_loss


def within(value, limit):
    return [value - limit, -value - limit]


PLANE, FOUR = {x: UNIT, v: UNIT}, dict.fromkeys((x, v, y, w), UNIT)
WIDE = {x: (-3, 3), v: (-3, 3)}
FAMILIES = {
    "beats": Family(FOUR, [v, -x + u, w, -(1 + a) * y], within(x - y, b), {a: [1e-3, 0.1], b: (1, 2)}, 0.1),
    "nonlinear beats": Family(
        FOUR,
        [v, -x - a * x**3 - c * v, w, -y - c * w + u],
        within(x - y, b),
        {a: [1e-3, 0.1], b: (1, 2), c: [1e-6, 0.1]},
        0.1,
    ),
    "torus": Family(
        {x: TURN, y: TURN},
        [1 + u, a + b * sp.sin(x - y)],
        [c - x**2 - y**2],
        {a: (0.7, 1.5), b: (0, 0.5), c: [1e-3, 0.1]},
        0.05,
    ),
    "logistic map near its crisis": Family(
        {x: (0, 1)}, [(4 + a - b) * x * (1 - x) + u], within(x - 0.5, 0.6), {a: [1e-9, 1e-3], b: [1e-9, 1.2]}
    ),
    "Hénon map near its crisis": Family(
        {x: (-1.5, 1.5), y: (-0.4, 0.4)},
        [1 - (1.427 + a - b) * x**2 + y + u, 0.3 * x],
        within(x, 2),
        {a: [1e-6, 1e-2], b: [1e-6, 1]},
    ),
    "transient Lorenz chaos": Family(
        {x: (-15, 15), y: (-20, 20), v: (5, 40)},
        [10 * (y - x) + u, x * (a - v) - y, x * y - 8 * v / 3],
        [v - b],
        {a: (12, 26), b: (32, 48)},
        0.02,
    ),
    "Rössler flow": Family(
        {x: (-8, 8), y: (-8, 8), v: (0, 2)},
        [-y - v + u, x + y / 5, sp.Rational(1, 5) + v * (x - a)],
        [v - b],
        {a: (2, 6), b: (3, 25)},
        0.1,
    ),
    "relay": Family(
        PLANE, [v, u - a * v], within(x, b), {a: (0.05, 2), b: (0.1, 1.5), c: (0, 0.5)}, 0.1, -sp.sign(x + c * v)
    ),
    "thermostat with a fouling heater": Family(
        {x: (15, 25), v: (0, 1), y: (0, 1)},
        [
            x + (10 - x) / 50 + v * (0.5 - y / 10) + u,
            sp.Piecewise((1, x < 19), (0, x > 21), (v, True)),
            y + sp.Max(a, 0) * v / 1000,
        ],
        within(x - 20, b),
        {a: (-1, 1), b: (1, 4)},
    ),
    "slow wear": Family(
        {x: UNIT, v: UNIT, y: (0, 1)},
        [v, u - x - (0.5 - sp.Max(0, y - b)) * v + c * sp.tanh(10 * v), a * v**2],
        within(x, 2),
        {a: [1e-3, 1], b: (0.5, 3), c: (0, 0.3)},
        0.1,
    ),
    "slow parameter": Family(
        {x: UNIT, y: (-1, 0)},
        [y * x - x**3 / 10 + c + u, a * sp.Max(0, b - y)],
        within(x, 1.5),
        {a: [1e-5, 0.1], b: (-0.5, 0.6), c: [1e-9, 1e-2]},
        0.1,
    ),
    "ghost of an equilibrium": Family(
        {x: UNIT, v: UNIT}, [x + (x**2 + a - b) / 10, 0.9 * v + u], [x - 1], {a: [1e-7, 1e-2], b: [1e-7, 1e-2]}
    ),
    "ghost of a cycle": Family(
        PLANE,
        [x * (a - b - (x**2 + v**2 - 0.5) ** 2) - v, v * (a - b - (x**2 + v**2 - 0.5) ** 2) + x + u],
        [0.01 - x**2 - v**2],
        {a: [1e-5, 0.1], b: [1e-5, 0.1]},
        0.1,
    ),
    "thin obstacle by an equilibrium": Family(
        PLANE,
        [v, u + sp.sin(x) / 4],
        [b**2 - (x - a) ** 2 - (v + a / 2) ** 2],
        {a: [1e-4, 0.3], b: [1e-5, 1e-2], c: (0.5, 3)},
        0.1,
        -x - c * v,
    ),
    "thin push on the way to an equilibrium": Family(
        PLANE,
        [0.97 * x + u, v + c * sp.Max(0, b - sp.Abs(x - a)) / b],
        [v - 1],
        {a: [1e-3, 0.3], b: [1e-5, 1e-2], c: [1e-2, 1]},
    ),
    "far obstacle on a ray": Family(
        {x: WIDE[x], y: WIDE[x], v: TURN},
        [sp.cos(v), sp.sin(v), u],
        [b**2 - (x - a) ** 2 - y**2],
        {a: [1, 3e3], b: [0.5, 50], c: [1e-3, 1]},
        0.1,
        -c * sp.sin(v),
    ),
    "far bend on a ray": Family(
        {x: UNIT, y: UNIT},
        [u + b * sp.Max(0, y - a), 1 + x / 10],
        within(x, 2),
        {a: [1, 5e3], b: (-1e-3, 1e-2), c: (0.1, 2)},
        0.1,
        -c * x,
    ),
    "leaking line of equilibria": Family(
        PLANE, [0.95 * x + u, v + x**2 / 20 + a * sp.Max(0, b * v)], within(v, 1.2), {a: [1e-5, 1e-2], b: (-1, 1)}
    ),
    "weakly unstable focus": Family(
        PLANE,
        [v, -sp.sin(x) + (a - b) * v - c * v**3 + u],
        within(x, 0.9),
        {a: [1e-4, 0.1], b: [1e-4, 0.1], c: [1e-3, 1]},
        0.1,
    ),
    "Van der Pol cycle near its limit": Family(
        WIDE, [v, a * (1 - x**2) * v - x + u], within(x, b), {a: (0.2, 1.5), b: (1.95, 2.6)}, 0.1
    ),
    "clipped pendulum": Family(
        {x: TURN, v: (-2, 2)},
        [v, a * sp.sin(x) + u],
        within(x, 2),
        {a: (0.5, 2), b: (0.5, 4), c: [1e-3, 3]},
        0.05,
        -b * x - c * v,
    ),
}


def mapped(seed):
    """The family's name, its parameters, and a map of some random starts and of some round ones."""
    rng, name = np.random.default_rng(seed), list(FAMILIES)[seed % len(FAMILIES)]
    values = FAMILIES[name].draw(rng)
    problem, law = FAMILIES[name].posed(values, as_function=rng.random() < 0.3)
    shares = np.vstack([rng.random((24, len(problem.plant.x))), rng.integers(0, 5, (8, len(problem.plant.x))) / 4])
    low, high = problem.plant.window.T
    return name, values, fs.feasibility_map(problem, law, points=low + (high - low) * shares, max_steps=1000)
