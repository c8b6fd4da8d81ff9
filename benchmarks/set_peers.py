"""The peers for the largest EFR: hj-reachability on a grid, and polytope for a linear plant."""

import time

import numpy as np
import sympy as sp


def reachability(problem, count, span):
    """Seconds to compile, seconds to solve, and the safe nodes. It runs until a `span` of time changes no sign.

    The plant is affine in its one input, and in its one disturbance if it has one.
    """
    import hj_reachability as hj
    import jax.numpy as jnp

    plant, start = problem.plant, time.perf_counter()
    rates, ranges = sp.Matrix(plant.f).applyfunc(plant.bind), plant.ranges(plant.inputs + plant.disturbances)
    middle = dict(zip(plant.u + plant.w, ranges.mean(1), strict=True))
    pushes = [(rates.subs(z, high) - rates.subs(z, low)) / 2 for z, (low, high) in zip(middle, ranges, strict=True)]
    drift, push, gust = (
        sp.lambdify([plant.x], list(each.subs(middle)), "jax") for each in (rates, *pushes, 0 * rates)[:3]
    )

    class Plant(hj.ControlAndDisturbanceAffineDynamics):
        def open_loop_dynamics(self, state, _):
            return jnp.array(drift(state))

        def control_jacobian(self, state, _):
            return jnp.array(push(state))[:, None]

        def disturbance_jacobian(self, state, _):
            return jnp.array(gust(state))[:, None]

    dynamics = Plant("max", "min", *[hj.sets.Box(-jnp.ones(1), jnp.ones(1))] * 2)
    grid = hj.Grid.from_lattice_parameters_and_boundary_conditions(
        hj.sets.Box(*plant.window.T),
        (count,) * len(plant.x),
        periodic_dims=tuple(index for index, state in enumerate(plant.states) if state.periodic),
    )
    settings = hj.SolverSettings.with_accuracy("medium", hamiltonian_postprocessor=hj.solver.backwards_reachable_tube)

    def advance(values, duration):
        return hj.step(settings, dynamics, grid, 0.0, values, -duration, progress_bar=False).block_until_ready()

    rows = [plant.bind(plant.expand(h)) for constraint in problem.constraints for h, _ in constraint.rows]
    values = -jnp.array(sp.lambdify(plant.x, rows, "jax")(*jnp.moveaxis(grid.states, -1, 0))).max(0)
    advance(values, span / 500)
    compiled = time.perf_counter()
    for _ in range(20):
        before, values = values, advance(values, span)
        if ((before >= 0) == (values >= 0)).all():
            break
    return compiled - start, time.perf_counter() - compiled, np.asarray(values >= 0)


def invariant_polytope(A, B, limits, push):
    """The largest control invariant set of x' = A x + B u, with |x_i| <= limits[i] and |u| <= push."""
    import polytope as pc

    n, inputs = len(A), np.outer([1, -1], np.eye(len(A) + 1)[-1])
    kept = pc.box2poly(np.outer(limits, [-1, 1]))
    while True:
        lifted = pc.Polytope(np.vstack([kept.A @ np.c_[A, B], inputs]), np.append(kept.b, [push, push]))
        before = pc.projection(lifted, list(range(1, n + 1)), solver="fm")
        following = kept.intersect(before)
        if (following.b[:, None] + 1e-7 >= following.A @ pc.extreme(kept).T).all():
            return kept
        kept = following
