"""Interval bounds beside mpmath.iv, and whole proofs, which have no peer."""

import sys
import time
from pathlib import Path

import casadi as ca
import numpy as np
import sympy as sp
from harness import row, timed
from mpmath import iv

import feasym as fs
from feasym.solvers.proofs.api import search
from feasym.solvers.proofs.search import Boxes, Verdict, branch_and_bound
from feasym.solvers.proofs.system import IntervalModel

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from proof_oracle import QUADRATIC, dubins_lost, pendulum_share, ring, sampled_level, van_der_pol


def per_box(problem, value, policy, budget):
    """The mean-value bound of dV/dt: inside the search, which is made to halve every box, and in mpmath.iv."""
    plant, system = problem.plant, IntervalModel(problem, False)
    rates = [plant.bind(f).subs(dict(zip(plant.u, policy, strict=True))) for f in plant.f]
    change = sum(sp.diff(value, x) * f for x, f in zip(plant.x, rates, strict=True))
    bounds = system.bounds(system.x, [ca.vec(system.of_states([change])(system.x))])

    def judge(boxes):
        return Verdict(bounds(boxes.low, boxes.high)[1][0] == -np.inf)

    ours, outcome = timed(lambda: branch_and_bound(judge, Boxes.roots(plant.window), budget), 3)
    modules = [{"sin": iv.sin, "cos": iv.cos}]
    at_middle = sp.lambdify(plant.x, change, modules, cse=True)
    on_box = sp.lambdify(plant.x, [change, *(sp.diff(change, x) for x in plant.x)], modules, cse=True)

    def peer(low, high):
        box = [iv.mpf(ends) for ends in zip(low, high, strict=True)]
        plain, *slopes = on_box(*box)
        form = at_middle(*(side.mid for side in box)) + sum(s * (b - b.mid) for s, b in zip(slopes, box, strict=True))
        return float(min(plain.b, form.b)) - float(max(plain.a, form.a))

    some = outcome.undecided[:: 1 + len(outcome.undecided) // 200]
    theirs, widths = timed(lambda: list(map(peer, some.low.T.tolist(), some.high.T.tolist(), strict=False)), 3)
    ratio = np.median(np.ptp(bounds(some.low, some.high), axis=0)[0] / widths)
    return ours / outcome.judged, "mpmath.iv", theirs / len(some), f"our bounds are {ratio:.2f} times as wide"


def checked(name, problem, given, **keys):
    """The search and the checker apart, in CPU time."""
    start = time.process_time()
    found = search(problem, given, **keys)
    searched = time.process_time()
    fs.check(found)
    ratio = (time.process_time() - searched) / (searched - start)
    level = f"; V <= {found.level:.4g}" if hasattr(found, "level") else ""
    row(f"search, {name}", searched - start, note=f"the checker takes {ratio:.2g} times that{level}")


def main(budget=1_000_000):
    pendulum, limited, dubins, arm = map(fs.load, ("pendulum", "limited_pendulum", "dubins", "two_link_arm"))
    solution, oscillator = fs.solve_hjb(pendulum, degree=6), van_der_pol()
    quadratic = fs.certify(oscillator, QUADRATIC).value
    row("a box of the pendulum's degree-6 dV/dt", *per_box(pendulum, solution.value, solution.policy, budget // 10))
    row("a box of the oscillator's dV/dt", *per_box(oscillator, quadratic, (), budget // 10))

    for name, problem, given, policy in (
        ("pendulum, degree 6", pendulum, solution, solution.policy),
        ("reversed Van der Pol", oscillator, QUADRATIC, ()),
    ):
        seconds, found = timed(lambda: fs.certify(problem, given, budget=budget))  # noqa: B023
        share = found.level / sampled_level(problem, found.value, policy)
        row(f"level set, {name}", seconds, note=f"{share:.1%} of the sampled level")
    region = fs.largest_efr(limited)
    seconds, found = timed(lambda: fs.certify(limited, region, budget=budget))
    inner, outer = np.array(found.shares) / pendulum_share()
    row("inner and outer sets, limited pendulum", seconds, note=f"{inner:.1%} and {outer:.1%} of the true set")

    region = fs.largest_efr(dubins, grid=41)
    seconds, found = timed(lambda: fs.certify(dubins, region, budget=budget))
    share = (found.proven & ~found.efr)[dubins_lost(found.states)].mean()
    row("lost states, Dubins car, 41³", seconds, note=f"{share:.1%} of the truly lost nodes")
    solution = fs.solve_hjb(arm, degree=4)
    seconds, found = timed(lambda: fs.certify(arm, solution, budget=budget))
    row("level set, two-link arm, degree 4", seconds, note=f"V <= {found.level:.4g}")

    law, braking = "-3*angle - 2*rate", fs.load("braking")
    for name, problem, given in (
        ("pendulum, degree 6", pendulum, fs.solve_hjb(pendulum, degree=6)),
        ("ring of six states", *ring(3)),
        ("ring of eight states", *ring(4)),
        ("a policy's map, limited pendulum", limited, fs.feasibility_map(limited, law, grid=101)),
        ("an MPC's map, braking", braking, fs.feasibility_map(braking)),
        ("inner and outer sets, limited pendulum", limited, fs.largest_efr(limited)),
        ("inner polytope, braking", braking, fs.largest_efr(braking)),
    ):
        checked(name, problem, given, budget=budget)
    checked("barrier, limited pendulum", limited, "2*angle**2 + 2*angle*rate + rate**2 <= 0.1", rate=0.01)


if __name__ == "__main__":
    main()
