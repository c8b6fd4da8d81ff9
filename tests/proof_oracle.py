"""Closed forms and dense sampling to compare proofs with."""

import numpy as np
import sympy as sp

import feasym as fs

QUADRATIC = "1.5*x**2 - x*y + y**2"


def van_der_pol(extra="0"):
    """Reversed in time, so that the origin attracts. `QUADRATIC` solves its linearisation's Lyapunov equation."""
    return fs.Problem(fs.Plant({"x": (-3, 3), "y": (-3, 3)}, {}, {"x": "-y", "y": f"x + (x**2 - 1)*y + {extra}"}))


def ring(count, coupling="0.1*{x}*{z}"):
    """Oscillators like `van_der_pol`, each driven by its own x and the next one's, z; and the sum of their V."""
    rates, value = {}, []
    for i in range(count):
        x, y, z = f"x{i}", f"y{i}", f"x{(i + 1) % count}"
        rates |= {x: f"-{y}", y: f"{x} + ({x}**2 - 1)*{y} + {coupling.format(x=x, z=z)}"}
        value.append(QUADRATIC.replace("x", x).replace("y", y))
    return fs.Problem(fs.Plant(dict.fromkeys(rates, (-3, 3)), {}, rates)), " + ".join(value)


def sampled_level(problem, value, policy=(), nodes=1001):
    """The least V on the window's edge, or at a node where V does not fall."""
    plant = problem.plant
    rates = [plant.bind(f).subs(dict(zip(plant.u, policy, strict=True))) for f in plant.f]
    change = sum(sp.diff(value, x) * f for x, f in zip(plant.x, rates, strict=True))
    states = np.meshgrid(*(np.linspace(*ends, nodes) for ends in plant.window))
    values, changes = sp.lambdify(plant.x, [value, change], cse=True)(*states)
    failing = (changes >= 0) & (np.hypot(*states) > 1e-9)
    failing[[0, -1]] = failing[:, [0, -1]] = True
    return values[failing].min()


def _fastest(angle):
    energy = np.cos(np.pi / 6) + np.pi / 12 - np.cos(angle) - angle / 2
    return np.sign(np.pi / 6 - angle) * np.sqrt(2 * np.abs(energy))


def pendulum_margin(states):
    """At most 0 in the limited pendulum's largest EFR."""
    angle, rate = np.moveaxis(states, -1, 0)
    return np.maximum(rate - _fastest(angle), -_fastest(-angle) - rate)


def pendulum_share():
    angle = np.linspace(-1, 1, 100_001)
    return np.maximum(_fastest(angle) + _fastest(-angle), 0).mean() / 4


def dubins_lost(states, radius=2.0):
    """Outside the obstacle, heading in, and with both turning circles cutting it."""
    x, y, theta = np.moveaxis(states, -1, 0)
    sin, cos = np.sin(theta), np.cos(theta)
    trapped = np.maximum(np.hypot(x - sin, y + cos), np.hypot(x + sin, y - cos)) < radius
    return (x**2 + y**2 >= 1) & (x * cos + y * sin < 0) & trapped
