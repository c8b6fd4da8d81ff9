"""The derivatives of the step map, from those of the plant's rates."""

from typing import Any

import casadi as ca

from feasym.solvers.core.model import Model
from feasym.symbolic.sampling import advance

_EXACT_HESSIAN = 6000  # instructions


def step_derivatives(model: Model, costate: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
    """The next state F, its Jacobian in z = [x, u], and the Hessian of costate·F.

    The integrator carries the sensitivity S = dy/dz along with the state y. Each rate f(y, u) that it evaluates adds
    Sᵀ ∇²(q·f) S to the Hessian, where q is the derivative of costate·F by that rate. Where this sum would be long,
    the rates of an RK4 substep all count at its midpoint. That can cost an iteration, and never changes the solution.
    """
    (method, substeps), z, n = model.sampling, ca.vertcat(model.x, model.u), model.x.numel()
    if method in ("discrete", "exact"):
        after = model.next_state
        return after, ca.jacobian(after, z), ca.hessian(ca.dot(costate, after), z)[0]
    h, q, inputs = model.substep_time, ca.SX.sym("q", n), ca.SX.eye(z.numel())[n:, :]
    f, rest = model.rate(model.t, model.x, h), ca.vertcat(model.u, model.w, model.p, model.t)
    first = ca.Function("first", [model.x, rest], [f, ca.jacobian(f, z)], {"cse": True})
    second = ca.Function("second", [model.x, rest, q], [ca.hessian(ca.dot(q, f), z)[0]], {"cse": True})
    points: list[tuple[ca.SX, ca.SX]] = []
    nudges: list[ca.SX] = []

    def with_sensitivity(_: Any, both: ca.SX) -> ca.SX:
        points.append((both[:, 0], ca.vertcat(both[:, 1:], inputs)))
        rate, jacobian = first(both[:, 0], rest)
        return ca.horzcat(rate, ca.mtimes(jacobian, points[-1][1]))

    def nudged(_: Any, y: ca.SX) -> ca.SX:
        nudges.append(ca.SX.sym("nudge", n))
        return first(y, rest)[0] + nudges[-1]

    def stepped(rate: Any, y: ca.SX, held: ca.SX) -> ca.SX:
        for _ in range(substeps):
            y = advance(method, 1, rate, model.t, y, h)
        for state, index in model.plant.held.items():
            y[state, :] = held[index, :]
        return y

    both = stepped(with_sensitivity, ca.horzcat(model.x, ca.SX.eye(z.numel())[:n, :]), ca.horzcat(model.u, inputs))
    product = ca.dot(costate, stepped(nudged, model.x, model.u))
    symbols = ca.vertcat(*nudges)
    weights = ca.vertsplit(ca.substitute(ca.gradient(product, symbols), symbols, ca.SX.zeros(symbols.shape)), n)
    each = second.n_instructions() + z.numel() * (
        2 * second.nnz_out() + z.numel() * len(set(second.sparsity_out(0).row()))
    )
    if method == "rk4" and len(points) * each > _EXACT_HESSIAN:
        points, weights = points[2::4], [sum(weights[k : k + 4]) for k in range(0, len(weights), 4)]
    hessian = ca.SX(z.numel(), z.numel())
    for (y, S), weight in zip(points, weights, strict=True):
        hessian += ca.mtimes(S.T, ca.mtimes(second(y, rest, weight), S))
    return both[:, 0], both[:, 1:], hessian
