"""The largest EFR beside hj-reachability and polytope, and the memory of a 4-state grid."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import sympy as sp
from harness import fresh, row, timed
from set_peers import invariant_polytope, reachability

import feasym as fs
from feasym.solvers.core.grid import Grid
from feasym.solvers.core.model import lowered
from feasym.solvers.viability.polytope_set import PolytopeSet

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import largest_oracle as oracle

# x' = A x + B u, with |x_i| <= 5 and |u| <= 0.5. Each recursion ends, so both sides do the same steps.
LINEAR = {n: (damping * np.eye(n) + np.eye(n, k=1), np.eye(n)[-1]) for n, damping in ((2, 1.0), (3, 1.0), (4, 0.7))}


def windy_dubins():
    problem = fs.load("dubins")
    rates = dict(problem.plant.dynamics)
    rates[problem.plant.x[2]] += sp.Symbol("w")
    plant = problem.plant.replace(dynamics=rates, inputs={"omega": (-1.3, 1.3)}, disturbances={"w": (-0.3, 0.3)})
    return problem.replace(plant=plant, mpc=None)


def windy_pendulum():
    rates, keys = {"angle": "rate", "rate": "sin(angle) + u + w"}, {"step": 0.1, "disturbances": {"w": (-0.2, 0.2)}}
    plant = fs.Plant({"angle": (-1.2, 1.2), "rate": (-2, 2)}, {"u": (-0.7, 0.7)}, rates, **keys)
    return fs.Problem(plant, 0, ["-1 <= angle <= 1"])


# The problem, the peer's span of time, and the true margin where it is known.
GRIDS = {
    "Dubins": (lambda: fs.load("dubins"), 0.5, oracle.dubins),
    "Dubins, radius 0.5": (lambda: fs.load("dubins", radius=0.5), 0.5, partial(oracle.dubins, radius=0.5)),
    "Dubins, radius 1.5": (lambda: fs.load("dubins", radius=1.5), 0.5, partial(oracle.dubins, radius=1.5)),
    "Dubins, disturbed": (windy_dubins, 0.5, oracle.dubins),
    "pendulum, disturbed": (windy_pendulum, 0.5, oracle.pendulum),
    "two tanks": (lambda: fs.load(Path(__file__).with_name("plants") / "tanks.toml"), 20, None),
}


def tally(name, count, inside):
    """The nodes inside; or, against the true set, the share that is found and the nodes that are wrongly safe."""
    make, _, truth = GRIDS[name]
    if truth is None:
        return f"{inside.sum():,} nodes"
    margin = truth(Grid.over(make().plant, count).states(np.arange(inside.size)).T).reshape(inside.shape)
    return f"{inside[margin <= 0].mean():.2%} with {inside[margin > 0.01].sum()} wrongly safe"


def ours_on_grid(name, count):
    problem = GRIDS[name][0]()
    fs.largest_efr(problem, grid=11)  # compiles
    seconds, region = timed(lambda: fs.largest_efr(problem, grid=count))
    return seconds, tally(name, count, region.efr)


def theirs_on_grid(name, count):
    _, seconds, safe = reachability(GRIDS[name][0](), count, GRIDS[name][1])
    return seconds, tally(name, count, safe)


def beside_reachability(name, count):
    ((ours, found), _), ((theirs, their_found), _) = (fresh(job, name, count) for job in (ours_on_grid, theirs_on_grid))
    row(f"largest EFR, {name}, {count} a side", ours, "hj-reachability", theirs, f"{found}, against {their_found}")


def linear_problem(A, B):
    names = [f"x{i}" for i in range(len(A))]
    sums = [" + ".join(f"{a}*{z}" for a, z in zip(line, [*names, "u"], strict=True)) for line in np.c_[A, B]]
    plant = fs.Plant(
        dict.fromkeys(names, (-5, 5)), {"u": (-0.5, 0.5)}, dict(zip(names, sums, strict=True)), kind="discrete"
    )
    return fs.Problem(plant, constraints=[f"-5 <= {x} <= 5" for x in names])


def our_polytope(problem):
    lowered.cache_clear()
    return fs.largest_efr(problem, grid=2).polytope


def their_polytope(A, B):
    return invariant_polytope(A, B, [5] * len(A), 0.5)


def four_states(count):
    fs.largest_efr(fs.load("cart_pole"), grid=5)  # compiles
    seconds, region = timed(lambda: fs.largest_efr(fs.load("cart_pole"), grid=count))
    return seconds, float(region.efr.mean()), float(region.unknown.mean())


def main(dubins=101, cart=41, sizes=(2, 3, 4)):
    for name in GRIDS:
        beside_reachability(name, dubins)

    their_polytope(0.5 * np.eye(2), np.ones(2))  # imports
    for n in sizes:
        problem = linear_problem(*LINEAR[n])
        ours, polytope = timed(lambda problem=problem: our_polytope(problem), 3)
        theirs, peer = timed(lambda n=n: their_polytope(*LINEAR[n]))
        gap = abs((peer.A @ polytope.vertices.T).max(1) - peer.b).max()
        note = f"{len(polytope.b)} and {len(peer.b)} facets, within {gap:.0e}"
        row(f"largest EFR, linear, {n} states", ours, "polytope", theirs, note)
        alone, _ = timed(lambda problem=problem: PolytopeSet.of(lowered(problem), None), 3)
        row("the same from its matrices, as the peer has them", alone, "polytope", theirs)

    (seconds, share, unknown), memory = fresh(four_states, cart)
    row(f"largest EFR, cart-pole {cart}⁴", seconds, note=f"{memory:.0f} MB; {share:.1%} inside, {unknown:.1%} unknown")


if __name__ == "__main__":
    main()
