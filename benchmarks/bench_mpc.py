"""One warm step of an MPC in closed loop, beside compiled fatrop. Both run on one thread."""

import json
import time
from pathlib import Path

import numpy as np
from fatrop_peer import Fatrop
from harness import row, timed

import feasym as fs
from feasym.solvers.core.model import lowered
from feasym.solvers.loop.setup import Setup

PLANTS = Path(__file__).with_name("plants")
CASES = {  # the steps of a run, and the horizons
    "cartpole_20ms": (150, (20, 50, 100)),
    "cartpole_50ms": (60, (20, 50, 100)),
    "quadrotor13": (60, (20, 50)),
    "chain3": (25, (40,)),
    "chain5": (25, (40,)),
}


def plant(name):
    """Its first line gives the start."""
    path = PLANTS / f"{name}.toml"
    return fs.load(path), np.array(json.loads(path.read_text().splitlines()[0].partition(":")[2]))


def closed_loop(controller, problem, start, steps):
    """The mean time of the warm steps, each the least of three runs, and the run's cost."""
    model, seconds = lowered(problem), np.full(steps, np.inf)
    for _ in range(3):
        controller.reset()
        x, cost = start, 0.0
        for k in range(steps):
            began = time.perf_counter()
            u = controller(x)
            seconds[k] = min(seconds[k], time.perf_counter() - began)
            x, cost = model.step(x[:, None], u[:, None])[:, 0], cost + model.stage(x[:, None], u[:, None]).item()
    return seconds[1:].mean(), cost


def in_lanes(problem, horizon, start, steps):
    """The time of a warm solve where 64 runs from starts nearby share the vector lanes, as in a map."""
    loop, seconds = Setup.of(problem, fs.MPC(horizon)).close(), []
    x = start[:, None] + 0.01 * np.random.default_rng(0).uniform(-1, 1, (len(start), 64))
    memory = loop.controller.start(64)
    for _ in range(steps):
        spent, action = timed(lambda x=x, memory=memory: loop.controller.act(x, memory))
        assert not action.status.any()
        x, memory, seconds = loop.model.step(x, action.inputs), action.memory, [*seconds, spent / 64]
    return np.mean(seconds[1:])


def main():
    for name, (steps, horizons) in CASES.items():
        problem, start = plant(name)
        for horizon in horizons:
            ours, cost = closed_loop(fs.controller(problem, fs.MPC(horizon)), problem, start, steps)
            theirs, peer = closed_loop(Fatrop(problem, horizon), problem, start, steps)
            row(f"{name}, N = {horizon}", ours, "fatrop", theirs, f"costs {cost:.7g} and {peer:.7g}")
            row("the same, a solve of a map", in_lanes(problem, horizon, start, steps), "fatrop", theirs)
    problem, _ = plant("cartpole_20ms")
    for horizon in (50, 500):
        seconds, cost = closed_loop(fs.controller(problem, fs.MPC(horizon)), problem, np.array([0, 0.3, 0, 0]), 150)
        row(f"cartpole_20ms from 0.3 rad, N = {horizon}", seconds, note=f"cost {cost:.7g}")
