"""The largest EFR beside hj-reachability and polytope, and the memory of a 4-state grid."""

import sys
import time
from pathlib import Path

import numpy as np
from harness import fresh, row, timed

import feasym as fs
from feasym.solvers.core.model import lowered
from feasym.solvers.feasibility.largest.polytope_set import PolytopeSet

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
    """In spans of half a second, until one changes no node's sign."""
    import hj_reachability as hj
    import jax.numpy as jnp

    class Car(hj.ControlAndDisturbanceAffineDynamics):
        def open_loop_dynamics(self, state, _):
            return jnp.array([jnp.cos(state[2]), jnp.sin(state[2]), 0.0])

        def control_jacobian(self, *_):
            return jnp.array([[0.0], [0.0], [1.0]])

        def disturbance_jacobian(self, *_):
            return jnp.zeros((3, 1))

    car = Car("max", "min", hj.sets.Box(-jnp.ones(1), jnp.ones(1)), hj.sets.Box(jnp.zeros(1), jnp.zeros(1)))
    window = hj.sets.Box(np.array([-3, -3, -np.pi]), np.array([3, 3, np.pi]))
    grid = hj.Grid.from_lattice_parameters_and_boundary_conditions(window, (count,) * 3, periodic_dims=2)
    settings = hj.SolverSettings.with_accuracy("medium", hamiltonian_postprocessor=hj.solver.backwards_reachable_tube)

    def span(values, duration):
        return hj.step(settings, car, grid, 0.0, values, -duration, progress_bar=False).block_until_ready()

    values = jnp.linalg.norm(grid.states[..., :2], axis=-1) - 1
    span(values, 1e-3)  # compiles
    start = time.perf_counter()
    for _ in range(20):
        before, values = values, span(values, 0.5)
        if ((before >= 0) == (values >= 0)).all():
            break
    safe = np.asarray(values >= 0)
    return time.perf_counter() - start, wrong_nodes(np.asarray(grid.states, float), safe, ~safe)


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
    import polytope as pc

    n, push = len(A), np.outer([1, -1], np.eye(len(A) + 1)[-1])
    kept = pc.box2poly([[-5, 5]] * n)
    while True:
        lifted = pc.Polytope(np.vstack([kept.A @ np.c_[A, B], push]), np.append(kept.b, [0.5, 0.5]))
        before = pc.projection(lifted, list(range(1, n + 1)), solver="fm")
        following = kept.intersect(before)
        if (following.b[:, None] + 1e-7 >= following.A @ pc.extreme(kept).T).all():
            return kept
        kept = following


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
