"""What "for ever" costs: each map beside the same map with a goal that ends its runs, which needs no invariant set."""

from pathlib import Path

import numpy as np
from harness import row, timed

import feasym as fs

LANE_CHANGE = Path(__file__).with_name("plants") / "lane_change.toml"


def compare(name, problem, controller, goal, **nodes):
    fs.feasibility_map(problem, controller, samples=4)
    ours, region = timed(lambda: fs.feasibility_map(problem, controller, **nodes))
    theirs, ended = timed(lambda: fs.feasibility_map(problem, controller, **nodes, **goal))
    note = f"endless {region.efr.sum()} ({(region.efr & region.proven).sum()} proven), lasting {region.lasting.sum()}"
    row(name, ours, ", ".join(f"{key} {value}" for key, value in goal.items()), theirs, f"{note}; {np.sum(ended.efr)}")


def main():
    at = {"psi": 0, "vy": 0, "r": 0}
    compare("lane change, 21²", fs.load(LANE_CHANGE), None, {"target": "X >= 10"}, grid=21, at=at)
    plant = fs.Plant({"x": (-3, 3), "v": (-3, 3)}, {}, {"x": "v", "v": "(1 - x**2)*v - x"}, step=0.05)
    compare("Van der Pol, 101²", fs.Problem(plant, 0, ["abs(x) <= 4", "abs(v) <= 5"]), None, {"duration": 1000})
    compare("clipped PD pendulum, 101²", fs.load("limited_pendulum"), "-2*angle - 2*rate", {"duration": 1000})
