"""How far rounding can move a program's results: a running error bound, at given points.

A bound is infinite where floats cannot say: at a pole, after an overflow, or where rounding may flip a branch.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from feasym.codegen.operations import COMPARISONS, LOGIC, OPERATIONS
from feasym.codegen.program import CONSTANT, INPUT, Program
from feasym.codegen.routine import Floats
from feasym.codegen.targets import python

EPSILON = 2.0**-52
_UNDERFLOW = 2.0**-1022
_EXACT = ("neg", "fabs", "sign", "floor", "ceil", "fmod", "fmin", "fmax", "copysign")


def error_bounds(program: Program, arguments: list[Floats]) -> Floats:
    """A row a point, and a column a result."""
    count = len(arguments[0])
    zero = np.zeros(count)
    pairs: list[Any] = []
    last, kept = program.last_uses(), set(program.results)
    with np.errstate(all="ignore"):
        for place, (code, operands, value) in enumerate(program.instructions):
            if code == INPUT:
                pairs.append((arguments[value[0]][:, value[1]], zero))
            elif code == CONSTANT:
                pairs.append((zero + value, zero + _literal_error(value)))
            else:
                result = _function(code)(*(pairs[operand][0] for operand in operands))
                pairs.append((result, _error(code, result, *(pairs[operand] for operand in operands))))
                for operand in operands:
                    if last[operand] == place and operand not in kept:
                        pairs[operand] = None
    bounds = np.array([pairs[place][1] for place in program.results]).reshape(len(program.results), count).T
    return np.where(np.isnan(bounds), np.inf, bounds)


def _literal_error(value: float) -> float:
    """Short binary fractions are taken as exact. Others may have been rounded, or folded from several."""
    exact = not np.isfinite(value) or (abs(value) < 2**40 and (value * 1024).is_integer())
    return 0.0 if exact else 2 * EPSILON * abs(value)


@cache
def _function(code: int) -> Callable[..., Floats]:
    text = OPERATIONS[code].numpy.format("a", "b")
    return python.run(f"import math\nimport numpy as np\ndef rule(a, b=None): return {text}")["rule"]


def _error(code: int, result: Floats, first: tuple[Floats, Floats], second: Any = (None, 0.0)) -> Floats:
    """NaN stands for an infinite bound too. A NaN result that is certain has the bound 0, so that it is compared."""
    name, (a, da), (b, db) = OPERATIONS[code].name, first, second
    if name in ("neg", "fabs"):
        return da
    if name == "if_else_zero":
        return np.where(da == 0, np.where(a != 0, db, 0.0), np.inf)
    if name in LOGIC:
        return np.where(da + db == 0, 0.0, np.inf)
    if name in COMPARISONS:
        # A tie at many points, down to the bound, is one quantity on both sides: a value clipped twice, say.
        same = (a == b) & (da == db) & np.isfinite(da)
        return np.where((da + db == 0) | (abs(a - b) > 2 * (da + db)) | (same & (same.mean() > 1 / 6)), 0.0, np.inf)
    own = EPSILON * abs(result)
    if name in ("add", "sub"):
        whole = (a == np.rint(a)) & (b == np.rint(b)) & (abs(result) < 2.0**53)  # so n - 1 stays a whole exponent
        error = da + db + own * ((a != 0) & (b != 0) & ~whole)
    elif name == "mul":
        error = abs(a) * db + (abs(b) + db) * da + own + _UNDERFLOW * ((a != 0) & (b != 0))
    else:
        error = _by_perturbation(code, result, first, second)
        if name not in _EXACT:
            error += (1 if name in ("div", "inv", "sq", "twice", "sqrt") else 4) * own + _UNDERFLOW * (a != 0)
    if not np.isnan(result).any():
        return error
    return np.where(np.isnan(result) & _certainly_nan(code, first, second), 0.0, error)


def _by_perturbation(code: int, result: Floats, first: tuple[Floats, Floats], second: Any) -> Floats:
    name, rule, (a, da), (b, db) = OPERATIONS[code].name, _function(code), first, second
    error = np.maximum(abs(rule(a - da, b) - result), abs(rule(a + da, b) - result))
    if b is not None:
        error += np.maximum(abs(rule(a, b - db) - result), abs(rule(a, b + db) - result))
    # The ends of an interval say nothing of a pole, a crest or a jump inside it.
    if name in ("div", "inv"):
        return np.where(2 * db < abs(b) if name == "div" else 2 * da < abs(a), error, np.inf)
    if name == "pow":
        return np.where((b >= 0) | (2 * da < abs(a)), error, np.inf)
    if name in ("sin", "cos"):
        return np.where(da < 0.1, error, np.inf)
    if name == "tan":
        return np.where(da < 0.1 * abs(np.cos(a)), error, np.inf)
    if name in ("fmod", "remainder"):
        return np.where(da + db * abs(a / b) < 0.1 * abs(b), np.where(error < 0.5 * abs(b), error, np.inf), np.inf)
    if name in ("floor", "ceil", "sign"):
        return np.where(error == 0, 0.0, np.inf)
    return error


def _certainly_nan(code: int, first: tuple[Floats, Floats], second: Any) -> Any:
    (a, da), (b, db) = first, second
    rule = _function(code)
    certain = np.isfinite(da + db) & np.isnan(rule(a - da, b)) & np.isnan(rule(a + da, b))
    name = OPERATIONS[code].name
    return certain & (b != 0) if name == "div" else certain & (db == 0) if name == "pow" else certain
