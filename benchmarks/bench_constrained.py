"""Constrained policies: the improvement step against IPOPT, the policy against a DAQP MPC, and four states' memory."""

import casadi as ca
import numpy as np
from harness import fresh, row, timed
from solver_loop import IPOPT, QUIET, SolverLoop

import feasym as fs
from feasym.solvers.constrained import indirect
from feasym.solvers.constrained.lattice import Lattice
from feasym.solvers.constrained.law import Law
from feasym.solvers.constrained.starts import largest_set, sample


def improvement(resolution, calls):
    """One step on braking from the same table. IPOPT gets its gradient from CasADi's linear interpolant."""
    blank = Law(fs.load("braking"), 1.0, "")
    task, lattice = blank.task, Lattice.over(blank.task, resolution)
    equation = indirect.within(lattice, blank, largest_set(task))
    *_, last = indirect.policy_iteration(equation, np.zeros((lattice.states.shape[1], 1)))
    cold = np.zeros_like(last.choice.inputs)
    ours, choice = timed(lambda: equation.improve(cold, last.W), 3)

    table = last.W[equation.owner].reshape(lattice.shape).ravel(order="F")
    value, polytope = ca.interpolant("value", "linear", lattice.axes, table), equation.guard.polytope
    x, u = ca.MX.sym("x", 2), ca.MX.sym("u")
    after, cost = ca.Function("step", [task.model.x, task.model.u], [task.after, task.stage])(x, u)
    program = {"x": u, "p": x, "f": cost + value(after), "g": ca.mtimes(ca.DM(polytope.A), after) - polytope.b}
    # The table has kinks, on which IPOPT would otherwise spend all its iterations.
    solver = ca.nlpsol("improve", "ipopt", program, QUIET | IPOPT | {"ipopt.max_iter": 20, "ipopt.tol": 1e-4})
    chosen = np.random.default_rng(0).choice(np.flatnonzero(lattice.shares[equation.inside]), calls)
    theirs, found = timed(
        lambda: [float(solver(x0=0, p=equation.states[k], lbx=-10, ubx=0, ubg=1e-9)["f"]) for k in chosen]
    )
    note = f"summed minima {choice.total[chosen].sum():.2f} and {sum(found):.2f}"
    row("improvement step on braking, a state", ours / len(cold), "IPOPT", theirs / calls, note)


def policy_step(resolution, count):
    problem = fs.load("braking")
    policy = fs.solve_constrained(problem, resolution=resolution, grid=41)
    same = (n for n in range(1, 40) if (fs.feasibility_map(problem, fs.MPC(n), grid=41).efr >= policy.region.efr).all())
    peer = SolverLoop(problem.replace(mpc=fs.MPC(horizon := next(same))), "daqp")
    x = sample(policy.law.task, count, 1, 0.0)
    plans, _ = peer.solve(x, np.zeros((horizon, count)))
    states = np.ascontiguousarray(x.T)
    ours, _ = timed(lambda: policy(states), 5)
    theirs, (_, solved) = timed(lambda: peer.solve(x, plans), 3)
    note = f"with the region test; the MPC solved {solved.mean():.1%}"
    row("policy on braking, a state", ours / count, f"DAQP, horizon {horizon}", theirs / count, note)


def cart_pole(resolution):
    seconds, policy = timed(lambda: fs.solve_constrained(fs.load("cart_pole"), resolution=resolution))
    task, x = policy.law.task, sample(policy.law.task, 1000, 1, 0.0).T
    inside = policy.region.contains(x)
    run = fs.simulate(task.problem, policy.law, x[inside], 15)
    return seconds, float(inside.mean()), int((run.violated_at >= 0).sum())


def main(tiny=False):
    improvement(*((21, 5) if tiny else (161, 200)))
    policy_step(*((21, 256) if tiny else (161, 256 * 32)))
    (seconds, share, violations), memory = fresh(cart_pole, 7 if tiny else None)
    note = f"{memory:.0f} MB; {share:.1%} of the largest EFR; {violations} violations"
    row("policy iteration on the cart-pole", seconds, note=note)


if __name__ == "__main__":
    main()
