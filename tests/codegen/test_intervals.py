import casadi as ca
import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

from feasym.codegen.intervals.enclosure import Enclosure
from feasym.codegen.lowering import lower
from feasym.solvers.proofs.checker.cells import Cells, mean_value_form, plain_bounds
from feasym.solvers.proofs.checker.formulas import Formulas
from feasym.solvers.proofs.checker.intervals import exactly

x, y = sp.symbols("x y")
UNARY = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh exp log sqrt erf Abs sign floor ceiling"
RARE = "cot sec csc coth sech csch acot asec acsc erfc sinc"
CASES = [
    *(getattr(sp, name)(x) * y - x for name in UNARY.split()),
    *(x**power + y for power in (2, 3, 7, -2, sp.Rational(3, 2), sp.Rational(1, 3), y)),
    x / y,
    x / 10 - y / 3,
    sp.atan2(y, x),
    sp.Mod(x, y),
    sp.Max(x, y**2) - x,
    sp.Min(x, 0) * y,
    sp.Max(0, x) - sp.Min(1, y, x * y),
    sp.Piecewise((x, x < y), (y + 1, (x > 1) & (y > 0)), (-x, True)),
    sp.Piecewise((sp.sqrt(x), (x > 0) | (y > 9)), (y, True)),
    sp.Piecewise((x, x < y), (y, True)) - sp.Piecewise((x, x >= 0), (0, True)),
    sp.Heaviside(x) - x,
    sp.log(1 + sp.exp(x)) - y,
    sp.sqrt(x**2 + y**2),
]
EXACT = [sp.lambdify((x, y), case, "mpmath") for case in CASES]


def enclosure(cases):
    z = ca.SX.sym("z", 2)
    return Enclosure(ca.Function("f", [z], [lower(cases, {x: z[0], y: z[1]})]))


@pytest.fixture(scope="module")
def bounds():
    return enclosure(CASES)


def pairs(values):
    return st.tuples(values, values).map(np.array)


@given(pairs(st.floats(-4, 4)), pairs(st.sampled_from([0, 1e-12, 1e-3, 0.3, 5])), pairs(st.floats(0, 1)))
def test_bounds_hold_the_high_precision_values(bounds, start, width, share):
    low, high = (end[:, 0] for end in bounds(start[:, None], (start + width)[:, None]))
    for point in (start, start + width, start + share * width):
        for case, exact, least, most in zip(CASES, EXACT, low, high, strict=True):
            if np.isfinite(most):  # a finite bound also says that the value is real
                with mpmath.workprec(1200):
                    assert least <= exact(*map(mpmath.mpf, point)) <= most, case


@pytest.mark.parametrize("case", [*CASES, *(getattr(sp, name)(x) * y for name in RARE.split())], ids=str)
def test_the_checkers_bounds_hold_them_too(case):
    random, exact = np.random.default_rng(0), sp.lambdify((x, y), case, "mpmath")
    low = np.hstack([random.uniform(-4, 4, (2, 60)), random.integers(-2, 3, (2, 20))])
    high = low + random.choice([0, 1e-12, 1e-3, 0.3, 5], low.shape)
    points, cells = (
        np.clip(random.uniform(2 * low - high, 2 * high - low), low, high),
        Cells(low, high, *low.astype(int)),
    )
    for form in (plain_bounds, mean_value_form):
        with exactly():
            bounds = form(lambda box, _: Formulas((x, y), [case])(box), cells)[0]
        assert bounds.defined.sum() > 5
        for i in np.flatnonzero(bounds.defined):
            with mpmath.workprec(1200):
                assert bounds.low[i] <= exact(*map(mpmath.mpf, points[:, i])) <= bounds.high[i]


def test_bounds_are_tight_on_a_small_box(bounds):
    corner = np.array([[0.6], [0.9]])
    low, high = bounds(corner, corner + 1e-6)
    assert [case for case, width in zip(CASES, high - low, strict=True) if width > 2e-5] == [sp.acosh(x) * y - x]


def test_the_mean_value_form_is_of_second_order():
    bounds, corner = enclosure([x * (1 - x) + sp.Min(y, 1)]), np.array([[0.499], [2.0]])
    assert np.ptp(bounds(corner, corner + 0.002)) < 1e-5 < 1e-3 < np.ptp(bounds.plain(corner, corner + 0.002))


def test_what_may_be_undefined_has_no_bound():
    low, high = enclosure([sp.sin(sp.sqrt(x)), sp.tanh(1 / x), sp.Max(sp.log(x), y)])(-np.ones((2, 1)), np.ones((2, 1)))
    assert (low == -np.inf).all() and (high == np.inf).all()
