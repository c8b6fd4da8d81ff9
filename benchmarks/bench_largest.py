"""The largest EFR beside hj-reachability and polytope, and the memory of a 4-state grid."""

import sys
from pathlib import Path

import numpy as np
from harness import fresh, row, timed
from set_peers import invariant_polytope, reachability

import feasym as fs
from feasym.solvers.core.model import lowered
from feasym.solvers.viability.polytope_set import PolytopeSet

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import largest_oracle as oracle

# x' = A x + B u, with |x_i| <= 5 and |u| <= 0.5. Each recursion ends, so both sides do the same steps.
LINEAR = {n: (damping * np.eye(n) + np.eye(n, k=1), np.eye(n)[-1]) for n, damping in ((2, 1.0), (3, 1.0), (4, 0.7))}


def wrong_nodes(states, safe, lost):
    margin = oracle.dubins(states)
    return int((safe & (margin > 0.01)).sum() + (lost & (margin < -0.01)).sum())


def our_dubins(count):
    problem = fs.load("dubins")
    fs.largest_efr(problem, grid=11)  # compiles
    seconds, region = timed(lambda: fs.largest_efr(problem, grid=count))
    return seconds, wrong_nodes(region.states, region.efr, ~region.efr), int(region.unknown.sum())


def their_dubins(count):
    problem = fs.load("dubins")
    _, seconds, safe = reachability(problem, count, 0.5)
    return seconds, wrong_nodes(fs.feasibility_map(problem, 0, grid=count, closed_loop=False).states, safe, ~safe)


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
    (ours, wrong, unknown), _ = fresh(our_dubins, dubins)
    (theirs, their_wrong), _ = fresh(their_dubins, dubins)
    note = f"wrong nodes {wrong} and {their_wrong}; {unknown} of ours unknown, which count as lost"
    row(f"largest EFR, Dubins {dubins}³", ours, "hj-reachability", theirs, note)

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
