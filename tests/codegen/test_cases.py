"""Cases that ordinary tools get wrong, on every target."""

import math

import casadi as ca
import numpy as np
import pytest
import sympy as sp
from sympy.codegen.matrix_nodes import MatrixSolve

import feasym as fs
from feasym.codegen.generate import TARGETS
from feasym.symbolic.parsing import Scope, parse

x, y, x0, x1, e, t = sp.symbols("x y x0 x1 e t")
q = sp.Function("q")(t)
odd = (*sp.symbols(r"lambda \alpha np t0 out a0"), sp.Symbol('"""*/\n'))
on_every_target = pytest.mark.parametrize("target", TARGETS)

VALUES = [
    (sp.Mod(x, 3), -1, 2),
    (-2 * sp.Mod(x, 3), 1, -2),
    (sp.Mod(x, 3), 1e17, 1),
    (sp.real_root(x, 3), -8, -2),
    (parse("cbrt(x)", Scope.of([x], "")), -8, -2),
    (sp.Piecewise((1 / x, x > 1), (x, True)), 0, 0),
    (sp.log(1 + sp.exp(x)), 800, 800),
    (sp.log(sp.exp(x) + 2 * sp.exp(-x)), -800, 800 + math.log(2)),
    (sp.diff(1 / (1 + sp.exp(-x)), x), -800, 0),
    (sp.diff(sp.Abs(x), x), -2, -1),
    (sp.sinc(x), 0, 1),
    (x - 4.347249999999999, 4.347249999999999, 0),
    (2**71 * x, 1, 2.3611832414348226e21),
    (x**4, np.array([100000]), 1e20),
    (sp.floor(x / 49), 49, 1),
    (sp.atan2(-x, -1), 0, math.pi),
    (sp.erfc(x), 6, math.erfc(6)),
    (sp.Max(x, 0), math.nan, math.nan),
    (sp.Min(x, 0), math.nan, math.nan),
]
SLOPES = [
    (sp.sqrt(sp.Max(0, x**2 - 4)), 1, 0),
    (x * sp.Heaviside(x), 2, 1),
    (sp.Abs(x), -2, -1),
    (1 / (1 + sp.exp(-x)), -800, 0),
    (sp.log(1 + sp.exp(x)), 800, 1),
    (sp.log(1 + sp.exp(x)), 0, 0.5),
    (sp.sinc(x), 0, 0),
    (sp.acos(sp.Min(1, sp.Max(-1, x))), 3, 0),
    (sp.Piecewise((sp.sqrt(x), x > 0), (0, True)), -1, 0),
]


@on_every_target
@pytest.mark.parametrize(("cases", "options"), [(VALUES, {}), (SLOPES, {"jacobian": x})], ids=["values", "slopes"])
def test_hard_points(target, cases, options):
    f = fs.generate([x], [case[0] for case in cases], target=target, **options)
    for index, (expression, point, right) in enumerate(cases):
        np.testing.assert_allclose(f(point).ravel()[index], right, rtol=2e-15, err_msg=str(expression))


@on_every_target
def test_names_are_never_code(target):
    outputs = [sp.sin(x1) + sp.sin(x1) ** 2, e + sp.E, q * q.diff(t), sum(k * s for k, s in enumerate(odd))]
    f = fs.generate([x0, x1, e, [q, q.diff(t)], odd], outputs, target=target)
    np.testing.assert_allclose(
        f(5, 1, 2, [3, 4], range(7)), [1.5495444030814677, 4.718281828459045, 12, 91], rtol=1e-15
    )


@on_every_target
def test_shapes_and_broadcasting(target):
    column = fs.generate([x], sp.Matrix([x, 1]), target=target)
    assert column(np.arange(3)).tolist() == [[0, 1], [1, 1], [2, 1]]
    assert column(np.empty((0, 4))).shape == (0, 4, 2)
    f = fs.generate([[x, y], e], sp.Matrix([[x * y, e, 0], [x**2, y, 1]]), jacobian=[x, y], target=target)
    assert f(np.ones((5, 1, 2)), np.ones(4)).shape == (5, 4, 2, 3, 2)
    assert f([2, 3], 0).tolist() == [[[3, 2], [0, 0], [0, 0]], [[4, 0], [0, 1], [0, 0]]]
    assert isinstance(fs.generate([x], x + 1, target=target)(1), np.float64)


@on_every_target
def test_a_sparse_hessian_fills_the_dense_one(target):
    f = fs.generate([[x, y, e]], x**3 * y + e, hessian=[x, y, e], sparse=True, target=target)
    dense = np.zeros(f.shape)
    dense[f.nonzeros] = f([2.0, 5.0, 1.0])
    assert dense.tolist() == [[60, 12, 0], [12, 0, 0], [0, 0, 0]]
    assert len(f.nonzeros[0]) == 3


@on_every_target
def test_linear_solves_pivot(target):
    matrix, right = sp.ImmutableMatrix([[x, 1, 0], [2, y, 1], [0, 1, 3]]), sp.ImmutableMatrix([1, x, y])
    f = fs.generate([x, y], [MatrixSolve(matrix, right), sp.MatMul(sp.Inverse(matrix), right)], target=target)
    expected = np.linalg.solve([[0, 1, 0], [2, 4, 1], [0, 1, 3]], [1, 0, 4])
    np.testing.assert_allclose(f(0, 4), [expected] * 2, rtol=1e-14)


def test_every_function_and_its_second_derivative_is_verified():
    names = "sin cos tan cot sec csc sinh cosh tanh coth sech csch asin acos atan acot asec acsc asinh acosh atanh"
    names += " acoth asech acsch exp log erf erfc sinc floor ceiling frac sign Abs Heaviside sqrt cbrt"
    outputs = [getattr(sp, name)(x) for name in names.split()] + [sp.atan2(x, y), x**y, sp.Mod(x, y), sp.Max(x, y, 1)]
    for options in ({}, {"hessian": [x, y]}):
        report = fs.generate([x, y], outputs, **options).report
        assert min(output.compared for output in report.outputs) >= 10


def test_numpy_buffers_serve_a_batch_of_several_blocks():
    outputs = [x, x, 2, -x * y, x * y, sp.sin(-3 * x / y) - 3 * x / y, -x - y, sp.Max(-x * y, y) / (-y), (y - x) ** 2]
    a, b = np.random.default_rng(0).uniform(-2, 2, (2, 3, 7001))
    expected = np.stack(np.broadcast_arrays(*sp.lambdify([x, y], outputs)(a, b)), -1)
    np.testing.assert_allclose(fs.generate([x, y], outputs, target="numpy")(a, b), expected, rtol=1e-9, atol=1e-12)


def test_the_casadi_target_composes():
    f = fs.generate([[x, y]], sp.Matrix([[x, y], [x * y, 1]]), target="casadi").casadi
    z = ca.MX.sym("z", 2)
    assert ca.Function("g", [z], [2 * f(z)])([2, 3]).full().tolist() == [[4, 6], [12, 2]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fs.generate([x, sp.Symbol("x", real=True)], x), "two different symbols"),
        (lambda: fs.generate([x], x**2, jacobian=sp.Symbol("x", real=True)), "two different symbols"),
        (lambda: fs.generate([x], sp.Symbol("x", real=True)), "two different symbols"),
        (lambda: fs.generate([x], x + y), '"y", and no argument'),
        (lambda: fs.generate([q], q.diff(t)), "no argument"),
        (lambda: fs.generate([x], sp.besselj(0, x)), "no rule for besselj"),
        (lambda: fs.generate([x], sp.I * x), "no rule for ImaginaryUnit"),
        (lambda: fs.generate([x], "x + 1"), "SymPy expression"),
        (lambda: fs.generate([x], x, target="rust"), "not one of"),
        (lambda: fs.generate([x], x, domain={x: (1, 0)}), "pair"),
        (lambda: fs.generate([[x, y]], x)([1, 2, 3]), "length 2"),
        (lambda: fs.generate([x], x)(1, 2), "got 2 arguments"),
        (lambda: fs.generate([x], x)(1j), "real numbers"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(fs.ModelError, match=words):
        call()


def test_only_the_c_target_needs_a_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert fs.generate([x], 3 * x)(2) == 6
    with pytest.raises(fs.ModelError, match="needs a C compiler"):
        fs.generate([x], 3 * x, target="c")
