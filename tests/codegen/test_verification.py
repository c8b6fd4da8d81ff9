"""The verifier accepts right code, rejects wrong code, and says what it did."""

import math
from dataclasses import replace

import casadi as ca
import numpy as np
import pytest
import sympy as sp
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import feasym as fs
from feasym.codegen.arguments import specify
from feasym.codegen.generate import TARGETS
from feasym.codegen.operations import OPERATIONS
from feasym.codegen.program import CONSTANT, INPUT
from feasym.codegen.targets import numpy as numpy_target
from feasym.codegen.verification.check import Verifier
from feasym.codegen.verification.proof import proved
from feasym.codegen.verification.report import VerificationError

x, y = sp.symbols("x y", real=True)
UNARY = [
    *(sp.sin, sp.cos, sp.tanh, sp.atan, sp.asinh, sp.erf, sp.sinc, sp.Abs, sp.sign, sp.floor, sp.Heaviside),
    *(sp.exp, lambda a: a**2, lambda a: a**3, lambda a: sp.sqrt(sp.Abs(a)), lambda a: sp.log(1 + a**2)),
]
BINARY = [
    *(sp.Add, sp.Mul, sp.Max, sp.Min, lambda a, b: a - b, lambda a, b: a / (1 + b**2)),
    lambda a, b: sp.atan2(a, 1 + b**2),
    lambda a, b: sp.Mod(a, 2 + sp.sin(b), evaluate=False),
    lambda a, b: sp.Piecewise((a, x > y / 3), (b, True)),
]
TREES = st.recursive(
    st.sampled_from([x, y, x - y, x * y, x / 3, 0.7 * y, x + sp.pi, sp.Rational(5, 7)]),
    lambda inner: (
        st.builds(lambda f, a: f(a), st.sampled_from(UNARY), inner)
        | st.builds(lambda f, a, b: f(a, b), st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=5,
)
SQUARE = {x: (-2, 2), y: (-2, 2)}


@settings(max_examples=25)
@given(st.lists(TREES, min_size=3, max_size=3), st.sampled_from([None, [x, y]]))
def test_random_trees_agree_on_every_target(trees, by):
    assume(all(abs(tree.subs({x: 1.9, y: -1.9}).evalf()) < 1e6 for tree in trees))
    points = np.random.default_rng(1).uniform(-1, 1, (11, 2))
    first, *others = (
        fs.generate([[x, y]], trees, target=target, domain=SQUARE, jacobian=by, verify=target == "native")(points)
        for target in TARGETS
    )
    for other in others:
        np.testing.assert_allclose(other, first, rtol=1e-9, atol=1e-12)
    if by is None:
        exact = [float(tree.subs({x: sp.Float(points[0, 0], 40), y: sp.Float(points[0, 1], 40)})) for tree in trees]
        np.testing.assert_allclose(first[0], exact, rtol=1e-9, atol=1e-12)


def corruptions(program, random):
    """Each instruction with other operations, other operands, another input or a slightly different constant."""
    for place, old in enumerate(program.instructions):
        if old.code == INPUT:
            changed = [old._replace(value=(0, 1 - old.value[1]))]
        elif old.code == CONSTANT:
            changed = [old._replace(value=value) for value in (-old.value, old.value * (1 + 1e-7), old.value + 1)]
        else:
            alike = [code for code, op in OPERATIONS.items() if ("{1}" in op.c) == (len(old.operands) == 2)]
            changed = [old._replace(code=int(code)) for code in random.choice(alike, 3, replace=False)]
            changed += [old._replace(operands=(int(random.integers(place)), *old.operands[1:]))]
            changed += [old._replace(operands=old.operands[::-1])]
        for new in changed:
            if new != old:
                yield replace(
                    program, instructions=(*program.instructions[:place], new, *program.instructions[place + 1 :])
                )


def running(specification, program):
    routines = [replace(specification.routine, program=program)]
    return numpy_target.load(numpy_target.source(routines, ""), routines)[0]


@pytest.mark.parametrize("by", [None, [x, y]], ids=["values", "slopes"])
def test_every_corruption_that_changes_a_result_is_caught(by):
    outputs = [
        sp.sin(x) * y**2 / (1.5 + sp.cos(x - y)),
        sp.Piecewise((sp.sqrt(x), x > 1.9), (sp.Max(x, 0.3 * y), True)),
        sp.exp(-sp.Abs(y)) + sp.Mod(x, 0.7),
    ]
    specification = specify([[x, y]], outputs, by, domain=SQUARE)
    verifier, program, random = Verifier(specification), specification.routine.program, np.random.default_rng(2)
    points = [random.uniform(-2, 2, (2000, 2))]
    right, caught = running(specification, program)(points), 0
    for corrupt in corruptions(program, random):
        code = running(specification, corrupt)
        if not np.allclose(code(points), right, rtol=1e-11, atol=1e-13):
            with pytest.raises(VerificationError, match=r"code is wrong: (d )?f\[\d\].* at x = "):
                verifier.check(code, "numpy")
            caught += 1
    assert caught > 2 * len(program.instructions)


def test_a_wrong_lowering_is_caught():
    right = specify([x], sp.Mod(x, 3))
    with pytest.raises(fs.SolverError, match="code is wrong"):
        Verifier(wrong := replace(right, graph=lambda a: ca.fmod(a, 3))).check(
            running(wrong, wrong.routine.program), ""
        )


def test_the_proof_covers_algebra_and_no_more():
    outputs = [(x + y) ** 3 / 7 - 0.1 * x, sp.sin(x * y) / (1 + y**2) + sp.pi, sp.sqrt(1 + x**2), sp.Max(x, y)]
    report = fs.generate([x, y], outputs).report
    assert report.proved == (True, True, True, False)
    assert "proved exactly for 3 of 4" in repr(report)
    expected = specify([x, y], (x + y) ** 2)
    for other, verdict in ((x**2 + 2 * x * y + y**2, True), ((x + y) ** 2 + 1e-30 * x, False), (x**2 + y**2, False)):
        assert proved(expected, specify([x, y], other).routine.program) == [verdict]


@pytest.mark.parametrize(
    ("expression", "domain"), [(sp.sqrt(x), (-2, -1)), (sp.exp(x), (800, 900)), (sp.log(-1 - x**2 + y), (-1, 1))]
)
def test_too_few_compared_points_is_an_error(expression, domain):
    with pytest.raises(fs.SolverError, match=r"too few points to verify f\[1\]: 0 compared"):
        fs.generate([x, y], [x, expression], domain={x: domain, y: (0, 0.5)})


@pytest.mark.parametrize("options", [{}, {"jacobian": x}, {"hessian": x}], ids=["values", "slopes", "curvatures"])
def test_ill_conditioned_expressions_are_accepted(options):
    outputs = [
        sp.expand((x - 1) ** 9),
        (1 - sp.cos(x)) / x**2,
        sp.sqrt(x**2 + 1e12) - 1e6,
        sp.sin(1e8 * x),
        sp.tan(x * sp.pi / 2),
        1 / (x - 1),
        sp.exp(x) - 1 - x,
        sp.sin(x) ** 2 + sp.cos(x) ** 2 - 1,
    ]
    for domain in (None, {x: (0.999, 1.001)}, {x: (-1e-6, 1e-6)}):
        report = fs.generate([x], outputs, domain=domain, **options).report
        assert any(output.ill_conditioned for output in report.outputs)


@pytest.mark.parametrize("options", [{}, {"jacobian": x}], ids=["values", "slopes"])
def test_points_outside_the_domain_are_skipped_and_counted(options):
    outputs = [sp.log(x), sp.asin(x / 3), sp.sqrt(x - 9), sp.Piecewise((x, x > 0))]
    f = fs.generate([x], outputs, domain={x: (-10, 10)}, **options)
    total = len(f.report.samples.points)
    assert all(o.compared >= 5 and o.skipped >= 5 and o.compared + o.skipped == total for o in f.report.outputs)
    assert math.isnan(f(-5.0).ravel()[1])


@pytest.mark.parametrize("options", [{}, {"jacobian": x}], ids=["values", "slopes"])
def test_values_that_rest_on_a_switch_are_compared(options):
    clipped = sp.Min(0.3, sp.Max(-0.3, sp.Min(0.3, x)))
    outputs = [clipped, sp.floor(sp.Heaviside(x)), x + sp.Mod(1, 2 + sp.sin(1), evaluate=False)]
    report = fs.generate([x], outputs, domain={x: (-1, 1)}, **options).report
    assert all(output.skipped < output.compared / 4 for output in report.outputs)


def test_the_report_counts_each_branch():
    report = fs.generate([x], sp.Piecewise((x**2, x < 0.99), (x, x < 5), (0, True)), domain={x: (0, 1)}).report
    assert [branch.compared > 0 for branch in report.branches] == [True, True, False]
    assert "not reached" in report.text()
    assert report.domain == {"x": (0, 1)}
    assert report.worst.error <= report.worst.tolerance < 1e-14
