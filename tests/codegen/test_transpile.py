"""Kernels printed as C, against the same kernels run by Numba."""

import ctypes
import math
import subprocess
from itertools import product
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
import pytest

from feasym.codegen.jit import call, kernel
from feasym.codegen.targets import c
from feasym.codegen.targets.native import point_function
from feasym.codegen.transpile import Invocation, Parameter, transpile

LIMIT = 3


class Inner(NamedTuple):
    counts: Any
    empty: Any


class Outer(NamedTuple):
    inner: Inner
    table: Any
    work: Any
    address: int


@kernel
def arithmetic(x, out):
    a, b = x[0], x[1]
    out[0], out[1], out[2], out[3] = min(a, b), max(a, b, -1), abs(a) % b, a**2 if not a <= b else -a
    if not (math.isfinite(a) and math.isfinite(b)):
        return -1
    i, j = int(a), math.floor(b)
    out[4], out[5] = divmod(i, j)
    out[6], out[7], out[8] = i / j, (1 << 40) >> (i & 7) ^ j, (a > b) + (i in (0, j)) + 2 * (-3 < i <= j)
    i, j = j, i
    for k in range(i, j, -2 if i > j else 1):
        j -= k
    return i - j


@kernel
def _bump(row):
    row[-1] += 1
    return row[-1]


@kernel
def _ends(row):
    return row[0], row[len(row) - 1]


@kernel
def memory(outer, x, out):
    inner, work = outer.inner, outer.work
    work[0, 0], work[0, 1], work[1, 0], work[1, 1] = 1.0, 2.0, 5.0, 0.0
    work[0, 0], work[0, 1] = work[0, 1], work[0, 0]
    out[0] = work[0, 1] + _bump(work[0]) * work[0, 1]
    out[1] = x[0] > 0 and _bump(work[1]) > 0
    out[2], out[3] = _ends(work[1]) if x[1] > 0 else _ends(x)
    while _bump(work[1]) < LIMIT:
        out[2] += 1
    for k in range(-2, 2):
        if k == 0:
            continue
        out[4] = 0.1 * outer.table[k, 0, k + 1] - inner.counts[k] + (out[4] if k > -2 else 0)
    call(outer.address, x, work[1])
    out[5], out[6] = work[1, 0], work[1, 1]
    return len(inner.empty) + work.shape[1] + k


@pytest.mark.skipif(not c.compiler(), reason="needs a C compiler")
def test_the_c_gives_what_numba_gives(tmp_path):
    a, b = ca.SX.sym("a"), ca.SX.sym("b")
    address = point_function(ca.Function("f", [a, b], [a - 2 * b, a * b])).address
    table = np.random.default_rng(0).normal(size=(2, 1, 3)).astype(np.float32)
    outer = Outer(Inner(np.array([1, 200, 3], np.uint8), np.zeros((0, 2))), table, np.zeros((2, 2)), address)
    calls, arrays = [(arithmetic,), (memory, outer)], (Parameter("x", (2,)), Parameter("out", (9,)))
    code, bodies = transpile(*(Invocation(f, (*fixed, *arrays)) for f, *fixed in calls))
    code += "".join(f"int f{k}(const double x[], double out[]) {{ {body} }}\n" for k, body in enumerate(bodies))
    (tmp_path / "f.c").write_text(code)
    flags = "-std=c99 -O2 -Wall -Wextra -Werror -pedantic -shared -fPIC f.c -o f.so -lm"
    subprocess.run([*c.compiler(), *flags.split()], cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "f.so"))
    for k, (f, *fixed) in enumerate(calls):
        for pair in product([-7.5, -2.0, 0.0, 0.3, 3.0, 8.0, np.inf, np.nan], repeat=2):
            x, right, found = np.array(pair), np.zeros(9), np.zeros(9)
            assert library[f"f{k}"](x.ctypes, found.ctypes) == f(*fixed, x, right)
            np.testing.assert_array_equal(found, right)


def sliced(x, single):
    return x[1:][0]


def in_single_precision(x, single):
    return single[0] * single[1]


def rebound(x, single):
    x = single
    return x[0]


def first_true_number(x, single):
    return x[0] or x[1]


def allocating(x, single):
    return np.zeros(2)[0]


@pytest.mark.parametrize("function", [sliced, in_single_precision, rebound, first_true_number, allocating])
def test_what_c_would_not_match_is_refused(function):
    with pytest.raises(NotImplementedError):
        transpile(Invocation(function, (Parameter("x", (2,)), np.ones(2, np.float32))))
