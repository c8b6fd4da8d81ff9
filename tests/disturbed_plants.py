"""Curved, non-affine and discontinuous plants, with an adversary that runs them in plain NumPy."""

import itertools
import re

import numpy as np
import sympy as sp

import feasym as fs

BOX, SLAB = ["-1 <= x <= 1", "-1 <= y <= 1"], ["-1 <= x <= 1"]
# The rates of x and y, or with no step their next values; the constraints; the step. |u|, |c|, |w| and |d| are up to 1.
PLANTS = {
    "pendulum": (("y", "sin(x) + 0.7*u + 0.2*w"), SLAB, 0.1),
    "friction": (("y", "u + 0.3*w - 0.4*sign(y) + 0.5*x"), SLAB, 0.05),
    "spike": (("x/2 + u/4 + exp(-((w - 0.37)/0.01)**2)/2", "y/2 + x/4"), BOX, None),
    "van der pol": (("y", "(1 + d/5)*(1 - x**2)*y - x + u + 0.2*w"), SLAB, 0.05),
    "duffing": (("y", "x - x**3 + u/2 + w/5"), SLAB, 0.05),
    "sine of the input": (("y", "x + sin(2*u) + 0.3*w"), SLAB, 0.1),
    "cubic input": (("y", "x + u**3 + 0.2*w**2"), SLAB, 0.1),
    "dead zone": (("y", "x/2 + (u if abs(u) > 0.4 else 0) + 0.2*w"), SLAB, 0.1),
    "relay": (("y", "x/2 + sign(u) + 0.3*w"), SLAB, 0.1),
    "quantised": (("y", "x/2 + floor(3*u)/3 + 0.2*w"), SLAB, 0.1),
    "uncertain gain": (("y", "sin(x) + (1 + w/2)*u"), SLAB, 0.1),
    "wind direction": (("u + cos(3*w)/2", "c + sin(3*w)/2"), ["x**2 + y**2 >= 0.1", *BOX], 0.1),
    "ring": (("-y + u/2 + w/5", "x + c/2"), ["0.2 <= x**2 + y**2 <= 1"], 0.1),
    "bump": (("y", "u + w/5 + 1.5*exp(-((x - 0.41)/0.01)**2)"), SLAB, 0.1),
    "gear": (("y", "(u if y < 0.3 else u/3) + w/5"), SLAB, 0.1),
    "drag": (("y", "u - y*abs(y) + x + w/4"), SLAB, 0.1),
    "henon": (("0.5 - 1.4*x**2 + y + u/2 + w/20", "0.3*x"), BOX, None),
    "tent": (("1.8*abs(x) - 0.8 + u/2 + w/10", "y/2 + x*w/4"), BOX, None),
    "power limit": (("y", "x/2 + u + w/5"), [*SLAB, "u*y >= -0.6"], 0.1),
    "moving wall": (("y", "u + x**3/2"), ["x + sin(4*w)/5 <= 1", "x >= -1"], 0.1),
    "saturation": (("y + w/10", "tanh(3*x)/2 + min(u, 0.7)"), SLAB, 0.1),
    "calm friction": (("y", "u - 0.4*sign(y) + 0.8*x"), SLAB, 0.05),
    "calm obstacle": (("1 - x + u/2", "c/3"), ["x**2 + y**2 >= 0.1", "-1 <= y <= 1"], 0.1),
    "calm stop": (("y", "(u - 1)/2 - y**2/10"), ["x <= 1", "y >= 0"], 0.1),
}


class Case:
    def __init__(self, name):
        rates, limits, self.dt = PLANTS[name]
        used = set(re.findall(r"[a-z]+", " ".join([*rates, *limits])))
        self.inputs, self.gusts = [n for n in "uc" if n in used], [n for n in "wd" if n in used]
        keys = {"step": self.dt, "method": "euler"} if self.dt else {"kind": "discrete"}
        ranges = [dict.fromkeys(names, (-1, 1)) for names in (self.inputs, self.gusts)]
        window = dict.fromkeys("xy", (-1.2, 1.2))
        plant = fs.Plant(window, ranges[0], dict(zip("xy", rates, strict=True)), disturbances=ranges[1], **keys)
        self.problem, symbols = fs.Problem(plant, 0, limits), plant.x + plant.u + plant.w
        rows = [h for constraint in self.problem.constraints for h, _ in constraint.rows]
        self.rates, self.rows = ([sp.lambdify(symbols, f) for f in formulas] for formulas in (plant.f, rows))

    def step(self, x, u, w):
        """The next states and the highest constraint. The last axes are those of the variables."""
        given = [array[..., i] for array in (x, u, w) for i in range(array.shape[-1])]
        rates, rows = (
            np.broadcast_arrays(*(f(*given) for f in each), *given)[: len(each)] for each in (self.rates, self.rows)
        )
        return x + self.dt * np.stack(rates, -1) if self.dt else np.stack(rates, -1), np.max(rows, 0)

    def rim(self, region, count, random):
        """Accepted states, most of them a hair from ones that are not."""
        states = random.uniform(-1.2, 1.2, (4000, 2))
        accepted = region.contains(states)
        inner, outer = (random.choice(states[chosen], count) for chosen in (accepted, ~accepted))
        for halving in range(30):
            middle = (inner + outer) / 2
            moved = (np.arange(count) >= halving)[:, None]
            inside = region.contains(middle)[:, None]
            inner, outer = np.where(inside & moved, middle, inner), np.where(inside, outer, middle)
        return inner

    def attack(self, region, apply, starts, steps, random):
        """Half of the runs want the input that is worst. Each meets the worst of many disturbances, or a random one."""
        x, count = starts, len(starts)
        pushes = np.array(list(itertools.product([-1.0, -0.3, 0.3, 1.0], repeat=len(self.inputs))))
        for _ in range(steps):
            fixed = np.array(list(itertools.product([-1.0, 0.0, 0.37, 1.0], repeat=len(self.gusts))))
            gusts = np.vstack([fixed, random.uniform(-1, 1, (12 * len(self.gusts), len(self.gusts)))])
            harm = region.margin(self.step(x[:, None], pushes, gusts[0])[0])
            wanted = np.where(np.arange(count)[:, None] % 2, pushes[harm.argmax(1)], random.choice(pushes, count))
            u = apply(x, wanted)
            after, rows = self.step(x[:, None], u[:, None], gusts)
            assert np.abs(u).max() <= 1
            assert rows.max() <= 1e-8, x[rows.max(1).argmax()]
            margins = region.margin(after)
            assert margins.max() <= 0, x[margins.max(1).argmax()]
            chosen = np.where(random.random(count) < 0.8, margins.argmax(1), random.integers(len(gusts), size=count))
            x = after[np.arange(count), chosen]
