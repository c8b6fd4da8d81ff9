"""Outward-rounded intervals for compiled code. An end may be infinite, and NaN means "may be undefined"."""

import math

import casadi as ca

from feasym.codegen.jit import kernel, lean

Pair = tuple[float, float]

ADD, SUB, MUL, DIV, NEG, SQ, INV = (
    getattr(ca, f"OP_{name}") for name in ("ADD", "SUB", "MUL", "DIV", "NEG", "SQ", "INV")
)
SIN, COS, TAN, SINH, COSH, TANH = (getattr(ca, f"OP_{name}") for name in ("SIN", "COS", "TAN", "SINH", "COSH", "TANH"))
ASIN, ACOS, ATAN, ASINH, ACOSH, ATANH = (
    getattr(ca, f"OP_A{name}") for name in ("SIN", "COS", "TAN", "SINH", "COSH", "TANH")
)
SQRT, EXP, LOG, LOG1P, EXPM1, ERF = (
    getattr(ca, f"OP_{name}") for name in ("SQRT", "EXP", "LOG", "LOG1P", "EXPM1", "ERF")
)
FLOOR, CEIL, SIGN, LT, LE, EQ = (getattr(ca, f"OP_{name}") for name in ("FLOOR", "CEIL", "SIGN", "LT", "LE", "EQ"))
FABS, FMAX, INPUT, CONSTANT = ca.OP_FABS, ca.OP_FMAX, ca.OP_INPUT, ca.OP_CONST
SELECT, TRUNCATE = -1, -2

ROUNDING = 2.0**-51  # at least two units in the last place
LIBRARY = 2.0**-47  # at least 32, for the maths library's functions
TINY = 1e-150  # covers underflow, and its square is still a normal number
HUGE = 1e150  # a product of smaller numbers cannot overflow, so an end beyond this moves out to infinity
UNDEFINED = math.nan, math.nan


@lean
def outward(low: float, high: float, share: float) -> Pair:
    low, high = min(low, HUGE), max(high, -HUGE)
    return low - abs(low) * share, high + abs(high) * share


@lean
def plus(a: Pair, b: Pair) -> Pair:
    return outward(a[0] + b[0], a[1] + b[1], ROUNDING)


@lean
def _product(a: float, b: float) -> float:
    """Zero times infinity is zero here, and a product that underflows keeps its sign."""
    if a == 0 or b == 0:
        return 0.0
    return a * b if abs(a * b) > TINY else math.copysign(TINY, a * b)


@lean
def times(a: Pair, b: Pair) -> Pair:
    """Signs and exact zeros are kept, so that a root stays defined and a state that drops out is seen to."""
    p, q, r, s = _product(a[0], b[0]), _product(a[0], b[1]), _product(a[1], b[0]), _product(a[1], b[1])
    low, high = min(min(p, q), min(r, s)), max(max(p, q), max(r, s))
    return outward(0.0 if low == TINY else low, 0.0 if high == -TINY else high, ROUNDING)


@lean
def bounded(a: Pair) -> bool:
    return abs(a[0]) + abs(a[1]) < HUGE


@lean
def magnitude(a: Pair) -> Pair:
    return max(max(a[0], -a[1]), 0.0), max(-a[0], a[1])


@kernel
def reciprocal(a: Pair) -> Pair:
    return outward(1 / a[1], 1 / a[0], ROUNDING) if a[0] > 1 / HUGE or a[1] < -1 / HUGE else UNDEFINED


@kernel
def _passes(a: Pair, phase: float, period: float) -> bool:
    """Whether the interval may hold phase + k period."""
    slack = 1e-12 * (1 + abs(a[0]) + abs(a[1]))
    return slack > 1e-3 or math.ceil((a[0] - phase) / period - slack) <= (a[1] - phase) / period + slack


@kernel
def _at(code: int, x: float) -> float:
    if code == SIN:
        return math.sin(x)
    if code == COS:
        return math.cos(x)
    if code == SQRT:
        return math.sqrt(x)
    if code == EXP:
        return math.exp(x)
    if code == TANH:
        return math.tanh(x)
    if code == LOG:
        return math.log(x)
    if code == TAN:
        return math.tan(x)
    if code == SINH:
        return math.sinh(x)
    if code == COSH:
        return math.cosh(x)
    if code == ASIN:
        return math.asin(x)
    if code == ACOS:
        return math.acos(x)
    if code == ATAN:
        return math.atan(x)
    if code == ASINH:
        return math.asinh(x)
    if code == ACOSH:
        return math.acosh(x)
    if code == ATANH:
        return math.atanh(x)
    if code == LOG1P:
        return math.log1p(x)
    return math.expm1(x) if code == EXPM1 else math.erf(x)


@kernel
def elementary(code: int, a: Pair) -> Pair:
    """A function of the maths library. Each is monotonic between the turning points and poles that are tested."""
    if code == COSH:
        a = magnitude(a)
    if (code == SIN or code == COS) and not bounded(a):  # noqa: SIM109 (Numba compiles this form faster)
        return -1.0, 1.0
    first, last = _at(code, a[0]), _at(code, a[1])
    pole = (code == LOG and a[0] <= 0) or (code == LOG1P and a[0] <= -1) or (code == ATANH and magnitude(a)[1] >= 1)
    if math.isnan(first) or math.isnan(last) or pole or (code == TAN and _passes(a, math.pi / 2, math.pi)):
        return UNDEFINED
    low, high = outward(min(first, last), max(first, last), LIBRARY)
    if a[0] != 0 or a[1] != 0:  # at zero, every one of them is exact or far from underflow
        low, high = low - TINY, high + TINY
    if code == SIN or code == COS:  # noqa: SIM109
        top = math.pi / 2 if code == SIN else 0.0
        low = -1.0 if _passes(a, top + math.pi, 2 * math.pi) else max(low, -1.0)
        high = 1.0 if _passes(a, top, 2 * math.pi) else min(high, 1.0)
    elif code == SQRT or code == EXP:  # noqa: SIM109
        low = max(low, 0.0)
    return low, high


@kernel
def stepped(code: int, x: float) -> float:
    """The non-decreasing functions with whole values."""
    if code == SIGN:
        return 1.0 if x > 0 else -1.0 if x < 0 else 0.0
    if abs(x) >= 2.0**52:
        return x
    return float(math.floor(x) if code == FLOOR or (code == TRUNCATE and x > 0) else math.ceil(x))
