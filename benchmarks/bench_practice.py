"""The default map of each built-in model with a nonlinear MPC, and of the lane change, on all cores."""

from pathlib import Path

from harness import row, timed

import feasym as fs
from feasym.solvers.core.grid import default_view
from feasym.solvers.core.memories import sliced

MODELS = "chen_allgower limited_pendulum cruise_control dubins robot unicycle cart_pole quadrotor lane_keeping reactor"


def main():
    for model in (*MODELS.split(), Path(__file__).with_name("plants") / "lane_change.toml"):
        problem, fixed = sliced(fs.load(model), {}, None)
        grid, at = default_view(problem, None, fixed)
        fs.feasibility_map(problem, samples=4)
        seconds, region = timed(lambda: fs.feasibility_map(problem, grid=grid, at=at))  # noqa: B023
        counts = f"endless {region.efr.sum()}, lasting {region.lasting.sum()}, unknown {region.unknown.sum()}"
        row(f"{Path(model).stem}, {region.labels.size:,} nodes", seconds, note=counts)
