"""Problems with known answers, and logs made without feasym."""

import numpy as np
import sympy as sp

import feasym as fs

x1, x2, u = sp.symbols("x1 x2 u")
VALUES = {
    "vamvoudakis_lewis": x1**2 / 2 + x2**2,
    "vrabie_lewis": x1**2 / 2 + x2**2 + x2**4,
    "coupled_inputs": x1**2 + x1**4 / 2 + x2**2,
    "saturated_input": x1**2 + x2**2 + x2**4 / 2,
}
# Starts, and the least open-loop costs that direct collocation found from them.
OPTIMA = {
    "pendulum": ([(2, 0), (3, 3)], [9.6059, 45.715]),
    "f8": ([(25 * np.pi / 180, 0, 0)], [0.07798]),
    "two_link_arm": ([(-np.pi / 4, -np.pi / 4, 0, 0)], [427.412]),
    "satellite": ([(-0.5, 0.5, 0.5, 0.5, 0, 0, 0)], [4.40759]),
}


def coefficient_error(solution, value):
    return max(abs(c) for c in sp.Poly(solution.value - value, *solution.problem.plant.x).coeffs())


def excess_cost(solution, name):
    starts, least = OPTIMA[name]
    return np.abs(fs.simulate(fs.load(name), solution, starts, 40).cost / least - 1).max()


def pendulum(cost=x1**2 + x2**2 + u**2, bounds=(-sp.oo, sp.oo), rate=None, step=None, **keys):
    dynamics = {x1: x2, x2: sp.sin(x1) + u if rate is None else rate}
    return fs.Problem(fs.Plant({x1: (-2, 2), x2: (-2, 2)}, {u: bounds}, dynamics, step=step), cost, **keys)


def without_dynamics(problem):
    return problem.replace(plant=problem.plant.replace(dynamics={}))


def pendulum_runs(starts, times, law, hold=False):
    """RK4 on the pendulum under `law(t, x)`: times, states and inputs as (run, sample, ...)."""
    x, times = np.array(starts, float), np.broadcast_to(times, (len(starts), np.shape(times)[-1]))
    states, inputs = np.empty((*times.shape, 2)), np.empty(times.shape)
    for k, (t, h) in enumerate(zip(times.T, np.diff(times, append=0.0).T[..., None], strict=True)):
        states[:, k], inputs[:, k] = x, law(t, x)

        def f(t, x, held=inputs[:, k]):
            return np.column_stack([x[:, 1], np.sin(x[:, 0]) + (held if hold else law(t, x))])

        a = f(t, x)
        b = f(t + h[:, 0] / 2, x + h / 2 * a)
        c = f(t + h[:, 0] / 2, x + h / 2 * b)
        x = x + h / 6 * (a + 2 * b + 2 * c + f(t + h[:, 0], x + h * c))
    return times, states, inputs


def sines(random, runs, amplitude=1.0):
    frequencies, phases = random.uniform(-10, 10, 10), random.uniform(0, 2 * np.pi, (runs, 10))
    return lambda t, x: amplitude * np.sin(t[:, None] * frequencies + phases).sum(1)
