"""Generated code against SymEngine's LLVM, `lambdify` and CasADi's buffered map."""

import tempfile
import timeit

import casadi as ca
import numpy as np
import symengine
import sympy as sp
from harness import fresh, row, timed

import feasym as fs
from feasym.codegen.lowering import lower

POINTS = 100_000


def with_jacobian(variables, f, nonzeros=False):
    """The values and their derivatives as one list, which every side is given."""
    slopes = symengine.Matrix(list(f)).jacobian(symengine.Matrix(variables))
    return variables, [*f, *(sp.sympify(entry) for entry in slopes if entry != 0 or not nonzeros)]


def hjb_residual():
    problem, (x1, x2) = fs.load("pendulum"), sp.symbols("x1 x2")
    value = sum(0.1 * (1 + i + j) * x1**i * x2**j for i in range(5) for j in range(5) if 2 <= i + j <= 4)
    return [x1, x2], [fs.hjb_residual(problem, value)]


def arm():
    plant = fs.load("two_link_arm").plant
    return with_jacobian([*plant.x, *plant.u], [plant.bind(f) for f in plant.f])


def quadrotor():
    x, u = sp.symbols("s:12"), sp.symbols("u:4")
    (roll, pitch, yaw), spin, inertia = x[6:9], sp.Matrix(x[9:]), sp.diag(0.02, 0.03, 0.04)
    turn = sp.rot_axis3(-yaw) * sp.rot_axis2(-pitch) * sp.rot_axis1(-roll)
    s, c, t = sp.sin(roll), sp.cos(roll), sp.tan(pitch)
    angles = sp.Matrix([[1, s * t, c * t], [0, c, -s], [0, s / sp.cos(pitch), c / sp.cos(pitch)]]) * spin
    f = [
        *x[3:6],
        *(turn[:, 2] * u[0] / 1.3 - sp.Matrix([0, 0, 9.81])),
        *angles,
        *(inertia.inv() * (sp.Matrix(u[1:]) - spin.cross(inertia * spin))),
    ]
    return with_jacobian([*x, *u], f, nonzeros=True)


def links(count):
    """A chain of unit masses: its variables, mass matrix and forcing."""
    q, v, u = sp.symbols(f"q:{count}"), sp.symbols(f"v:{count}"), sp.Symbol("u")
    mass = sp.Matrix(count, count, lambda i, j: (count - max(i, j)) * sp.cos(q[i] - q[j]))
    forcing = [
        u * int(i == 0)
        - 9.81 * (count - i) * sp.sin(q[i])
        - sum((count - max(i, j)) * sp.sin(q[i] - q[j]) * v[j] ** 2 for j in range(count))
        for i in range(count)
    ]
    return [*q, *v, u], mass, sp.Matrix(forcing)


def link_equations(count):
    variables, mass, forcing = links(count)
    plant = fs.from_mass_matrix(mass, forcing, dict.fromkeys(variables[:-1], (-3, 3)), {variables[-1]: (-1, 1)})
    return variables, sp.Matrix(plant.f)


def five_link():
    variables, mass, forcing = links(5)
    return with_jacobian(variables, [*variables[5:10], *mass.LUsolve(forcing, iszerofunc=lambda e: e == 0)])


def buffered_map(variables, outputs, points):
    x = ca.SX.sym("x", len(variables))
    graph = lower(outputs, dict(zip(variables, x.elements(), strict=True)))
    buffer, run = ca.Function("f", [x], [graph], {"cse": True}).map(len(points)).buffer()
    out = np.empty((len(points), len(outputs)))
    buffer.set_arg(0, points.data)
    buffer.set_res(0, out.data)
    return lambda: (run(), buffer, out)[-1]


def compare(name, variables, outputs):
    points = np.random.default_rng(0).uniform(-1, 1, (POINTS, len(variables)))
    native, plain = (fs.generate([variables], outputs, target=target) for target in ("native", "numpy"))
    llvm = symengine.Lambdify(variables, outputs, backend="llvm", cse=True)
    lambdified = sp.lambdify(variables, outputs, cse=True, docstring_limit=0)
    ours, found = timed(lambda: native(points), 15)
    theirs, expected = timed(lambda: llvm(points), 15)
    row(
        f"{name}, native",
        ours,
        "SymEngine LLVM",
        theirs,
        f"within {np.abs(found - expected.reshape(found.shape)).max():.0e}",
    )
    numpy_time, casadi_time = (
        timed(lambda: lambdified(*points.T), 5)[0],
        timed(buffered_map(variables, outputs, points), 3)[0],
    )
    row(
        f"{name}, native", ours, *min([("lambdify", numpy_time), ("CasADi map", casadi_time)], key=lambda peer: peer[1])
    )
    row(f"{name}, NumPy target", timed(lambda: plain(points), 5)[0], "lambdify", numpy_time)
    point = points[0].copy()
    one, peer = (min(timeit.repeat(lambda f=f: f(point), number=5000, repeat=5)) / 5000 for f in (native, llvm))
    row(f"{name}, one point", one, "SymEngine LLVM", peer)


def verified_jacobian(count):
    variables, f = link_equations(count)
    return timed(lambda: fs.generate([variables], f, jacobian=variables) and None)[0]


def sympy_jacobian(count):
    variables, mass, forcing = links(count)
    f = sp.Matrix([*variables[count:-1], *mass.LUsolve(forcing, iszerofunc=lambda e: e == 0)])
    return timed(lambda: sp.lambdify(variables, f.jacobian(variables), cse=True, docstring_limit=0) and None)[0]


def main():
    for name, build in (("HJB residual", hjb_residual), ("arm", arm), ("quadrotor", quadrotor), ("5-link", five_link)):
        compare(name, *build())
    with tempfile.TemporaryDirectory() as empty:
        five, ten = (fresh(verified_jacobian, count, XDG_CACHE_HOME=empty)[0] for count in (5, 10))
    row("5-link, to a verified Jacobian, empty cache", five, "jacobian and lambdify", fresh(sympy_jacobian, 5)[0])
    row("10-link, the same", ten)
