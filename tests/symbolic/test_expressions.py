import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import feasym as fs
from feasym.symbolic.algebra import normalise
from feasym.symbolic.parsing import Scope, parse
from feasym.symbolic.printing import to_text

x, y, E, lam, phi, alpha = sp.symbols(r"x y E lambda φ \alpha")
SCOPE = Scope.of([x, y, E, lam, phi, alpha])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x^2 + 1", x**2 + 1),
        ("−x² + 2·y", -(x**2) + 2 * y),
        ("0.1 + 1e-3 + 1_000", sp.Rational(1000101, 1000)),
        ("lambda*E + pi", lam * E + sp.pi),
        ("ϕ", phi),
        (r"`\alpha`/2", alpha / 2),
        ("x if y > 0 else\n -x", sp.Piecewise((x, y > 0), (-x, True))),
        ("cbrt(-8) + Abs(x) % 3", sp.Mod(abs(x), 3) - 2),
        ("-x**2", -(x**2)),
        ("2**-1/x/y", 1 / (2 * x * y)),
        (" + ".join(["x"] * 900), 900 * x),
    ],
)
def test_text_is_read_as_mathematics(text, value):
    assert parse(text, SCOPE) == value


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("lamda", 'did you mean "lambda"'),
        ("sine(x)", 'did you mean "sin'),
        ("x(y)", r"x\*\("),
        ("2x", r"every \*"),
        ("0,5*x", "with a point"),
        ("x = 1", "=="),
        ("__import__('os').getcwd()", "cannot read"),
        ("x.real", "cannot read"),
        ("9**9**9", "too large"),
        ("(9*x)**999999999", "too large"),
        ("1e999999999", "out of range"),
        ("floor(exp(exp(99)))", "out of range"),
        ("1/0", "no real value"),
        ("sqrt(-1)", "no real value"),
        ("sin(x, y)", "cannot take"),
        ("(x > 0)*2", "comparison"),
        ("sin(" * 150 + "x" + ")" * 150, "nested"),
        ("(" * 5000 + "x" + ")" * 5000, "nested"),
        ("", "cannot read"),
    ],
)
def test_bad_text_is_refused_with_its_remedy(text, remedy):
    with pytest.raises(fs.ModelError, match=remedy):
        parse(text, SCOPE)


def grow(parts):
    unary = st.sampled_from(
        [sp.sin, sp.tanh, sp.Heaviside, lambda a: -a, lambda a: a**3, lambda a: (1 + a**2) ** -0.37]
    )
    binary = st.sampled_from(
        [sp.Add, sp.Mul, lambda a, b: a / (b**2 + 1), lambda a, b: sp.Piecewise((a, x > y), (b, True))]
    )
    return st.builds(lambda f, a: f(a), unary, parts) | st.builds(lambda f, a, b: f(a, b), binary, parts, parts)


LEAVES = st.sampled_from([x, y, lam, alpha, E, sp.E, sp.Rational(-1, 3), sp.Max(x, 1)]) | st.floats(-9, 9).map(sp.Float)


@given(st.recursive(LEAVES, grow, max_leaves=8))
def test_printed_text_reads_back_with_the_same_value(expression):
    point = {x: 0.3, y: -0.7, lam: 1.1, alpha: 2.3, E: 0.9}
    again = parse(to_text(normalise(expression)), SCOPE)
    assert float(again.subs(point)) == pytest.approx(float(expression.subs(point)), rel=1e-9, abs=1e-12)
